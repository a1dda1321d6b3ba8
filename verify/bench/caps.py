"""Run-time caps: the variables that ask for one, and the evidence that it held."""

import mmap
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from simdwheel import embedded, envs, host
from simdwheel.levels import LADDERS, LEVELS, X86, Level
from simdwheel.verify.bench.results import Dispatch
from simdwheel.verify.sampling.blocks import UNKNOWN
from simdwheel.verify.sampling.mix import Spot, shares

MOST_ABOVE_CAP = 0.02
# With fewer, a run that is 2% above the cap could well show no such sample.
FEWEST_SAMPLES = 200

# oneDNN then prints its level once, and names the kernels that it generates.
REPORTING_VARIABLES = {"ONEDNN_VERBOSE": "profile_create", "ONEDNN_JIT_PROFILE": "2"}

# Each library silently ignores a spelling that is not its own. Where it has no kernels at a
# level it gets the nearest that it accepts, and the samples decide whether that was enough.
_VALUES = {
    #                            sse2, sse4, avx, avx2, avx512
    "ATEN_CPU_CAPABILITY": "default default default avx2 avx512",
    "ONEDNN_MAX_CPU_ISA": "SSE41 SSE41 AVX AVX2 AVX512_CORE",
    "DNNL_MAX_CPU_ISA": "SSE41 SSE41 AVX AVX2 AVX512_CORE",
    "MKL_ENABLE_INSTRUCTIONS": "SSE4_2 SSE4_2 AVX AVX2 AVX512",
    "OPENBLAS_CORETYPE": "Prescott Nehalem Sandybridge Haswell SkylakeX",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2 AVX2 AVX2 AVX2 AVX512",
}
_WITH_XLA = ("jaxlib", "tensorflow")
_XLA_LEVELS = {"sse2": "SSE4_2", "sse4": "SSE4_2", "avx": "AVX", "avx2": "AVX2", "avx512": "AVX512"}
# NumPy renamed its targets in 2.4. It skips the names that it does not know, so both are given.
_NUMPY_FEATURES = {
    "sse4": "SSSE3 SSE41 POPCNT SSE42",
    "avx": "AVX",
    "avx2": "F16C FMA3 AVX2 X86_V3",
    "avx512": "AVX512F AVX512CD AVX512_KNL AVX512_KNM AVX512_SKX AVX512_CLX AVX512_CNL "
    "AVX512_ICL AVX512_SPR X86_V4",
    "armv8.2": "ASIMDHP ASIMDDP ASIMDFHM",
    "sve": "SVE",
}
_GLIBC_FEATURES = {
    "sse4": "SSSE3 SSE4_1 SSE4_2",
    "avx": "AVX AVX_Fast_Unaligned_Load",
    "avx2": "AVX2 FMA FMA4 BMI1 BMI2",
    "avx512": "AVX512F AVX512VL AVX512BW AVX512DQ AVX512CD",
}
# The first pattern that is found in a library's answer gives its level.
_ANSWERS = {
    "avx512": r"avx-?512|avx ?10|amx|x86_v4|skylakex|cooperlake|sapphire",
    "avx2": r"avx2|x86_v3|haswell|zen",
    "avx": r"(?<!no )avx|sandybridge",
    "sse4": r"sse4|x86_v2|nehalem",
    "sse2": r"sse|prescott|katmai|default|no avx",
    "sve": r"sve|neoversev",
    "armv8.2": r"asimddp|neoversen",
    "armv8": r"asimd|armv8|default",
}


def _above(cap: Level, features: Mapping[str, str]) -> list[str]:
    higher = LADDERS[cap.arch][cap.rank + 1 :]
    return [name for level in higher for name in features.get(level.name, "").split()]


def _holds(file: Path, text: bytes) -> bool:
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(text) >= 0


@cache
def xla_takes_cap(python: Path) -> bool:
    """Whether each XLA that an interpreter has knows the flag. An older one aborts on it."""
    packages = [Path(folder, name) for folder in envs.import_path(python) for name in _WITH_XLA]
    libraries = [[file for file in p.rglob("*.so*") if file.stat().st_size] for p in packages]
    return all(any(_holds(file, b"xla_cpu_max_isa") for file in each) for each in libraries if each)


