"""The questions that a pipeline asks of an audit. Doubt is never answered with a pass.

`runs_on` is the one meaning of "passed". Every question about a level is that question, asked of
each real CPU of the level.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import partial
from pathlib import PurePosixPath

from simdwheel import store
from simdwheel.cpus import Cpu, level_cpu, real_cpus
from simdwheel.errors import Exit
from simdwheel.levels import LADDERS, LEVELS, X86, Level, in_order
from simdwheel.text import some
from simdwheel.verify.audit.analysis.names import source_name
from simdwheel.verify.audit.inputs.loadable import platform_of_wheel
from simdwheel.verify.audit.results import (
    AuditCheck,
    Binary,
    CpuResult,
    FunctionCounts,
    Target,
    ladder_of,
    verdict_of,
)

BASELINE = "baseline"
_HOW_TO_SETTLE = (
    "A crash under `simdwheel emulate` would settle it, and so would a review of what "
    "`simdwheel audit --explain` shows, recorded with --accepted."
)


@dataclass(frozen=True)
class Answer:
    """An exit status, and the sentences that explain it."""

    exit_code: Exit
    message: str


def not_looked_at(target: Target) -> Answer | None:
    """The answer for a target of which something was skipped, as that is never taken as safe."""
    if target.errors:
        return Answer(Exit.UNVERIFIED, f"Could not verify {target.name}: {target.errors[0]}")
    if target.external:
        return Answer(
            Exit.UNVERIFIED,
            f"Could not verify {target.name}: it links to {some(target.external)}, which was not "
            "found, and so not audited. Audit it together with that library, or with the package "
            "that holds it.",
        )
    return None


def cpus_to_evaluate(cpus: Iterable[Cpu]) -> list[Cpu]:
    """The CPUs that an analysis must be given, for `runs_on` to answer for each of `cpus`."""
    one_by_one, of_levels = [], []
    for cpu in cpus:
        if cpu.is_a_level:
            # Those below the level too, so that all questions about levels share one analysis.
            of_levels += real_cpus(LADDERS[cpu.arch][0])
        else:
            one_by_one += cpu.possibilities()
    return list(dict.fromkeys([*one_by_one, *of_levels]))


def key_of(cpu: Cpu) -> str:
    """What tells a CPU from all that an analysis might treat otherwise. Its name is no part."""
    return store.fingerprint(sorted(cpu.features), sorted(cpu.disabled), repr(cpu.identity))


def _result_on(target: Target, cpu: Cpu) -> CpuResult:
    """What was found for that very CPU, or else what follows from the target's requirement."""
    key = key_of(cpu)
    for result in target.cpus:
        if result.key == key:
            return result

    def lacked(features: Sequence[str]) -> tuple[str, ...]:
        return tuple(feature for feature in features if feature not in cpu.features)

    return CpuResult(
        cpu.name,
        in_order(cpu.arch, cpu.features),
        lacked(target.requires.features),
        lacked(target.unresolved_features),
        target.rules if lacked(target.inferred_features) else (),
    )


def _results_on_real_cpus(target: Target, level: Level) -> dict[str, CpuResult]:
    formats = {binary.format for binary in target.binaries}
    cpus = real_cpus(level, formats.pop()) if len(formats) == 1 else real_cpus(level)
    results = {cpu.name: _result_on(target, cpu) for cpu in cpus}
    # The level that it is said to need is never contradicted by a pass.
    oldest, on_the_ladder = cpus[0], LADDERS[level.arch][-1].features
    lacked = on_the_ladder.intersection(target.requires.features) - oldest.features
    required = in_order(level.arch, lacked.union(results[oldest.name].required))
    results[oldest.name] = replace(results[oldest.name], required=required)
    return results


