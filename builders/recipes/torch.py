"""PyTorch, for the CPU."""

import re
import shlex
from pathlib import Path

from simdwheel.builders.plan import Job, Plan
from simdwheel.builders.recipes import pep517
from simdwheel.errors import UsageError, suggest

_NEVER = "USE_CUDA USE_ROCM USE_XPU USE_NCCL BUILD_TEST BUILD_CAFFE2 BUILD_CAFFE2_OPS"
_EXTRAS = (
    "BUILD_FUNCTORCH USE_DISTRIBUTED USE_FBGEMM USE_GLOO USE_ITT USE_KINETO USE_MKLDNN USE_MPI "
    "USE_NNPACK USE_NUMA USE_PYTORCH_QNNPACK USE_QNNPACK USE_TENSORPIPE USE_XNNPACK"
)
# The options that each profile turns off. The shims bring their own compiler cache.
_PROFILES = {"minimal": f"{_NEVER} {_EXTRAS} USE_CCACHE", "full": f"{_NEVER} USE_CCACHE"}

# Each of these is compiled for its own level and chosen at run time.
_DISPATCHED = (
    *(f"*.{capability}.cpp" for capability in ("AVX2", "AVX512", "SVE*")),
    "caffe2/perfkernels",
    "caffe2/sgd",
    *(f"third_party/{name}" for name in ("fbgemm", "ideep", "sleef", "XNNPACK", "NNPACK")),
    *("qnnpack", "QNNPACK", "third_party/kleidiai"),
)
_FIRST_WITH_PEP_517 = (2, 9)


def _version(source: Path) -> tuple[int, int]:
    file = source / "version.txt"
    match = re.match(r"(\d+)\.(\d+)", file.read_text()) if file.is_file() else None
    if not (match and (source / "aten").is_dir()):
        raise UsageError(f"{source} is not a PyTorch tree: it lacks version.txt or aten/.")
    return int(match[1]), int(match[2])


def plan(job: Job, source: Path | None) -> Plan:
    """`profile` is minimal or full. Every other option is one of PyTorch's own variables."""
    options = dict(job.project.options)
    profile = options.pop("profile", "minimal").lower()
    if profile not in _PROFILES:
        raise UsageError(f"'{profile}' is not a torch profile. {suggest(profile, _PROFILES)}")

    version = _version(source) if source else None
    if version and version < _FIRST_WITH_PEP_517:
        # These trees ask for the newest setuptools and CMake, and build with neither.
        command = f"python setup.py bdist_wheel --dist-dir {shlex.quote(str(job.folder.wheels))}"
        numpy = "numpy<2" if version < (2, 3) else "numpy"
        requires: tuple[str, ...] = ("setuptools<70", "wheel", numpy, "pyyaml", "typing_extensions")
    else:
        command, requires = pep517.frontend(job, source, {}), ("build",)
    return Plan(
        commands=(command,),
        env=dict.fromkeys(_PROFILES[profile].split(), "0") | options,
        requires=requires,
        needs=("c++ (g++ or clang)",),
        dispatched=_DISPATCHED,
        image="torch",
        gigabytes_per_job=2.0,  # The largest generated files take about this much.
    )
