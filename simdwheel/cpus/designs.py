"""The CPU designs that have names, and the real CPUs that stand for each level.

A design has only what every part of it has: many Silvermont parts have AES turned off, and it is a
licensee's option on Cortex-A. The tests compare the table with gcc, archspec and qemu.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache

from simdwheel.cpus.cpu import AMD, INTEL, Cpu, Identity
from simdwheel.levels import ARM, X86, Level


@dataclass(frozen=True)
class _Design:
    name: str
    like: str
    """An earlier design, or an architecture."""
    changes: str = ""
    """The features that it adds to that one. Those after a `-` are taken away."""
    identity: Identity = field(default_factory=Identity)
    """That of its commonest model. If none is given, it has that of `like`."""
    optional: str = ""
    """The features that only some of its parts have."""


def _intel(model: int, family: int = 6) -> Identity:
    return Identity(INTEL, family, model)


def _amd(family: int, model: int) -> Identity:
    return Identity(AMD, family, model)


def _arm(part: int, implementer: int = 0x41) -> Identity:
    return Identity(implementer=implementer, part=part)


def _apple(part: int) -> Identity:
    return _arm(part, 0x61)


_ARCHITECTURES = {X86: "fpu mmx sse sse2", ARM: "fp asimd"}
_AVX2 = "avx2 fma bmi1 bmi2 lzcnt movbe"
_AVX512 = "avx512f avx512bw avx512cd avx512dq avx512vl"
_ICE_LAKE = "avx512ifma avx512vbmi avx512_vbmi2 avx512_vnni avx512_bitalg avx512_vpopcntdq gfni"
_SVE2_CRYPTO = "sveaes svesha3 svesm4 sm3 sm4"
_DESIGNS = (
    # Intel's large cores.
    _Design("nocona", X86, "sse3 cx16 lahf_lm", _intel(4, family=15)),
    _Design("core2", "nocona", "ssse3", _intel(15)),
    _Design("penryn", "core2", "sse4_1", _intel(23)),
    _Design("nehalem", "penryn", "sse4_2 popcnt rdtscp", _intel(26)),
    _Design("westmere", "nehalem", "aes pclmulqdq", _intel(44)),
    _Design("sandybridge", "westmere", "avx xsave xsaveopt", _intel(42)),
    _Design("sandybridge_i3", "sandybridge", "-aes"),
    _Design("ivybridge", "sandybridge", "f16c rdrand fsgsbase smep", _intel(58)),
    _Design("haswell", "ivybridge", _AVX2, _intel(60)),
    _Design("broadwell", "haswell", "adx rdseed", _intel(61)),
    _Design("mic_knl", "broadwell", "avx512f avx512cd avx512er avx512pf", _intel(87)),
    _Design("skylake", "broadwell", "clflushopt xsavec", _intel(94)),
    _Design("skylake_avx512", "skylake", f"{_AVX512} clwb pku", _intel(85)),
    _Design("cascadelake", "skylake_avx512", "avx512_vnni"),
    _Design("cannonlake", "skylake_avx512", "avx512ifma avx512vbmi sha_ni -clwb", _intel(102)),
    _Design("icelake", "cascadelake", f"{_ICE_LAKE} sha_ni vaes vpclmulqdq rdpid", _intel(106)),
    _Design("tigerlake", "icelake", "avx512_vp2intersect movdiri movdir64b", _intel(140)),
    _Design(
        "sapphirerapids",
        "icelake",
        "amx_tile amx_int8 amx_bf16 avx512_bf16 avx512_fp16 avx_vnni movdiri movdir64b serialize "
        "waitpkg enqcmd tsxldtrk ptwrite",
        _intel(143),
    ),
    _Design("graniterapids", "sapphirerapids", "amx_fp16 avx10_1", _intel(173)),
    _Design(
        "alderlake",
        "skylake",
        "avx_vnni clwb gfni movdiri movdir64b pku ptwrite rdpid serialize sha_ni vaes vpclmulqdq "
        "waitpkg",
        _intel(151),
    ),
    _Design(
        "arrowlake", "alderlake", "avx_ifma avx_ne_convert avx_vnni_int8 cmpccxadd", _intel(197)
    ),
    _Design("arrowlake_s", "arrowlake", "avx_vnni_int16 sha512 sm3 sm4", _intel(198)),
    # Atom, and the Celerons and Pentiums of the J and N series.
    _Design("bonnell", "core2", "movbe", _intel(28)),
    _Design("silvermont", "westmere", "movbe rdrand smep -aes", _intel(55), "aes"),
    _Design("airmont", "silvermont", "", _intel(76), "aes"),
    _Design(
        "goldmont",
        "silvermont",
        "aes rdseed sha_ni xsave xsavec xsaveopt clflushopt fsgsbase",
        _intel(92),
    ),
    _Design("goldmont_plus", "goldmont", "rdpid ptwrite", _intel(122)),
    _Design("tremont", "goldmont_plus", "gfni clwb movdiri movdir64b waitpkg", _intel(156)),
    _Design("gracemont", "alderlake", "", _intel(190)),
    # AMD.
    _Design("k8", X86, "3dnow", _amd(15, 5)),
    _Design("k8_sse3", "k8", "sse3 cx16 lahf_lm rdtscp", _amd(15, 107)),
    _Design("k10", "k8_sse3", "sse4a popcnt lzcnt", _amd(16, 2)),
    _Design("bobcat", "k10", "ssse3 -3dnow", _amd(20, 1)),
    _Design("jaguar", "sandybridge", "sse4a bmi1 f16c lzcnt movbe", _amd(22, 0)),
    _Design("bulldozer", "sandybridge", "sse4a lzcnt fma4 xop -xsaveopt", _amd(21, 1)),
    _Design("piledriver", "bulldozer", "bmi1 f16c fma tbm", _amd(21, 2)),
    _Design("steamroller", "piledriver", "fsgsbase xsaveopt", _amd(21, 48)),
    _Design("excavator", "steamroller", f"{_AVX2} rdrand mwaitx smep", _amd(21, 96)),
    _Design("zen", "skylake", "sse4a sha_ni clzero mwaitx", _amd(23, 1)),
    _Design("zen2", "zen", "clwb rdpid rdpru", _amd(23, 49)),
    _Design("zen3", "zen2", "pku vaes vpclmulqdq", _amd(25, 1)),
    _Design("zen4", "zen3", f"{_AVX512} {_ICE_LAKE} avx512_bf16", _amd(25, 17)),
    _Design("zen5", "zen4", "avx512_vp2intersect avx_vnni movdiri movdir64b", _amd(26, 2)),
    _Design("zen6", "zen5", "avx512_fp16", _amd(26, 80)),
    # Virtual x86 CPUs. Since macOS 15, Rosetta also runs AVX2 code, but does not say so.
    _Design("qemu64", "nocona", "", _amd(15, 107)),
    _Design("kvm64", "nocona", "-lahf_lm", _intel(6, family=15)),
    _Design("rosetta", "westmere"),
    # Versions of Arm's architecture, with the options that all their CPUs have in practice.
    _Design("armv8.1a", ARM, "lse rdm crc32 cpuid"),
    _Design("armv8.3a", "armv8.1a", "rcpc fcma jscvt pauth dcpop"),
    _Design("armv8.4a", "armv8.3a", "fp16 dotprod rcpc2 flagm dit"),
    _Design("armv8.5a", "armv8.4a", "frint flagm2 sb dcpodp"),
    _Design("armv8.6a", "armv8.5a", "i8mm bf16"),
    _Design("armv9.0a", "armv8.5a", "sve sve2"),
    _Design("armv9.2a", "armv9.0a", "i8mm bf16"),
    # Arm's cores, and the products that are known by their own names.
    _Design("cortex_a53", ARM, "crc32 cpuid", _arm(0xD03), "aes sha2"),
    _Design("cortex_a72", "cortex_a53", "", _arm(0xD08), "aes sha2"),
    _Design("snapdragon_835", "cortex_a53", "aes sha2", _arm(0x800, 0x51)),
    _Design("thunderx2", "armv8.1a", "aes sha2", _arm(0x0AF, 0x43)),
    _Design("a64fx", "armv8.1a", "sha2 fp16 fcma dcpop sve", _arm(0x001, 0x46)),
    _Design("neoverse_n1", "thunderx2", "fp16 dotprod rcpc dcpop", _arm(0xD0C)),
    _Design("cortex_a76", "neoverse_n1", "", _arm(0xD0B)),
    _Design(
        "neoverse_v1", "armv8.4a", "aes sha2 sha3 sha512 fhm i8mm bf16 sve dcpodp rng", _arm(0xD40)
    ),
    _Design("neoverse_n2", "armv9.2a", "aes sha2 sha3 sha512 fhm svebitperm", _arm(0xD49)),
    _Design("neoverse_v2", "neoverse_n2", "", _arm(0xD4F)),
    _Design("neoverse_v3ae", "neoverse_v2", f"{_SVE2_CRYPTO} wfxt", _arm(0xD83)),
    _Design("olympus", "neoverse_v3ae", "rng ssbs ls64 lut faminmax fp8", _arm(0x010, 0x4E)),
    _Design("ampere1", "armv8.6a", "aes sha2 sha3 sha512 fhm rng ssbs", _arm(0xAC3, 0xC0)),
    _Design("ampere1a", "ampere1", "sm3 sm4", _arm(0xAC4, 0xC0)),
    _Design("m1", "armv8.5a", "aes sha2 sha3 sha512 fhm ssbs", _apple(0x022)),
    _Design("m2", "m1", "i8mm bf16", _apple(0x032)),
    _Design("m3", "m2", "", Identity(implementer=0x61)),
    _Design("m4", "m3", "sme sme2"),
    _Design("raspberry_pi_3", "cortex_a53"),
    _Design("raspberry_pi_4", "cortex_a72"),
    _Design("raspberry_pi_5", "cortex_a76"),
    _Design("jetson_nano", "cortex_a53", "aes sha2", _arm(0xD07)),
    _Design("graviton1", "cortex_a72", "aes sha2"),
    _Design("graviton2", "neoverse_n1"),
    _Design("graviton3", "neoverse_v1"),
    _Design("graviton4", "neoverse_v2"),
)

# The real CPUs that a level is held to, oldest first within each level. Between them, they lack
# each feature that a real CPU of that level lacks, and show each way in which features come apart,
# such as POPCNT without SSSE3 on K10. The first x86-64 CPUs, without SSE3, and the Xeon Phi, with
# AVX-512F and no AVX-512VL, are left out: `--cpu` asks about them.
_REAL_CPUS = {
    X86: "nocona k8_sse3 core2 penryn k10 nehalem goldmont sandybridge_i3 bulldozer ivybridge "
    "piledriver haswell zen alderlake skylake_avx512 icelake zen4 sapphirerapids",
    ARM: "cortex_a53 snapdragon_835 thunderx2 a64fx neoverse_n1 m1 m4 neoverse_v1 neoverse_v2",
}
# Those of them that run a system which not all do, by its format of binaries. Penryn and the M1
# are also what clang compiles for by default on macOS.
_REAL_CPUS_OF_SYSTEMS = {
    (X86, "macho"): "penryn nehalem sandybridge_i3 ivybridge haswell skylake_avx512 icelake",
    (ARM, "macho"): "m1 m4",
    (ARM, "pe"): "snapdragon_835 neoverse_n1 m1 neoverse_v2",
}
# For each maker, the designs that first had some feature, with their years.
_HISTORY = {
    "Intel": "nocona:2004 core2:2006 penryn:2007 nehalem:2008 westmere:2010 sandybridge:2011 "
    "ivybridge:2012 haswell:2013 broadwell:2014 skylake:2015 skylake_avx512:2017 cascadelake:2019 "
    "icelake:2019 alderlake:2021 sapphirerapids:2023 arrowlake_s:2024",
    "AMD": "k8:2003 k10:2007 bulldozer:2011 piledriver:2012 excavator:2015 zen:2017 zen3:2020 "
    "zen4:2022 zen5:2024",
    "Arm": "cortex_a53:2012 cortex_a76:2018 neoverse_v1:2020 neoverse_n2:2020",
    "Apple": "m1:2020 m2:2022 m4:2024",
}
_REFERENCE_CPUS = {
    X86: "core2 nehalem sandybridge haswell skylake_avx512 zen2 zen4",
    ARM: "cortex_a53 cortex_a72 neoverse_n1 neoverse_v1 neoverse_v2 m1",
}


@cache
def designs() -> dict[str, Cpu]:
    """Each design, by its name."""
    known = {
        arch: Cpu(arch, arch, frozenset(base.split())) for arch, base in _ARCHITECTURES.items()
    }
    for design in _DESIGNS:
        earlier, changes = known[design.like], design.changes.split()
        added = {change for change in changes if not change.startswith("-")}
        removed = {change[1:] for change in changes if change.startswith("-")}
        identity = earlier.identity if design.identity == Identity() else design.identity
        features = (earlier.features | added) - removed
        optional = frozenset(design.optional.split())
        known[design.name] = Cpu(
            design.name, earlier.arch, features, identity=identity, optional=optional
        )
    return {design.name: known[design.name] for design in _DESIGNS}


def _spelling(name: str) -> str:
    bare = re.sub(r"[\s._-]", "", name.lower()).replace("znver", "zen")
    return re.sub("^r?pi(?=[0-9])", "raspberrypi", bare)


def find_design(name: str) -> Cpu | None:
    """The design of a name, in any letter case and punctuation: `Ivy Bridge`, `znver3`, `rpi4`."""
    wanted = _spelling(name)
    return next((cpu for cpu in designs().values() if _spelling(cpu.name) == wanted), None)


def real_cpus(level: Level, binary_format: str = "elf") -> list[Cpu]:
    """The real, unmasked CPUs that have at least `level`, and run binaries of some format."""
    everywhere = _REAL_CPUS[level.arch]
    for names in (_REAL_CPUS_OF_SYSTEMS.get((level.arch, binary_format), everywhere), everywhere):
        # No Mac has SVE, but a question about that level must not pass for want of a CPU.
        if cpus := [designs()[name] for name in names.split() if designs()[name].runs(level)]:
            break
    return cpus


def reference_cpus(arch: str) -> list[Cpu]:
    """A few well-known CPUs of an architecture, for a report."""
    return [designs()[name] for name in _REFERENCE_CPUS.get(arch, "").split()]


def oldest_cpus(arch: str, features: Iterable[str]) -> list[str]:
    """For each maker, its oldest design that has all of `features`: `Intel haswell (2013)`."""
    needed, found = set(features), []
    for maker, history in _HISTORY.items():
        for name, year in (entry.split(":") for entry in history.split()):
            if designs()[name].arch == arch and needed <= designs()[name].features:
                found.append(f"{maker} {name} ({year})")
                break
    return found
