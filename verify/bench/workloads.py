"""The built-in workloads and extensions, and what each asks of a run."""

import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from packaging.requirements import InvalidRequirement, Requirement

import simdwheel
from simdwheel import envs, process, store
from simdwheel.errors import UsageError, suggest
from simdwheel.matrix.bench import SUITE, Extension, Precision, WorkloadSpec, is_file
from simdwheel.progress import say
from simdwheel.verify.bench.design import Conditions

_FLOATS = ("fp32", "bf16", "fp16")
_ALL = get_args(Precision)
_TF_CNN = "tf_cnn_benchmarks"
_TF_CNN_REPOSITORY = "https://github.com/tensorflow/benchmarks"
_TF_CNN_COMMITS = {
    1: "48cbef14a592e02a14beee8e9aef3ad22cadaed1",  # the branch cnn_tf_v1.5_compatible
    2: "8fb79079265933ad39bea628b777af662f5bf15d",
}


@dataclass(frozen=True)
class Workload:
    """What the measured side loads: a module of `guest.workloads`, or the path of a file."""

    module: str
    args: tuple[str, ...] = ()
    precisions: tuple[str, ...] = _ALL
    gpu: bool = True
    import_path: tuple[str, ...] = ()

    @property
    def is_command(self) -> bool:
        """A command is a process of its own, which cannot be paused or asked anything."""
        return self.module == "command"


@dataclass(frozen=True)
class Hook:
    """An extension: a module of `guest.workloads` or a file, and the packages that it needs."""

    module: str
    requires: tuple[str, ...] = ()
    without_deps: tuple[str, ...] = ()


WORKLOADS = {
    "demo": Workload(
        str(Path(simdwheel.__file__).parent / "demo/workload.py"), (), ("fp32",), False
    ),
    _TF_CNN: Workload("tf_script", precisions=("fp32", "fp16")),
    SUITE: Workload("pytest_benchmark", precisions=("fp32",), gpu=False),
    "tf-cnn": Workload("tf_cnn", precisions=_FLOATS),
    "tflite-cnn": Workload("tflite_cnn", precisions=("fp32",), gpu=False),
    "torch-resnet18": Workload("torch_resnet", ("--depth=18",)),
    "torch-resnet50": Workload("torch_resnet", ("--depth=50",)),
    "torch-resnet18-train": Workload("torch_resnet", ("--depth=18", "--train"), _FLOATS),
    "torch-resnet50-train": Workload("torch_resnet", ("--depth=50", "--train"), _FLOATS),
    "torch-decode": Workload("torch_decode"),
    "torch-mm": Workload("torch_op", ("mm",), _FLOATS),
    "torch-bmm": Workload("torch_op", ("bmm",), _FLOATS),
    "torch-conv": Workload("torch_op", ("conv",), _FLOATS),
}
EXTENSIONS = {
    "ipex": Hook(
        "ipex", ("intel-extension-for-pytorch==2.8.*", "packaging", "psutil", "setuptools")
    ),
    # Its own requirements would bring a second TensorFlow and the GPU libraries.
    "itex": Hook(
        "itex",
        ("protobuf==4.23.4", "absl-py==1.4.0"),
        (
            "intel-extension-for-tensorflow==2.15.0.0",
            "intel-extension-for-tensorflow-lib==2.15.0.0.0",
        ),
    ),
}


def title(spec: WorkloadSpec) -> str:
    """The workload's name in a report."""
    return shlex.join([*(spec.command or [Path(spec.name).name]), *spec.args])


def _existing(name: str) -> str:
    if not Path(name).is_file():
        raise UsageError(f"{name}: no such file.")
    return name


def find_workload(spec: WorkloadSpec) -> Workload:
    """The workload that a spec names."""
    if spec.command:
        return Workload("command", spec.command)
    if is_file(spec.name):
        return Workload(_existing(spec.name))
    by_spelling = {name.replace("_", "-"): each for name, each in WORKLOADS.items()}
    if found := by_spelling.get(spec.name.lower().replace("_", "-")):
        return found
    raise UsageError(f"'{spec.name}' is not a workload. {suggest(spec.name, WORKLOADS)}")


