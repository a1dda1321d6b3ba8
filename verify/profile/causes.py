"""Why a candidate was not faster, from the two profiles and what is known of its build."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from simdwheel.levels import LEVELS, X86, Level
from simdwheel.text import plural, some
from simdwheel.verify.bench.results import Cause
from simdwheel.verify.profile.results import Function, Profile
from simdwheel.verify.sampling.blocks import UNKNOWN
from simdwheel.verify.sampling.mix import JIT, level_run

# Code with less of the time than this cannot be why a speedup is missing.
_HOT = 0.25
_MOSTLY = 0.5
# A vectorised loop spends most of its samples on packed instructions, and a scalar one none.
_BARELY_PACKED = 0.1
# Loops built with -O0 use a local variable in every second or third instruction, and others
# hardly ever. The lower share only checks that the ledger's unoptimised files are the hot ones.
_SOME_ON_STACK, _MUCH_ON_STACK = 0.05, 0.2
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


def _is_sse(function: Function) -> bool:
    level = LEVELS.get(level_run(function.instruction_sets))
    return level is not None and level.arch == X86 and not level.covers(LEVELS["avx"])


def _flags_missed(candidate: Profile, facts: BuildFacts) -> list[Cause]:
    level, causes = LEVELS[facts.level], []
    visible = _first_visible(level)
    shows = visible.name == "avx"
    for part in facts.subprojects:
        low = [each for each in _own(candidate, part) if _rank(each) < visible.rank]
        if part.missed and _share(low) >= _HOT:
            # Code with no vector register looks the same with and without the flags.
            proven = shows and _share(filter(_is_sse, low)) >= _HOT
            text = (
                f"The hot code {'never got' if proven else 'may never have got'} the flags: "
                f"{plural(len(part.missed), 'file')} of the sub-build {part.name} missed them "
                f"({some(part.missed, 3)}), and {_share(low):.0%} of the time is in "
                f"{_named(low)}, with no {level} instruction."
            )
            causes.append(Cause("flags-missed", text))
    legacy = list(filter(_is_sse, _own(candidate)))
    if not causes and shows and _share(legacy) >= _HOT:
        text = (
            f"The hot code never got the flags: {_share(legacy):.0%} of the time is in "
            f"{_named(legacy)}, which is still SSE code. It may be prebuilt, or assembly."
        )
        causes.append(Cause("flags-missed", text))
    return causes


def _still_sse(base: Profile, candidate: Profile) -> list[Cause]:
    """For a wheel with no ledger, whose intended level is not known."""
    before, after = (list(filter(_is_sse, _own(each))) for each in (base, candidate))
    if min(_share(before), _share(after)) < _MOSTLY:
        return []
    text = (
        f"{_share(after):.0%} of the time is in {_named(after)}, which is SSE code, as in the "
        "base. If this wheel was built for avx or above, its hot code never got the flags."
    )
    return [Cause("flags-missed", text)]


def _on_stack(functions: list[Function], least: float) -> bool:
    return sum(each.on_stack for each in functions) >= least * _share(functions)


def _unoptimised(candidate: Profile, facts: BuildFacts | None) -> list[Cause]:
    if facts is None:
        hot = _own(candidate)
        if _share(hot) < _MOSTLY or not _on_stack(hot, _MUCH_ON_STACK):
            return []
        text = (
            f"The build looks unoptimised: {_share(hot):.0%} of the time is in {_named(hot)}, "
            "which keeps its variables on the stack as code built with -O0 does."
        )
        return [Cause("unoptimised", text)]
    return [
        Cause(
            "unoptimised",
            f"The build is unoptimised: {plural(len(part.unoptimised), 'file')} of {part.name} "
            f"had no -O flag above -O0 ({some(part.unoptimised, 3)}), and "
            f"{_share(hot):.0%} of the time is in {_named(hot)}.",
        )
        for part in facts.subprojects
        if part.unoptimised
        and _share(hot := _own(candidate, part)) >= _HOT
        and _on_stack(hot, _SOME_ON_STACK)
    ]


def _time_by_kernel(profile: Profile) -> Counter[tuple[str, str, str | None]]:
    """In samples per million, for each function that is above the lowest level."""
    time: Counter[tuple[str, str, str | None]] = Counter()
    for each in profile.functions:
        if _rank(each) > 0 or each.library == JIT:
            jit = " (JIT code)" if each.library == JIT != each.owner else ""
            key = (each.owner + jit, level_run(each.instruction_sets), each.name)
            time[key] += round(each.share * 1e6)
    return time


def _same_kernels(base: Profile, candidate: Profile) -> list[Cause]:
    shared: Counter[tuple[str, str]] = Counter()
    for (owner, level, _), time in (_time_by_kernel(base) & _time_by_kernel(candidate)).items():
        shared[owner, level] += time
    if shared.total() / 1e6 < _MOSTLY:
        return []
    listed = ", ".join(
        f"{owner} at {level} ({time / 1e6:.0%})"
        for rank, ((owner, level), time) in enumerate(shared.most_common(3))
        if time > 0.05e6 or not rank
    )
    text = (
        f"Both sides run the same kernels at the same level: {listed}. "
        "A build's flags do not change code that is dispatched or generated at run time."
    )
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


def _build_faults(base: Profile, candidate: Profile, facts: BuildFacts | None) -> list[Cause]:
    unoptimised = _unoptimised(candidate, facts)
    if facts is None:
        return [*(unoptimised or _not_vectorised(candidate)), *_still_sse(base, candidate)]
    # Code that missed its flags or -O says nothing about what the compiler could have done.
    return [*_flags_missed(candidate, facts), *unoptimised] or _not_vectorised(candidate)


def explain(
    base: Profile, candidate: Profile, facts: BuildFacts | None = None
) -> tuple[Cause, ...]:
    """Every known cause that fits, or else one that says that none does."""
    causes = _lower_level(base, candidate) or _same_kernels(base, candidate)
    # Along an axis both sides are one build, so its faults cannot tell them apart.
    if candidate.sha256 and base.conditions == candidate.conditions:
        if candidate.sha256 == base.sha256:
            return (Cause("same-kernels", "Both sides are the same wheel."),)
        causes = [*_build_faults(base, candidate, facts), *_outside_wheel(candidate), *causes]
    levels = (level_run(each.instruction_sets) for each in (base, candidate))
    nothing = (
        "None of the known causes fits. The base runs {} code and the candidate {} code. "
        "`simdwheel profile` shows where the time goes.".format(*levels)
    )
    return tuple(causes) or (Cause("unknown", nothing),)