def variables(cap: str, inherited: Mapping[str, str], *, xla: bool = True) -> dict[str, str]:
    """Every library's variable, set for `cap`. Unrelated tunables and flags are kept."""
    level = LEVELS[cap]
    found = {
        "NPY_DISABLE_CPU_FEATURES": " ".join(_above(level, _NUMPY_FEATURES)),
        "NPY_ENABLE_CPU_FEATURES": "",
        embedded.CAP_VARIABLE: cap,
    }
    if level.arch != X86:
        return found | ({} if level.covers(LEVELS["sve"]) else {"ATEN_CPU_CAPABILITY": "default"})
    found |= {name: values.split()[level.rank] for name, values in _VALUES.items()}
    if xla:
        flag = f"--xla_cpu_max_isa={_XLA_LEVELS[cap]}"
        found["XLA_FLAGS"] = f"{inherited.get('XLA_FLAGS', '')} {flag}".strip()
    if hidden := ",".join(f"-{name}" for name in _above(level, _GLIBC_FEATURES)):
        tunables = [inherited.get("GLIBC_TUNABLES"), f"glibc.cpu.hwcaps={hidden}"]
        found["GLIBC_TUNABLES"] = ":".join(filter(None, tunables))
    return found


def dispatch(answers: Mapping[str, str], log: str, arch: str) -> tuple[Dispatch, ...]:
    """The level that each library says it chose."""
    if match := re.search(r"info,cpu,isa:(.+)", log):
        answers = {**answers, "oneDNN": match[1].strip()}

    def level(answer: str) -> str | None:
        if answer in LEVELS:
            return answer
        names = (name for name in _ANSWERS if LEVELS[name].arch == arch)
        return next((name for name in names if re.search(_ANSWERS[name], answer, re.I)), None)

    return tuple(Dispatch(library, level(answer), answer) for library, answer in answers.items())


def _exceeds(name: str | None, cap: Level) -> bool:
    return name in LEVELS and not cap.covers(LEVELS[name])


def _offenders(
    cap: Level, spots: Sequence[Spot], chosen: Sequence[Dispatch]
) -> dict[str, tuple[str, float]]:
    """Each library above the cap: its level, and its share of all the samples up there."""
    found: dict[str, tuple[str, float]] = {}
    for (owner, level), share in shares(spots, lambda s: (s.owner, s.instruction_set)).items():
        if _exceeds(level, cap):
            top, total = found.get(owner, (level, 0.0))
            found[owner] = (max(top, level, key=lambda name: LEVELS[name].rank), total + share)
    for each in chosen:
        if each.level and _exceeds(each.level, cap):
            found.setdefault(each.library, (each.level, 0.0))
    return found


def _listed(offenders: Mapping[str, tuple[str, float]]) -> str:
    return ", ".join(
        f"{name} ({level}, {share:.1%} of samples)" for name, (level, share) in offenders.items()
    )


def breach(cap: str, spots: Sequence[Spot], chosen: Sequence[Dispatch]) -> str | None:
    """Why the run cannot be said to have kept to the cap. None if it did."""
    if len(spots) < FEWEST_SAMPLES:
        return f"gave only {len(spots)} samples, too few to confirm the cap. Give it more work."
    offenders = _offenders(LEVELS[cap], spots, chosen)
    above = sum(share for _, share in offenders.values())
    if above > MOST_ABOVE_CAP:
        return (
            f"ran {above:.1%} of its samples above the cap. It was ignored by {_listed(offenders)}."
        )
    unread = shares(spots, lambda spot: spot.instruction_set).get(UNKNOWN, 0)
    if above + unread > MOST_ABOVE_CAP:
        return f"cannot confirm the cap, as {unread:.1%} of its samples could not be decoded."
    return None


def remarks(
    cap: str | None,
    environ: Mapping[str, str],
    top: Level | None,
    spots: Sequence[Spot],
    chosen: Sequence[Dispatch],
) -> list[str]:
    """The libraries that ignored a cap, or that variables set by hand left at the top level."""
    if cap:
        offenders = _offenders(LEVELS[cap], spots, chosen)
        return [f"The cap was ignored by {_listed(offenders)}."] if offenders else []
    by_hand = host.dispatch_variables(environ)
    if not (by_hand and top and top.rank):
        return []
    offenders = _offenders(LADDERS[top.arch][top.rank - 1], spots, chosen)
    return [
        f"Your shell sets {' and '.join(by_hand)}, but {name} still runs at {level}, this CPU's "
        f"highest level ({share:.0%} of samples). If you want to limit every library, use --cap."
        for name, (level, share) in offenders.items()
        if share > MOST_ABOVE_CAP
    ]
