"""What is known of each long build that ships with simdwheel, from the times that it was run.

This is kept out of the ports' folders. A port's files are inputs of its build, so noting a new
measurement there would start hours of compiling again.
"""

from dataclasses import dataclass
from typing import Literal

from simdwheel.matrix.model import Project

Extent = Literal["yes", "in part", "never"]


@dataclass(frozen=True)
class Trial:
    """How far a recipe or a port has been tried."""

    extent: Extent
    """Whether it has made a wheel from the real source, as it is now."""
    history: str
    """The same, in a sentence or two."""
    cost: str = ""
    """The time and disk that it took, where they were measured."""
    estimate: str = ""
    """Where they were not, a sentence that gives the nearest figure."""
    lacks: tuple[str, ...] = ()
    """What the published wheel has, and this port's does not. `Plan.lacks` has the recipe's."""


_NEVER_RUN = Trial("never", "This recipe has never been run on the upstream source.")
_RECIPES = {
    "torch": Trial(
        "never",
        _NEVER_RUN.history,
        estimate="Expect more than the 110 minutes a variant that torch-trixie takes on two cores.",
    ),
    "tflite": _NEVER_RUN,
    "tensorflow": Trial(
        "never",
        "This recipe has never been run on the upstream source, only on a small Bazel workspace.",
    ),
}
_RUN = "This port has been built, audited and benchmarked at sse2 and avx2."
_PORTS = {
    "tensorflow-cmake": Trial(
        "yes",
        f"{_RUN} With AVX-512 at hand, the published wheel was two to three times as fast as avx2.",
        cost="about 71 CPU minutes and 1.5 GB a variant",
        lacks=(
            "oneDNN, which the published wheel uses for convolutions and matrix products",
            "XLA (jit_compile=True), TensorFlow Lite, DTensor, and all that needs gRPC",
            "kernels for any type but float32, float64, int32, int64, uint8, bool and string",
            "FFTs, cloud file systems, plug-ins and custom ops",
        ),
    ),
    "tensorflow-debian": Trial(
        "yes",
        _RUN,
        cost="13 CPU minutes for two variants and their comparison",
        lacks=(
            "all of TensorFlow but 12 files of float32 kernels. It is a plug-in for the published "
            "wheel, which needs AVX, and it turns that wheel's oneDNN off",
        ),
    ),
    "tflite-debian": Trial(
        "yes",
        _RUN,
        cost="about 13 minutes a variant on two cores",
        lacks=("XNNPACK. A small CNN took 2.1 ms at avx2, and 1.2 ms with tflite-xnnpack",),
    ),
    "tflite-xnnpack": Trial(
        "yes",
        f"{_RUN} The two were equally fast, as XNNPACK chooses its kernels at run time.",
        cost="26 minutes on two cores for a release of two variants",
    ),
    "torch-debian": Trial(
        "in part",
        "This port has been built only in stages, and not with this version of simdwheel.",
        lacks=("optimisation outside ATen's kernels, unless you set CMAKE_CXX_FLAGS_RELEASE",),
    ),
    "torch-trixie": Trial(
        "yes",
        f"{_RUN} At avx2 it ran ResNet-18 at 0.43x the speed of the published wheel.",
        cost="about 110 minutes a variant on two cores",
    ),
}


def trial_of(project: Project) -> Trial | None:
    """What is known of a project's port, or else of its recipe. None for an ordinary project."""
    if project.port:
        return _PORTS[project.port]
    return _RECIPES.get(project.recipe)


def changed_settings(project: Project) -> list[str]:
    """The settings in which a project differs from its port, so that the trial may not hold."""
    if not project.port:
        return []
    port = Project.model_validate({"port": project.port})
    names = ("source", "recipe", "patches", "prepare", "options", "env")
    return [name for name in names if getattr(project, name) != getattr(port, name)]
