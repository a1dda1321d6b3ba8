"""Why a candidate was not faster, from the two profiles and what is known of its build."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from simdwheel.levels import LEVELS, X86, Level
from simdwheel.text import plural, some
from simdwheel.verify.bench.results import Cause
from simdwheel.verify.bench.sampling.mix import JIT, UNKNOWN, level_run
from simdwheel.verify.profile.results import Function, Profile

# Code with less of the time than this cannot be why a speedup is missing.
_HOT = 0.25
_MOSTLY = 0.5
# A vectorised loop spends most of its samples on packed instructions, and a scalar one none.
_BARELY_PACKED = 0.1
_LONGEST_NAME = 60


@dataclass(frozen=True)
class SubProject:
    """What the ledger knows of one part of a build."""

    name: str
    binaries: tuple[str, ...] = ()
    """The wheel's files that it is linked into. Empty where that is not known."""
    missed: tuple[str, ...] = ()
    """Its source files that did not get the flags."""
    unoptimised: tuple[str, ...] = ()


@dataclass(frozen=True)
class BuildFacts:
    """The level that the candidate was asked to be built at, and its sub-projects."""

    level: str
    subprojects: tuple[SubProject, ...] = ()


def _share(functions: Iterable[Function]) -> float:
    return sum(function.share for function in functions)


def _named(functions: list[Function]) -> str:
    names = [each.name.partition("(")[0] if each.name else each.library for each in functions[:3]]
    short = (name if len(name) <= _LONGEST_NAME else name[:_LONGEST_NAME] + "..." for name in names)
    return ", ".join(dict.fromkeys(short))


def _rank(function: Function) -> int:
    """Below every level for code that uses no vector register."""
    level = LEVELS.get(level_run(function.instruction_sets))
    return level.rank if level else -1


def _own(profile: Profile, part: SubProject | None = None) -> list[Function]:
    names = {library.name for library in profile.libraries if library.in_wheel}
    return [
        each for each in profile.functions if each.library in ((part and part.binaries) or names)
    ]


def _first_visible(level: Level) -> Level:
    """The lowest level that shows that the flags arrived. From AVX on, every encoding changes."""
    return LEVELS["avx"] if level.covers(LEVELS["avx"]) else level


def _flags_missed(candidate: Profile, facts: BuildFacts) -> list[Cause]:
    level, causes = LEVELS[facts.level], []
    visible = _first_visible(level)
    for part in facts.subprojects:
        low = [each for each in _own(candidate, part) if _rank(each) < visible.rank]
        if part.missed and _share(low) >= _HOT:
            text = (
                f"The hot code never got the flags: {plural(len(part.missed), 'file')} of the "
                f"sub-build {part.name} missed them ({some(part.missed, 3)}), and {_share(low):.0%} "
                f"of the time is in {_named(low)}, with no {level} instruction."
            )
            causes.append(Cause("flags-missed", text))
    legacy = [each for each in _own(candidate) if 0 <= _rank(each) < visible.rank]
    if not causes and level.arch == X86 and visible.name == "avx" and _share(legacy) >= _HOT:
        text = (
            f"The hot code never got the flags: {_share(legacy):.0%} of the time is in "
            f"{_named(legacy)}, which is still SSE code. It may be prebuilt, or assembly."
        )
        causes.append(Cause("flags-missed", text))
    return causes


def _unoptimised(candidate: Profile, facts: BuildFacts) -> list[Cause]:
    return [
        Cause(
            "unoptimised",
            f"The build is unoptimised: {plural(len(part.unoptimised), 'file')} of {part.name} "
            f"had no -O flag above -O0 ({some(part.unoptimised, 3)}), and "
            f"{_share(hot):.0%} of the time is in {_named(hot)}.",
        )
        for part in facts.subprojects
        if part.unoptimised and _share(hot := _own(candidate, part)) >= _HOT
    ]


def _time_by_kernels(profile: Profile) -> Counter[tuple[str, str]]:
    """In samples per million, for each owner and each level above the baseline."""
    time: Counter[tuple[str, str]] = Counter()
    for each in profile.functions:
        if _rank(each) > 0:
            jit = " (JIT code)" if each.library == JIT != each.owner else ""
            time[each.owner + jit, level_run(each.instruction_sets)] += round(each.share * 1e6)
    return time


def _same_kernels(base: Profile, candidate: Profile) -> list[Cause]:
    shared = _time_by_kernels(base) & _time_by_kernels(candidate)
    if shared.total() / 1e6 < _MOSTLY:
        return []
    listed = ", ".join(
        f"{owner} at {level} ({time / 1e6:.0%})"
        for (owner, level), time in shared.most_common(3)
        if time > 0.05e6
    )
    text = f"Both sides run the same kernels, which are chosen or generated at run time: {listed}."
    return [Cause("same-kernels", text)]


def _lower_level(base: Profile, candidate: Profile) -> list[Cause]:
    before, after = (LEVELS.get(level_run(each.instruction_sets)) for each in (base, candidate))
    if not before or not after or after.covers(before):
        return []
    return [Cause("lower-level", f"It runs at a lower level than the base: {after}, not {before}.")]


def _outside_wheel(candidate: Profile) -> list[Cause]:
    # A wheel that hardly runs at all is not what generated the JIT code.
    ours = (UNKNOWN, JIT) if _share(_own(candidate)) > 0.01 else (UNKNOWN,)
    outside = [each for each in candidate.libraries if not each.in_wheel and each.name not in ours]
    if (share := sum(each.share for each in outside)) < _MOSTLY:
        return []
    listed = ", ".join(f"{each.name} ({each.share:.0%})" for each in outside[:3])
    return [
        Cause("outside-wheel", f"{share:.0%} of the time is spent outside the wheel: {listed}.")
    ]


def _not_vectorised(candidate: Profile) -> list[Cause]:
    scalar = [each for each in _own(candidate) if each.packed < _BARELY_PACKED * each.share]
    if _share(scalar) < _MOSTLY:
        return []
    text = (
        f"The hot code was not vectorised: {_share(scalar):.0%} of the time is in "
        f"{_named(scalar)}, which works on one number at a time."
    )
    return [Cause("not-vectorised", text)]


def explain(
    base: Profile, candidate: Profile, facts: BuildFacts | None = None
) -> tuple[Cause, ...]:
    """Every known cause that fits, or else one that says that none does."""
    same_wheel = candidate.sha256 is not None and candidate.sha256 == base.sha256
    causes = [*_flags_missed(candidate, facts), *_unoptimised(candidate, facts)] if facts else []
    if candidate.sha256 and base.conditions == candidate.conditions:
        # Code that missed its flags or -O says nothing about what the compiler could have done.
        causes = [*(causes or _not_vectorised(candidate)), *_outside_wheel(candidate)]
        if same_wheel:
            causes.insert(0, Cause("same-kernels", "Both sides are the same wheel."))
    causes += _lower_level(base, candidate) or _same_kernels(base, candidate)
    levels = (level_run(each.instruction_sets) for each in (base, candidate))
    nothing = (
        "None of the known causes fits. The base runs {} code and the candidate {} code. "
        "`simdwheel profile` shows where the time goes.".format(*levels)
    )
    return tuple(causes) or (Cause("unknown", nothing),)