def result_for(target: Target, cpu: Cpu) -> CpuResult:
    """The features that a CPU lacks, by how it comes to meet them.

    A level fails if any of its real CPUs does. A CPU that is not wholly known fails only if it does
    whatever the unknown parts are, and is otherwise in doubt.
    """
    if cpu.is_a_level:
        results = list(_results_on_real_cpus(target, LEVELS[cpu.name]).values())
        fails = any(result.required for result in results)
    else:
        results = [_result_on(target, possibility) for possibility in cpu.possibilities()]
        # A design is held to what all its parts have, and the weakest comes first.
        fails = all(result.required for result in (results[:1] if cpu.optional else results))
    met = {feature for result in results for feature in result.required}
    doubted = {feature for result in results for feature in result.unresolved}
    required = (met - cpu.unknown or met) if fails else set()
    return CpuResult(
        cpu.name,
        in_order(cpu.arch, cpu.features),
        in_order(cpu.arch, required),
        in_order(cpu.arch, (met | doubted) - required),
        tuple(sorted({rule for result in results for rule in result.rules})),
    )


def _names(binaries: Sequence[Binary]) -> str:
    return some([PurePosixPath(binary.path).name for binary in binaries], 3)


def _not_checked(target: Target, binary: Binary, features: set[str]) -> set[str]:
    """The features that a binary does not ask about. A check for AVX2 stands for AVX too."""
    ladder, checked = LADDERS[ladder_of(target.arch or X86)], binary.checks_for or ()
    on_the_ladder = ladder[-1].features.intersection(checked)
    below = [level.features for level in ladder if not level.features >= on_the_ladder]
    return features.difference(checked, *below)


def cause_of_doubt(target: Target, features: Sequence[str]) -> str:
    """Where code with some features is unresolved, and whether the CPU is asked about them."""
    asking: list[Binary] = []
    silent: list[Binary] = []
    unchecked: set[str] = set()
    for binary in target.binaries:
        doubted = {feature for doubt in binary.doubts for feature in doubt.features}
        if doubted := doubted.union(binary.unresolved_features).intersection(features):
            not_asked = _not_checked(target, binary, doubted)
            unchecked |= not_asked
            (silent if not_asked else asking).append(binary)
    if any(binary.checks_for is None for binary in silent) or not (asking or silent):
        where = f" in {_names(silent)}" if silent else ""
        return f"its {some(list(features))} code{where} may run unguarded"
    if silent:
        missing = some([feature for feature in features if feature in unchecked])
        cause = f"no check of the CPU was found for the {missing} code in {_names(silent)}"
        if checked := [feature for feature in features if feature not in unchecked]:
            cause += f", and the check for {some(checked)} could not be followed to all such code"
        return cause
    return (
        f"the CPU is checked for {some(list(features))}, but that check could not be followed to "
        f"all such code in {_names(asking)}"
    )


def _failure(target: Target, cpu: Cpu, result: CpuResult) -> str:
    if not cpu.is_a_level:
        return f"{target.name} will fail on {cpu.name}, which lacks {some(result.required, 8)}."
    level, needs = LEVELS[cpu.name], target.requires.level
    if needs and not level.covers(LEVELS[needs]) and set(result.required) & LEVELS[needs].features:
        culprits = [binary for binary in target.binaries if binary.requires.level == needs]
        return f"{target.name} needs {needs}, above {level}, in {_names(culprits)}."
    results = _results_on_real_cpus(target, level)
    name, lacking = next((name, its.required) for name, its in results.items() if its.required)
    return f"{target.name} will fail on {name}, which has {level} and lacks {some(lacking, 8)}."


def _doubt(target: Target, cpu: Cpu, result: CpuResult) -> str:
    where = f"a CPU with {cpu.name}" if cpu.is_a_level else cpu.name
    if unknown := [feature for feature in result.unresolved if feature in cpu.unknown]:
        return (
            f"{target.name} may fail on {where}: it may use {some(unknown)}, and it is not known "
            "whether that CPU has it. The output of `lscpu` on that machine would settle it."
        )
    cause = cause_of_doubt(target, result.unresolved)
    return f"{target.name} may fail on {where}: {cause}. {_HOW_TO_SETTLE}"


def _pass(target: Target, cpu: Cpu, result: CpuResult, strict: bool) -> Answer:
    """A pass says if it rests on rules. With `strict`, it is then no pass."""
    claim = f"runs on every CPU with {cpu.name}" if cpu.is_a_level else f"runs on {cpu.name}"
    if not result.rules:
        return Answer(Exit.PASSED, f"{target.name} {claim}.")
    basis = f"by inference ({', '.join(result.rules)})"
    if strict:
        return Answer(Exit.UNVERIFIED, f"{target.name} {claim} only {basis}, not by proof.")
    return Answer(Exit.PASSED, f"{target.name} {claim}, {basis}.")


