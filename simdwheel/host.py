"""This machine: what a benchmark's figures depend on, and the tools at hand."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from simdwheel import process
from simdwheel.cpus import host_cpu
from simdwheel.levels import LADDERS

# The variables that make a library pick other kernels than the CPU's best, and who reads each.
DISPATCH_VARIABLES = {
    "ATEN_CPU_CAPABILITY": "ATen",
    "ONEDNN_MAX_CPU_ISA": "oneDNN",
    "DNNL_MAX_CPU_ISA": "oneDNN",
    "ONEDNN_CPU_ISA_HINTS": "oneDNN",
    "TF_ENABLE_ONEDNN_OPTS": "TensorFlow",
    "MKL_ENABLE_INSTRUCTIONS": "MKL",
    "MKL_CBWR": "MKL",
    "MKL_DEBUG_CPU_TYPE": "MKL",
    "OPENBLAS_CORETYPE": "OpenBLAS",
    "NPY_DISABLE_CPU_FEATURES": "NumPy",
    "NPY_ENABLE_CPU_FEATURES": "NumPy",
    "FBGEMM_ENABLE_INSTRUCTIONS": "FBGEMM",
    "XLA_FLAGS": "XLA",
    "GLIBC_TUNABLES": "glibc",
    "SIMDWHEEL_MAX_LEVEL": "fused wheels",
}

_TOOLS = {
    "gcc": "compiler",
    "g++": "compiler",
    "clang": "compiler",
    "clang++": "compiler",
    "gfortran": "compiler",
    "rustc": "compiler",
    "make": "building",
    "cmake": "building",
    "ninja": "building",
    "meson": "building",
    "ccache": "compiler cache",
    "sccache": "compiler cache",
    "git": "sources",
    "docker": "container builds",
    "qemu-x86_64": "emulation",
    "qemu-aarch64": "emulation",
    "perf": "profiles",
}
_SECONDS_FOR_A_VERSION = 10


@dataclass(frozen=True)
class Machine:
    """The description that is saved with every measurement."""

    cpu: str
    arch: str
    level: str | None
    cpus: int
    memory: int | None
    system: str
    variables: dict[str, str]
    """The dispatch variables that were already set."""


@dataclass(frozen=True)
class Tool:
    """A program that some command uses. `path` is None where it is absent."""

    name: str
    purpose: str
    path: str | None
    version: str | None


@dataclass(frozen=True)
class Host:
    """All that `simdwheel host` prints."""

    machine: Machine
    levels: dict[str, tuple[str, ...]]
    """For each level of this architecture, the features that the CPU lacks."""
    features: tuple[str, ...]
    tools: tuple[Tool, ...]
    schema: int = 1


def usable_cpus() -> list[int]:
    """The numbers of the CPUs that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def memory(field: str) -> int | None:
    """A line of /proc/meminfo, in bytes."""
    with suppress(OSError):
        if match := re.search(rf"^{field}:\s+(\d+) kB", Path("/proc/meminfo").read_text(), re.M):
            return int(match[1]) * 1024
    return None


def dispatch_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Those of `environ` that alter dispatch."""
    return {name: environ[name] for name in DISPATCH_VARIABLES if name in environ}


def machine() -> Machine:
    """Describe this machine."""
    cpu = host_cpu()
    return Machine(
        cpu=cpu.name,
        arch=cpu.arch,
        level=cpu.level.name if cpu.level else None,
        cpus=len(usable_cpus()),
        memory=memory("MemTotal"),
        system=platform.platform(),
        variables=dispatch_variables(os.environ),
    )


def _tool(name: str) -> Tool:
    path, version = shutil.which(name), None
    if path:
        with suppress(OSError, subprocess.TimeoutExpired):
            result = process.capture([path, "--version"], timeout=_SECONDS_FOR_A_VERSION)
            found = re.search(r"(?<![\w.+:])\d+(\.\d+)+", re.sub(r"\(.*?\)", "", result.stdout))
            version = found[0] if found and not result.returncode else None
    return Tool(name, _TOOLS[name], path, version)


def describe() -> Host:
    """Describe this machine and look for the tools."""
    with ThreadPoolExecutor() as pool:
        tools = tuple(pool.map(_tool, _TOOLS))
    cpu = host_cpu()
    lacking = {
        level.name: () if cpu.runs(level) else tuple(sorted(level.features - cpu.features))
        for level in LADDERS.get(cpu.arch, ())
    }
    return Host(machine(), lacking, tuple(sorted(cpu.features)), tools)
