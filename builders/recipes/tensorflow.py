"""TensorFlow, through Bazel.

Its hermetic compiler meets no shim on PATH, and a shim would reach host tools too. So the flags
go in as --copt, which only target code gets, and the ledger comes from `bazel aquery`.
"""

import re
import shlex
import sys
from pathlib import Path

from simdwheel.builders.flags import gnu_flags
from simdwheel.builders.plan import Job, Plan
from simdwheel.builders.script import MISSING
from simdwheel.errors import UsageError, suggest
from simdwheel.text import read_text

_PACKAGE = "tensorflow/tools/pip_package"
_GIGABYTES_PER_JOB = 3.0
_PASSED_ON = ("remote_cache", "remote_executor", "disk_cache", "repository_cache")
_OPTIONS = ("wheel_name", "bazel_options", "startup_options", *_PASSED_ON)

# The answers to ./configure for a CPU build. CC_OPT_FLAGS stays empty of SIMD flags, because
# it also becomes --host_copt.
_ANSWERS = {
    "CC_OPT_FLAGS": "-Wno-sign-compare",
    "TF_NEED_CLANG": "0",
    "TF_NEED_CUDA": "0",
    "TF_NEED_ROCM": "0",
    "TF_SET_ANDROID_WORKSPACE": "0",
    "USE_DEFAULT_PYTHON_LIB_PATH": "1",
}
# These libraries compile kernels for several levels, and choose among them at run time.
_DISPATCHING = (
    "XNNPACK KleidiAI onednn mkl_dnn* ruy boringssl highwayhash libjpeg_turbo com_google_absl"
)


def wheel_target(source: Path) -> str:
    """`wheel` in a current tree, and `build_pip_package` in an older one."""
    file = source / _PACKAGE / "BUILD"
    names = re.findall(r'name\s*=\s*"(\w+)"', read_text(file)) if file.is_file() else []
    for target in ("wheel", "build_pip_package"):
        if target in names:
            return target
    raise UsageError(f"{source} is not a TensorFlow tree: {_PACKAGE}/BUILD has no wheel target.")


def _choose_bazel(source: Path | None) -> str:
    """Shell that sets $bazel. Bazelisk reads .bazelversion; any other Bazel must match it."""
    file = source / ".bazelversion" if source else None
    version = next(iter(read_text(file).split()), "") if file and file.is_file() else ""
    wanted = shlex.quote(f"bazel {version}")
    lacking = shlex.quote(f"{MISSING} bazelisk, or Bazel {version}, which .bazelversion names")
    return (
        "bazel=$(command -v bazelisk || echo bazel)\n"
        f'case "$("$bazel" --version) " in {wanted}{"[!0-9]" if version else ""}*) ;;\n'
        f"*) echo {lacking}; exit 1 ;; esac"
    )


def _build_options(job: Job, target: str) -> list[str]:
    options = job.project.options
    words = ["--compilation_mode=opt"]
    if job.inject == "shim":
        words += [f"--copt={flag}" for flag in (*gnu_flags(job.level).split(), *job.variant.flags)]
    if target == "wheel":
        python = job.variant.python or "{}.{}".format(*sys.version_info)
        words += [
            f"--repo_env=WHEEL_NAME={options.get('wheel_name', 'tensorflow_cpu')}",
            f"--repo_env=HERMETIC_PYTHON_VERSION={python}",
            "--repo_env=USE_PYWRAP_RULES=1",
        ]
    words += [f"--{name}={options[name]}" for name in _PASSED_ON if name in options]
    if "remote_cache" in options or "remote_executor" in options or "disk_cache" in options:
        words.append("--remote_download_outputs=all")  # The ledger follows the objects.
    return words + shlex.split(options.get("bazel_options", ""))


def plan(job: Job, source: Path | None) -> Plan:
    """Configure, build the wheel's target, and replay its actions into the ledger."""
    options, folder = job.project.options, job.folder
    if unknown := [name for name in options if name not in _OPTIONS]:
        advice = suggest(unknown[0], _OPTIONS)
        raise UsageError(f"'{unknown[0]}' is not an option of the tensorflow recipe. {advice}")
    target = wheel_target(source) if source else "wheel"
    label, actions = f"//{_PACKAGE}:{target}", str(folder.root / "actions.json")
    # The server outlives a killed build by this long at most.
    startup = [f"--output_base={folder.build}", "--max_idle_secs=15"]
    bazel = f'"$bazel" {shlex.join(startup + shlex.split(options.get("startup_options", "")))}'
    flags = shlex.join(_build_options(job, target))
    query = shlex.quote(f'mnemonic("Cpp(Compile|Link)",deps({label}))')
    wheels, name = shlex.quote(str(folder.wheels)), options.get("wheel_name", "tensorflow_cpu")
    lines = [
        _choose_bazel(source),
        '[ ! -e configure.py ] || PYTHON_BIN_PATH="$(command -v python)" python configure.py',
        f'{bazel} build --jobs="$MAX_JOBS" {flags} {label}',
        f"{bazel} aquery --output=jsonproto {flags} {query} >{shlex.quote(actions)}",
        f"{bazel} shutdown",
        shlex.join(["python", str(folder.shims / "bazel_ledger.py"), actions, str(folder.build)]),
        f"install -m 644 bazel-bin/{_PACKAGE}/wheel_house/*.whl {wheels}"
        if target == "wheel"
        else f"bazel-bin/{_PACKAGE}/{target} {wheels} --project_name {shlex.quote(name)}",
    ]
    return Plan(
        commands=tuple(lines),
        env=_ANSWERS,
        requires=("numpy<2", "packaging", "patchelf", "requests", "setuptools", "wheel")
        if target != "wheel"
        else ("packaging",),
        needs=("bazelisk|bazel (bazelisk, or the Bazel of .bazelversion)", "c++ (g++ or clang)"),
        dispatched=tuple(f"external/{name}" for name in _DISPATCHING.split()),
        gigabytes_per_job=_GIGABYTES_PER_JOB,
        image="tensorflow",
        through_shims=False,
    )
