"""TensorFlow Lite, through TensorFlow's CMake build. It gives a tflite_runtime wheel."""

import shlex
from pathlib import Path

from simdwheel.builders.plan import Job, Plan
from simdwheel.errors import UsageError

_MODULE = "_pywrap_tensorflow_interpreter_wrapper"
# TensorFlow leaves out the sources whose whole path holds "sse", as that of the sse2 build does.
_FILTER_BY_FILE_NAME = r's#"(\.\*neon\.\*|\.\*sse\.\*)#"(neon|sse)[^/]*#'
_INCLUDE_FLAGS = (
    "import numpy, pybind11, sysconfig; "
    "print(*('-I' + p for p in (sysconfig.get_path('include'), pybind11.get_include(), "
    "numpy.get_include())))"
)


def plan(job: Job, source: Path | None) -> Plan:
    """The options are CMake variables, in which `{source}` stands for the tree.

    TensorFlow's own script is not used: it wipes its build folder, so it could not resume.
    """
    if source and not (source / "tensorflow/lite/CMakeLists.txt").is_file():
        raise UsageError(f"{source} is not a TensorFlow tree: it lacks tensorflow/lite.")
    folder = job.folder
    settings = {"CMAKE_BUILD_TYPE": "Release", "CMAKE_POSITION_INDEPENDENT_CODE": "ON"}
    settings |= job.project.options
    configure = [
        "cmake",
        "-S",
        "tensorflow/lite",
        "-B",
        str(folder.build),
        "-G",
        "Ninja",
        "-Wno-dev",
    ]
    configure += [f"-D{k}={v.replace('{source}', str(folder.tree))}" for k, v in settings.items()]
    pack = [folder.shims / "tflite_wheel.py", folder.build / f"{_MODULE}.so", folder.wheels]
    return Plan(
        commands=(
            shlex.join(["sed", "-i", _FILTER_BY_FILE_NAME, "tensorflow/lite/CMakeLists.txt"]),
            f'CXXFLAGS="${{CXXFLAGS-}} $(python -c {shlex.quote(_INCLUDE_FLAGS)})" '
            + shlex.join(configure),
            shlex.join(["cmake", "--build", str(folder.build), "--target", _MODULE]),
            shlex.join(["python", *map(str, pack)]),
        ),
        requires=("auditwheel>=6.3", "numpy<2", "patchelf", "pybind11<3", "setuptools", "wheel"),
        needs=("c++ (g++ or clang)",),
        dispatched=("xnnpack", "ruy", "kleidiai"),
        gigabytes_per_job=1.5,
        image="tensorflow",
    )