def runs_on(target: Target, cpu: Cpu, *, strict: bool = False) -> Answer:
    """Whether `cpu` has every feature that it would come to use. It may be a level."""
    if target.arch is None:
        nothing = Answer(Exit.PASSED, f"{target.name} holds no machine code.")
        return not_looked_at(target) or nothing
    if ladder_of(target.arch) != ladder_of(cpu.arch):
        message = f"{target.name} is for {target.arch}, and {cpu.name} is {cpu.arch}."
        return Answer(Exit.FAILED, message)
    result = result_for(target, cpu)
    if result.required:
        return Answer(Exit.FAILED, _failure(target, cpu, result))
    if skipped := not_looked_at(target):
        return skipped
    if result.unresolved:
        return Answer(Exit.UNVERIFIED, _doubt(target, cpu, result))
    return _pass(target, cpu, result, strict)


def _other_ladder(target: Target, level: Level) -> Answer | None:
    if target.arch is None or ladder_of(target.arch) == level.arch:
        return None
    mismatch = f"{target.name} is for {target.arch}, and {level} is a {level.arch} level."
    return (target.errors and not_looked_at(target)) or Answer(Exit.UNVERIFIED, mismatch)


def max_level(target: Target, level: Level, *, strict: bool = False) -> Answer:
    """Whether it runs on every real CPU that has `level`, and that its platform supports."""
    return _other_ladder(target, level) or runs_on(target, level_cpu(level), strict=strict)


def within_baseline(target: Target, *, strict: bool = False) -> Answer:
    """Whether it runs on every real CPU of its own platform."""
    ladder = ladder_of(target.arch or X86)
    if ladder not in LADDERS:
        return not_looked_at(target) or Answer(Exit.UNVERIFIED, f"{target.arch} has no levels.")
    formats = {binary.format for binary in target.binaries}
    oldest = real_cpus(LADDERS[ladder][0], formats.pop() if len(formats) == 1 else "elf")[0]
    return max_level(target, oldest.level or LADDERS[ladder][0], strict=strict)


def _matches(binary: Binary, pattern: str) -> bool:
    name = PurePosixPath(binary.path).name
    return fnmatch(binary.path, pattern) or fnmatch(name, pattern) or pattern in name


def _holds(code: Binary | FunctionCounts, level: Level) -> bool:
    return level.rank == 0 or code.instructions.get(level.name, 0) > 0


def _functions_holding(binary: Binary, level: Level, pattern: str) -> dict[str, bool]:
    """For each function that a pattern matches, whether it holds code of `level`.

    The parts and clones that a compiler makes of a function, such as `sum.cold`, count as one.
    """
    holds: dict[str, bool] = {}
    for function in binary.functions:
        if function.matches(pattern):
            name = source_name(function.name)
            holds[name] = holds.get(name, False) or _holds(function, level)
    return holds


def _expect_in_functions(
    target: Target, level: Level, binaries: Sequence[Binary], patterns: Sequence[str]
) -> Answer:
    holders, lacking, unmatched = [], [], []
    for pattern in patterns:
        matching = [
            (f"{name} of {_names([binary])}", holds)
            for binary in binaries
            for name, holds in _functions_holding(binary, level, pattern).items()
        ]
        holders += [place for place, holds in matching if holds]
        lacking += [place for place, holds in matching if not holds]
        if not matching:
            unmatched.append(pattern)
    if lacking:
        places = some(list(dict.fromkeys(lacking)), 3)
        return Answer(Exit.FAILED, f"{target.name} holds no {level} code in {places}.")
    if unmatched:
        return Answer(
            Exit.UNVERIFIED,
            f"Could not verify {target.name}: no function's name matches '{unmatched[0]}'. "
            "A function that was inlined, or whose symbol was stripped, has no name.",
        )
    places = some(list(dict.fromkeys(holders)), 3)
    return Answer(Exit.PASSED, f"{target.name} holds {level} code in {places}.")


