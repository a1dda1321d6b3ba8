"""CPUs and their features, under the feature names of `levels`."""

import platform
import re
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from simdwheel import cpu_text, process
from simdwheel.embedded.cpu import cpu_features
from simdwheel.errors import UsageError, suggest
from simdwheel.levels import ARM, LADDERS, LEVELS, X86, Level, find_level, level_offered
from simdwheel.text import read_text

THIS_CPU = "this CPU"
_ARCHES = {"amd64": X86, "arm64": ARM}

# What archspec leaves out: a model passes these on to its descendants.
_ALSO_HAS = {
    "nocona": "cx16",
    "k10": "sse3 popcnt",
    "excavator": "rdrand",
    "zen": "adx rdrand sha_ni",
    "sapphirerapids": "avx512_fp16 avx_vnni",
    "armv8.1a": "lse rdm crc32 cpuid",
    "armv8.3a": "rcpc fcma jscvt pauth",
    "armv8.4a": "fp16 dotprod rcpc2 flagm",
    "armv8.5a": "frint",
    "armv8.6a": "i8mm bf16",
    "armv9.0a": "sve sve2",
}
# Models that archspec lacks or has otherwise, as another and the features to add or take away.
# AES and SHA-2 are a licensee's option on Cortex-A, and many Silvermont parts have AES turned off.
_MORE_MODELS = {
    "k8": ("x86_64", "3dnow"),
    "penryn": ("core2", "sse4_1"),
    "bonnell": ("core2", "movbe"),
    "silvermont": ("westmere", "movbe rdrand -aes"),
    "airmont": ("silvermont", ""),
    "goldmont": ("silvermont", "aes rdseed sha_ni"),
    "goldmont_plus": ("goldmont", ""),
    "tremont": ("goldmont", "gfni"),
    "gracemont": ("broadwell", "sha_ni gfni vaes vpclmulqdq avx_vnni"),
    "bobcat": ("core2", "sse4a popcnt lzcnt"),
    "jaguar": ("sandybridge", "sse4a bmi1 f16c lzcnt movbe"),
    # What it reports. Since macOS 15 it also runs AVX2 code.
    "rosetta": ("westmere", ""),
    "qemu64": ("nocona", ""),
    "kvm64": ("nocona", ""),
    "graviton1": ("cortex_a72", ""),
    "cortex_a53": ("aarch64", "crc32 cpuid"),
    "cortex_a72": ("cortex_a53", ""),
    "cortex_a76": ("neoverse_n1", ""),
    "raspberry_pi_3": ("cortex_a53", ""),
    "raspberry_pi_4": ("cortex_a72", ""),
    "raspberry_pi_5": ("cortex_a76", ""),
    "graviton2": ("neoverse_n1", ""),
    "graviton3": ("neoverse_v1", ""),
    "graviton4": ("neoverse_v2", ""),
}
# Oldest first, so that the first match is the oldest CPU of its maker that will do.
_HISTORY = {
    "Intel": "nocona:2004 core2:2006 penryn:2007 nehalem:2008 westmere:2010 sandybridge:2011 "
    "ivybridge:2012 haswell:2013 broadwell:2014 skylake_avx512:2017 cascadelake:2019 "
    "icelake:2019 alderlake:2021 sapphirerapids:2023 arrowlake_s:2024",
    "AMD": "k8:2003 k10:2007 bulldozer:2011 piledriver:2012 excavator:2015 zen:2017 zen3:2020 "
    "zen4:2022 zen5:2024",
    "Arm": "cortex_a53:2012 cortex_a76:2018 neoverse_v1:2020 neoverse_n2:2020",
    "Apple": "m1:2020 m2:2022 m4:2024",
}
REFERENCE_CPUS = {
    X86: ("core2", "nehalem", "sandybridge", "haswell", "skylake_avx512", "zen2", "zen4"),
    ARM: ("cortex_a53", "cortex_a72", "neoverse_n1", "neoverse_v1", "neoverse_v2", "m1"),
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
    """The architecture of this Python, without the cost of `host_cpu`."""
    # On Windows, `machine` names the hardware, which may be emulating this Python.
    is_emulated = sysconfig.get_platform() == "win-amd64"
    machine = X86 if is_emulated else platform.machine().lower()
    return _ARCHES.get(machine, machine)


def _described_cpu() -> Cpu:
    """This machine's CPU, in the system's words."""
    # py-cpuinfo starts another Python, which takes a second, and hangs under wine. It knows no
    # feature of Apple's CPUs.
    if sys.platform == "darwin":
        text = process.check(["/usr/sbin/sysctl", "machdep.cpu", "hw"], "sysctl failed")
        return cpu_from_text(text, THIS_CPU)
    if sys.platform == "linux" and host_arch() in LADDERS:
        return cpu_from_text(Path("/proc/cpuinfo").read_text(errors="replace"), THIS_CPU)
    if sys.platform == "win32" and host_arch() == X86:
        from archspec.cpu import detect

        name, flags = detect.brand_string(), detect.detected_info().features
        return Cpu((name or THIS_CPU).strip(), X86, _features(flags))
    import cpuinfo

    info = cpuinfo.get_cpu_info()
    return Cpu(info.get("brand_raw", THIS_CPU), host_arch(), _features(info.get("flags", ())))


@cache
def host_cpu() -> Cpu:
    """This machine's CPU."""
    described, arch = _described_cpu(), host_arch()
    if (asked := cpu_features()) is None:
        return described
    ladder = LADDERS[arch][-1].features
    # Under an emulator, the system describes the machine that runs the emulator.
    if described.arch != arch or not described.features & ladder <= asked:
        return Cpu(THIS_CPU, arch, frozenset(asked))
    return replace(described, features=described.features | asked & ladder)


def _features(flags: Iterable[str]) -> frozenset[str]:
    return frozenset(map(cpu_text.feature_name, flags))


def kernel_flags(features: Iterable[str]) -> list[str]:
    """Features as /proc/cpuinfo spells them."""
    names = {ours: theirs for theirs, ours in cpu_text.KERNEL_NAMES.items()}
    return sorted(names.get(feature, feature) for feature in features)


def _spelling(name: str) -> str:
    bare = re.sub(r"[\s._-]", "", name.lower()).replace("znver", "zen")
    return re.sub("^r?pi(?=[0-9])", "raspberrypi", bare)


@cache
def _models() -> dict[str, Cpu]:
    from archspec.cpu import TARGETS

    models = {}
    for name, model in TARGETS.items():
        if model.family.name in LADDERS:
            line = [name, *(parent.name for parent in model.ancestors)]
            more = " ".join(_ALSO_HAS.get(member, "") for member in line).split()
            models[name] = Cpu(name, model.family.name, _features([*model.features, *more]))
    for name, (like, changes) in _MORE_MODELS.items():
        added = {it for it in changes.split() if it[0] != "-"}
        removed = {it[1:] for it in changes.split() if it[0] == "-"}
        features = (models[like].features | added) - removed
        models[name] = replace(models[like], name=name, features=features)
    return {_spelling(name): cpu for name, cpu in models.items()}


def find_cpu(name: str) -> Cpu | None:
    """The CPU that a model's name or a level means. A level has its own features and no others."""
    if level := find_level(name):
        return Cpu(level.name, level.arch, level.features)
    return _models().get(_spelling(name))


def reference_cpus(arch: str) -> list[Cpu]:
    """A few well-known CPUs of an architecture."""
    return [_models()[_spelling(name)] for name in REFERENCE_CPUS.get(arch, ())]


def oldest_cpus(arch: str, features: Iterable[str]) -> list[str]:
    """For each maker, its oldest design that has all of `features`: `Intel haswell (2013)`."""
    needed, found = set(features), []
    for maker, history in _HISTORY.items():
        for name, year in (entry.split(":") for entry in history.split()):
            cpu = _models().get(_spelling(name))
            if cpu and cpu.arch == arch and needed <= cpu.features:
                found.append(f"{maker} {name} ({year})")
                break
    return found


def cpu_from_text(text: str, source: str) -> Cpu:
    """The CPU that pasted output of lscpu, /proc/cpuinfo, sysctl or Coreinfo describes."""
    if not (lists := [_features(it) for it in cpu_text.flag_lists(text)]):
        raise UsageError(
            f"{source} has no list of CPU flags. "
            "Paste the whole output of lscpu, /proc/cpuinfo, `sysctl -a` or Coreinfo."
        )
    # A process may move between cores, so it can count only on what they all have.
    features = frozenset.intersection(*lists)
    return Cpu(cpu_text.model_name(text) or source, X86 if "sse2" in features else ARM, features)


def parse_cpu(text: str) -> Cpu:
    """A CPU from a model's name, a level, `host`, or a file of `lscpu` or `/proc/cpuinfo` text."""
    if text.lower() in ("host", "native"):
        return host_cpu()
    if cpu := find_cpu(text):
        return cpu
    path = Path(text)
    if path.exists() or path.suffix.lower() == ".txt" or path.name != text:
        return cpu_from_text(read_text(path), text)
    names = ["host", *LEVELS, *(cpu.name for cpu in _models().values())]
    raise UsageError(f"'{text}' is not a CPU, a level or a file. {suggest(text, names)}")
