"""The ladders of SIMD levels, and the CPU features that each one stands for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from simdwheel.errors import UsageError, suggest

X86 = "x86_64"
ARM = "aarch64"


@dataclass(frozen=True)
class Level:
    """One rung. `features` holds everything that it guarantees, lower rungs included."""

    name: str
    arch: str
    rank: int
    features: frozenset[str]
    aliases: tuple[str, ...]

    def __str__(self) -> str:
        return self.name

    def covers(self, other: "Level") -> bool:
        """Whether a CPU at this level runs code built for `other`."""
        return self.arch == other.arch and self.rank >= other.rank


def _ladder(arch: str, *rungs: tuple[str, str, str]) -> tuple[Level, ...]:
    levels: list[Level] = []
    features: frozenset[str] = frozenset()
    for rank, (name, added, aliases) in enumerate(rungs):
        features |= set(added.split())
        levels.append(Level(name, arch, rank, features, tuple(aliases.split())))
    return tuple(levels)


LADDERS = {
    X86: _ladder(
        X86,
        ("sse2", "", "x86-64 x86-64-v1 v1 amd64"),
        ("sse4", "sse3 ssse3 sse4_1 sse4_2 popcnt cx16", "x86-64-v2 v2 sse4.2"),
        ("avx", "avx", "avx1"),
        ("avx2", "avx2 fma bmi1 bmi2 f16c lzcnt movbe", "x86-64-v3 v3"),
        ("avx512", "avx512f avx512bw avx512cd avx512dq avx512vl", "x86-64-v4 v4"),
    ),
    ARM: _ladder(
        ARM,
        ("armv8", "", "armv8-a armv8.0 aarch64 arm64 neon"),
        ("armv8.1", "lse rdm crc32", "armv8.1-a"),
        ("armv8.2", "fp16 dotprod rcpc", "armv8.2-a"),
        ("sve", "sve", ""),
        ("sve2", "sve2", ""),
    ),
}
LEVELS = {level.name: level for ladder in LADDERS.values() for level in ladder}

# Nearly every CPU of its architecture has these, so needing one does not raise a wheel's level.
NEARLY_UNIVERSAL = frozenset({"sse3", "cx16", "lahf_lm", "crc32", "cpuid"})

# Features that no level guarantees, under the lowest level of the CPUs that have them. With those
# of the ladders, they cover each instruction that a program may run, and that faults or computes
# something else on some CPU. Hints, such as endbr64, prefetchw and bti, run everywhere and have no
# feature, and nor has tzcnt. `xsave` stands for xgetbv too, and for the system's support of both.
_BESIDE_THE_LADDER = {
    X86: {
        "sse2": "lahf_lm sse4a 3dnow rdtscp xsave padlock",
        "sse4": "aes pclmulqdq sha_ni gfni rdrand rdseed xsaveopt xsavec fsgsbase clflushopt clwb "
        "rdpid movdiri movdir64b waitpkg ptwrite",
        "avx": "fma4 xop tbm lwp",
        "avx2": "adx rtm vaes vpclmulqdq avx_vnni avx_ifma avx_ne_convert avx_vnni_int8 "
        "avx_vnni_int16 sha512 sm3 sm4 pku serialize clzero mwaitx rdpru shstk kl uintr enqcmd "
        "cmpccxadd raoint",
        "avx512": "avx512ifma avx512vbmi avx512_vbmi2 avx512_vnni avx512_bitalg avx512_vpopcntdq "
        "avx512_bf16 avx512_fp16 avx512_vp2intersect avx512er avx512pf avx512_4fmaps "
        "avx512_4vnniw amx_tile amx_int8 amx_bf16 amx_fp16 amx_complex amx_fp8 amx_tf32 "
        "amx_avx512 amx_movrs tsxldtrk movrs avx10_1 avx10_2 apx_f",
    },
    ARM: {
        "armv8": "aes sha2 cpuid",
        "armv8.1": "dcpop",
        "armv8.2": "sha3 sha512 sm3 sm4 fhm fcma jscvt rcpc2 pauth flagm flagm2 frint i8mm bf16 "
        "sme sme2 dcpodp dit sb ssbs rng mte wfxt cssc hbc",
        "sve": "svef32mm svef64mm",
        "sve2": "mops sveaes svebitperm svesha3 svesm4 sve2p1 rcpc3 lse128 ls64 lut faminmax fp8",
    },
}


def _spelling(name: str) -> str:
    return re.sub(r"[\s._-]", "", name.lower())


_BY_SPELLING = {
    _spelling(name): level for level in LEVELS.values() for name in (level.name, *level.aliases)
}


def find_level(name: str) -> Level | None:
    """The level that a name or alias means, in any letter case and punctuation."""
    return _BY_SPELLING.get(_spelling(name))


def parse_level(name: str) -> Level:
    """Like `find_level`, but an unknown name is the user's error."""
    if level := find_level(name):
        return level
    raise UsageError(f"'{name}' is not a level. {suggest(name, LEVELS)}")


def level_needed(arch: str, features: Iterable[str]) -> Level:
    """The lowest level that covers those of `features` that lie on the ladder."""
    ladder = LADDERS[arch]
    needed = (set(features) & ladder[-1].features) - NEARLY_UNIVERSAL
    return next(level for level in ladder if needed <= level.features)


def level_offered(arch: str, features: Iterable[str]) -> Level:
    """The highest level whose features are all present."""
    present = set(features) | NEARLY_UNIVERSAL
    return next(level for level in reversed(LADDERS[arch]) if level.features <= present)


@cache
def known_features(arch: str) -> tuple[str, ...]:
    """Every feature that an audit can name: those of the ladder from the bottom, then the rest."""
    on_ladder = [name for level in LADDERS[arch] for name in sorted(level.features)]
    return tuple(dict.fromkeys([*on_ladder, *" ".join(_BESIDE_THE_LADDER[arch].values()).split()]))


def in_order(arch: str, features: Iterable[str]) -> tuple[str, ...]:
    """Some features as `known_features` lists them, and then any others by name."""
    wanted = set(features)
    known = [feature for feature in known_features(arch) if feature in wanted]
    return (*known, *sorted(wanted.difference(known)))


def first_level_with(arch: str, feature: str) -> Level:
    """The lowest level at which some CPU has `feature`."""
    for name, features in _BESIDE_THE_LADDER[arch].items():
        if feature in features.split():
            return LEVELS[name]
    return level_needed(arch, [feature])