def expect(
    target: Target, level: Level, libraries: Sequence[str] = (), functions: Sequence[str] = ()
) -> Answer:
    """Whether code of `level` is there: in any binary, or in each that `libraries` matches.

    A library is a glob for a binary's path or file name, or a part of its file name. Each function
    of those binaries that `functions` matches must hold some too. The auditor that made `target`
    must have been given the same `functions`.
    """
    if mismatch := _other_ladder(target, level):
        return mismatch
    own = [binary for binary in target.binaries if not binary.is_borrowed]
    unread = not_looked_at(target) if target.errors else None
    named = []
    for pattern in libraries:
        if not (matching := [binary for binary in own if _matches(binary, pattern)]):
            message = f"{target.name} has no binary that matches '{pattern}'."
            return unread or Answer(Exit.FAILED, message)
        named += [binary for binary in matching if binary not in named]
    if lacking := [binary for binary in named if not _holds(binary, level)]:
        return Answer(Exit.FAILED, f"{target.name} holds no {level} code in {_names(lacking)}.")
    if unread:
        return unread
    if functions:
        return _expect_in_functions(target, level, named or own, functions)
    if holders := named or [binary for binary in own if _holds(binary, level)]:
        return Answer(Exit.PASSED, f"{target.name} holds {level} code in {_names(holders)}.")
    return Answer(Exit.FAILED, f"{target.name} holds no {level} code.")


@dataclass(frozen=True)
class _Question:
    text: str
    ladder: str
    answer: Callable[[Target], Answer]


def _check(target: Target, question: str, answer: Answer) -> AuditCheck:
    verdict = verdict_of(answer.exit_code)
    return AuditCheck(target.name, target.arch, question, verdict, answer.message)


def _is_meant_for(question: _Question, target: Target) -> bool:
    """Whether a question about one architecture is meant for this part of a file."""
    tagged = platform_of_wheel(target.name).ladder
    holds = ladder_of(target.arch) if target.arch else None
    return {tagged, holds} <= {None, question.ladder}


def _misfit(targets: Sequence[Target], question: _Question) -> AuditCheck:
    """The answer for a file that a question is not meant for, which must not pass by default."""
    others = [each for each in targets if each.arch and ladder_of(each.arch) != question.ladder]
    target = (others or targets)[0]
    answer = question.answer(target)
    if answer.exit_code == Exit.PASSED and target.arch:
        answer = Answer(Exit.UNVERIFIED, f"{target.name} is tagged for another architecture.")
    return _check(target, question.text, answer)


@dataclass(frozen=True)
class Questions:
    """Everything that one audit is asked."""

    max_levels: Sequence[Level] = ()
    expected: Sequence[Level] = ()
    libraries: Sequence[str] = ()
    cpus: Sequence[Cpu] = ()
    strict: bool = False
    baseline: bool = False
    """Whether each target is to run on every CPU of its platform."""
    functions: Sequence[str] = ()

    def all_cpus(self) -> list[Cpu]:
        """The CPUs and levels that the questions are about."""
        lowest = [ladder[0] for ladder in LADDERS.values()] if self.baseline else []
        return [*self.cpus, *map(level_cpu, [*self.max_levels, *lowest])]

    def _groups(self) -> Iterator[list[_Question]]:
        """The questions, in groups of which each file must get at least one."""
        yield [
            _Question(
                f"max-level {level}",
                level.arch,
                partial(max_level, level=level, strict=self.strict),
            )
            for level in self.max_levels
        ]
        yield [
            _Question(
                f"expect {level}",
                level.arch,
                partial(expect, level=level, libraries=self.libraries, functions=self.functions),
            )
            for level in self.expected
        ]
        for cpu in self.cpus:
            answer = partial(runs_on, cpu=cpu, strict=self.strict)
            yield [_Question(f"cpu {cpu.name}", ladder_of(cpu.arch), answer)]

    def checks(self, targets: Sequence[Target]) -> list[AuditCheck]:
        """The answers for one file. A question goes to the code for its own architecture."""
        checks = []
        if self.baseline:
            for target in targets:
                answer = within_baseline(target, strict=self.strict)
                checks.append(_check(target, f"max-level {BASELINE}", answer))
        for group in filter(None, self._groups()):
            answered = [
                _check(target, question.text, question.answer(target))
                for question in group
                for target in targets
                if _is_meant_for(question, target)
            ]
            checks += answered or [_misfit(targets, group[0])]
        return checks
