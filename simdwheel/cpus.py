"""CPUs and their features, under the feature names of `levels`."""

import platform
from dataclasses import dataclass
from functools import cache

from simdwheel.levels import ARM, LADDERS, X86, Level, level_offered

_ARCHES = {"amd64": X86, "arm64": ARM}
_KERNEL_NAMES = {
    "pni": "sse3",
    "abm": "lzcnt",
    "atomics": "lse",
    "asimdrdm": "rdm",
    "asimdhp": "fp16",
    "asimddp": "dotprod",
    "lrcpc": "rcpc",
}


@dataclass(frozen=True)
class Cpu:
    """A processor model, real or named."""

    name: str
    arch: str
    features: frozenset[str]

    @property
    def level(self) -> Level | None:
        """Its highest level, or None for an architecture that has no ladder."""
        return level_offered(self.arch, self.features) if self.arch in LADDERS else None

    def runs(self, level: Level) -> bool:
        """Whether it can run everything that a compiler may emit for `level`."""
        return self.level is not None and self.level.covers(level)


def host_arch() -> str:
    """This machine's architecture, without the cost of `host_cpu`."""
    machine = platform.machine().lower()
    return _ARCHES.get(machine, machine)


@cache
def host_cpu() -> Cpu:
    """This machine's CPU. The first call takes about half a second."""
    import cpuinfo

    info = cpuinfo.get_cpu_info()
    features = frozenset(_KERNEL_NAMES.get(flag, flag) for flag in info.get("flags", ()))
    return Cpu(info.get("brand_raw", "this CPU"), host_arch(), features)
