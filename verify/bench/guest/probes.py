"""Asks the libraries that the workload loaded which kernels they chose."""

import ctypes
import os
import sys
from contextlib import suppress
from typing import Dict, List, Optional


def loaded_binaries() -> List[str]:
    """The files whose code is mapped into this process."""
    try:
        with open("/proc/self/maps", errors="replace") as file:
            rows = [line.rstrip("\n").split(None, 5) for line in file]
    except OSError:
        return []
    return sorted({row[5] for row in rows if len(row) == 6 and "x" in row[1] and row[5][0] == "/"})


def _aten() -> Optional[str]:
    if "torch" not in sys.modules:
        return None
    for line in sys.modules["torch"].__config__.show().splitlines():
        if "CPU capability usage:" in line:
            return str(line.split(":")[1].strip())
    return None


def _numpy() -> Optional[str]:
    core = sys.modules.get("numpy._core._multiarray_umath")
    core = core or sys.modules.get("numpy.core._multiarray_umath")
    if core is None or not hasattr(core, "__cpu_dispatch__"):
        return None
    enabled = [name for name in core.__cpu_dispatch__ if core.__cpu_features__.get(name)]
    return " ".join([*core.__cpu_baseline__, *enabled])


def _openblas() -> Optional[str]:
    for path in loaded_binaries():
        if "openblas" not in os.path.basename(path):
            continue
        for prefix in ("", "scipy_"):
            for suffix in ("", "64_"):
                with suppress(OSError, AttributeError):
                    function = ctypes.CDLL(path)[f"{prefix}openblas_get_corename{suffix}"]
                    function.restype = ctypes.c_char_p
                    return str(function().decode())
    return None


def answers() -> Dict[str, str]:
    """Each library's own words."""
    found = {"ATen": _aten(), "NumPy": _numpy(), "OpenBLAS": _openblas()}
    for name, module in list(sys.modules.items()):
        if name.startswith("_simdwheel_"):
            found[name[len("_simdwheel_") :]] = getattr(module, "level", None)
    return {library: answer for library, answer in found.items() if answer}