def find_hook(extension: Extension) -> Hook:
    """The hook that an extension names. Its own `requires` replace a built-in one's."""
    if is_file(extension.name):
        return Hook(_existing(extension.name), extension.requires)
    if not (hook := EXTENSIONS.get(extension.name.lower())):
        raise UsageError(
            f"'{extension.name}' is not an extension or a .py file. "
            f"{suggest(extension.name, EXTENSIONS)}"
        )
    return Hook(hook.module, extension.requires) if extension.requires else hook


def check_requirements(requires: tuple[str, ...]) -> None:
    """Refuse what cannot be installed beside a wheel for a workload."""
    for text in requires:
        try:
            Requirement(text)
        except InvalidRequirement as error:
            raise UsageError(
                f"'{text}' is not a requirement, such as numpy<2. "
                "Write a local package as `NAME @ file:///FULL/PATH`."
            ) from error


def check_supported(spec: WorkloadSpec, conditions: Conditions) -> None:
    """Refuse conditions that the workload would ignore, before anything is installed."""
    workload = find_workload(spec)
    if conditions.precision not in workload.precisions:
        raise UsageError(
            f"{spec.name} has no {conditions.precision} form. "
            f"Choose from: {', '.join(workload.precisions)}."
        )
    if conditions.device != "cpu" and not workload.gpu:
        raise UsageError(f"{spec.name} runs only on the CPU.")
    hook = find_hook(conditions.extension) if conditions.extension else None
    check_requirements((*spec.requires, *(hook.requires if hook else ())))
    if spec.checkout:
        _script_in(spec.checkout)


def _script_in(checkout: Path) -> Path:
    name = f"{_TF_CNN}.py"
    for script in (checkout / "scripts" / _TF_CNN / name, checkout / name, checkout):
        if script.name == name and script.is_file():
            return script
    raise UsageError(f"{checkout} is not a checkout of tensorflow/benchmarks: it has no {name}.")


def _pinned_checkout(commit: str) -> Path:
    folder = store.cache_dir("checkouts") / commit
    with store.locked(folder):
        store.mark_in_use(folder)
        if not folder.exists():
            git = process.require("git", "Install it, or name a checkout with --checkout.")
            say(f"Cloning {_TF_CNN_REPOSITORY} at {commit[:12]}")
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            failure = f"Could not clone {_TF_CNN_REPOSITORY}. Name your own clone with --checkout"
            fetch = ["fetch", "--depth=1", _TF_CNN_REPOSITORY, commit]
            for words in (["init"], fetch, ["checkout", commit]):
                process.check([git, *words], failure, cwd=partial)
            partial.rename(folder)
    return folder


def _tensorflow_version(packages: Mapping[str, str]) -> tuple[int, int]:
    for name, version in packages.items():
        if re.fullmatch(r"tensorflow(-(cpu|gpu|aarch64|macos|rocm))?|tf-nightly(-cpu)?", name):
            major, minor = re.findall(r"\d+", version)[:2]
            return int(major), int(minor)
    raise UsageError(f"{_TF_CNN} needs TensorFlow, and this side does not have it.")


def prepare(spec: WorkloadSpec, interpreter: Path, import_path: tuple[str, ...]) -> Workload:
    """The workload with its arguments, and all that it needs on this interpreter."""
    workload = find_workload(spec)
    if workload is not WORKLOADS[_TF_CNN]:
        return Workload(workload.module, (*workload.args, *spec.args), import_path=import_path)
    packages = envs.packages(interpreter)
    major, minor = _tensorflow_version(packages)
    script = _script_in(spec.checkout or _pinned_checkout(_TF_CNN_COMMITS[min(major, 2)]))
    if (major, minor) >= (2, 16) and "tf-keras" not in packages:
        # The script uses tf.layers, which Keras 3 dropped.
        import_path += (str(envs.overlay(interpreter, f"tf-keras=={major}.{minor}.*")),)
    return Workload(workload.module, (str(script), *spec.args), import_path=import_path)
