"""Cuts the parts of TensorFlow that need LLVM out of its build. Run it in the source tree.

A dependency on such a part is pointed at an empty target, which workspace.py then writes. A
native Python module is replaced by one that raises ImportError when it is used.
"""

import re
from functools import partial
from pathlib import Path

# Labels below //tensorflow/. The op definitions and protos of these parts need no LLVM, and stay.
TARGETS = re.compile(
    r"""
      compiler/aot\b.*
    | compiler/jit:(?!common$|xla_ops_py$|flags(_headers.*)?$).*
    | compiler/mlir\b(?!.*(passthrough_op|_proto)).*
    | compiler/tf2xla:(?!.*_proto).*
    | compiler/xla/pjrt:pjrt_api
    | (c/experimental|core/common_runtime)/next_pluggable_device(?!/c:|:c_api_hdrs).*
    | core/function/runtime_client:runtime_client_cc
    | core/grappler/optimizers:tfg_.*
    | core/kernels:(libtfkernel_)?sobol_op.*
    | dtensor/cc:(dtensor_device_cc|tensor_layout)
    | lite/experimental/microfrontend.*
    | python/util:pywrap_xla_ops
    """,
    re.VERBOSE,
)
# TensorFlow Lite's Python files stay, so its C++ is cut only where these packages link it in.
LITE = re.compile(r"lite\b(?!/python|/kernels/shim).*")
LINKING_LITE = ("tensorflow", "tensorflow/python")
MODULES = {
    "python:_pywrap_mlir": "MLIR",
    "python:_pywrap_dtensor_device": "DTensor",
    "python:_pywrap_toco_api": "The TensorFlow Lite converter",
    "lite/python/analyzer_wrapper:_pywrap_analyzer_wrapper": "TensorFlow Lite",
    "lite/python/interpreter_wrapper:_pywrap_tensorflow_interpreter_wrapper": "TensorFlow Lite",
    "lite/python/metrics:_pywrap_tensorflow_lite_metrics_wrapper": "TensorFlow Lite",
    "lite/python/optimize:_pywrap_tensorflow_lite_calibration_wrapper": "TensorFlow Lite",
}
# A label as a value. One that a colon follows is a condition of select().
_LABEL = re.compile(r'"((?://tensorflow[\w/]*)?)(?::([\w./]+))?"(?!:)')
_NO_TARGET = re.compile(r"__\w+__|\w*friends|internal\w*|.*\.bzl")  # Visibility, and load().


def _replacement(package: str, match: re.Match[str]) -> str:
    if not (match[1] or match[2]) or _NO_TARGET.fullmatch(match[2] or ""):
        return match[0]
    folder = match[1].removeprefix("//") or package
    label = f"{folder}:{match[2] or Path(folder).name}".removeprefix("tensorflow/")
    if label in MODULES:
        return f'"//tensorflow/{label}_left_out"'
    if TARGETS.fullmatch(label) or (package in LINKING_LITE and LITE.fullmatch(label)):
        return f'"@left_out//:{re.sub("[:/]", "-", label)}"'
    return match[0]


def _write_module(label: str, part: str) -> None:
    folder, name = f"tensorflow/{label}".split(":")
    # One module is imported with *, so it must list its functions.
    wrapper = Path(folder, f"{name.removeprefix('_pywrap_')}_wrapper.cc")
    names = re.findall(r'm\.def\(\s*"(\w+)"', wrapper.read_text()) if wrapper.exists() else []
    template = Path(__file__).with_name("left_out_module.py").read_text()
    Path(folder, f"{name}.py").write_text(f"{template}\nPART = {part!r}\n__all__ = {names!r}\n")
    with Path(folder, "BUILD").open("a") as build:
        build.write(f'\npy_library(name = "{name}_left_out", srcs = ["{name}.py"])\n')


def main() -> None:
    """Rewrite every BUILD file, and write the modules."""
    for file in Path("tensorflow").rglob("BUILD"):
        package, text = file.parent.as_posix(), file.read_text()
        file.write_text(_LABEL.sub(partial(_replacement, package), text))
    for label, part in MODULES.items():
        _write_module(label, part)


if __name__ == "__main__":
    main()
