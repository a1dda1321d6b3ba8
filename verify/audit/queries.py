"""The questions that a pipeline asks of an audit. Doubt is never answered with a pass."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from pathlib import PurePosixPath

from simdwheel.cpus import Cpu, parse_cpu
from simdwheel.errors import Exit
from simdwheel.levels import ARM, LADDERS, LEVELS, X86, Level, first_level_with, known_features
from simdwheel.text import some
from simdwheel.verify.audit.results import (
    AuditCheck,
    Binary,
    CpuResult,
    Target,
    ladder_of,
    verdict_of,
)

BASELINE = "baseline"
# clang's default targets, for macOS 10.12 and later.
_OLDEST_MACS = {X86: "penryn", ARM: "m1"}
_PLATFORMS = {X86: r"(x86_64|amd64|i686|win32)\.whl$", ARM: r"(aarch64|arm64)\.whl$"}


@dataclass(frozen=True)
class Answer:
    """An exit status, and one sentence that explains it."""

    exit_code: Exit
    message: str


def _unread(target: Target) -> Answer | None:
    if target.errors:
        return Answer(Exit.UNVERIFIED, f"Could not verify {target.name}: {target.errors[0]}")
    return None


def _names(binaries: Sequence[Binary]) -> str:
    return some([PurePosixPath(binary.path).name for binary in binaries], 3)


def _above(level: Level, features: Sequence[str]) -> list[str]:
    return [name for name in features if not level.covers(first_level_with(level.arch, name))]


def _other_ladder(target: Target, level: Level) -> Answer | None:
    if target.arch is None or ladder_of(target.arch) == level.arch:
        return None
    return _unread(target) or Answer(
        Exit.UNVERIFIED, f"{target.name} is for {target.arch}, and {level} is a {level.arch} level."
    )


def _inferred(claim: str, rules: Sequence[str], strict: bool) -> Answer:
    """A pass, which says if it rests on rules. With `strict`, it is then no pass."""
    if not rules:
        return Answer(Exit.PASSED, f"{claim}.")
    if strict:
        return Answer(
            Exit.UNVERIFIED, f"{claim} only by inference ({', '.join(rules)}), not by proof."
        )
    return Answer(Exit.PASSED, f"{claim}, by inference ({', '.join(rules)}).")


def max_level(target: Target, level: Level, *, strict: bool = False) -> Answer:
    """Whether the target needs no more than `level`. With `strict`, that must be proved."""
    if mismatch := _other_ladder(target, level):
        return mismatch
    needs = target.requires
    if needs.level and not level.covers(LEVELS[needs.level]):
        culprits = _names([b for b in target.binaries if b.requires.level == needs.level])
        message = f"{target.name} needs {needs.level}, above {level}, in {culprits}."
        return Answer(Exit.FAILED, message)
    if extras := _above(level, needs.features):
        return Answer(Exit.FAILED, f"{target.name} needs {some(extras)}, which {level} lacks.")
    if unread := _unread(target):
        return unread
    doubts = [name for name in target.unresolved if not level.covers(LEVELS[name])]
    if doubts := doubts or _above(level, target.unresolved_features):
        where = _names([b for b in target.binaries if b.unresolved or b.unresolved_features])
        message = f"{target.name} holds {some(doubts)} code that may run unguarded, in {where}."
        return Answer(Exit.UNVERIFIED, message)
    if needs.level is None:
        return Answer(Exit.PASSED, f"{target.name} holds no machine code.")
    extras = [name for name in needs.features if name not in LADDERS[level.arch][-1].features]
    besides = f", and {some(extras)} besides" if extras else ""
    rules = target.rules if _above(level, target.inferred_features) else ()
    return _inferred(f"{target.name} needs no more than {level}{besides}", rules, strict)


def platform_cpus() -> list[Cpu]:
    """The oldest CPUs of macOS, which are newer than the oldest of their architectures."""
    return [parse_cpu(name) for name in _OLDEST_MACS.values()]


def within_baseline(target: Target, *, strict: bool = False) -> Answer:
    """Whether it runs on every CPU of its own platform."""
    ladder = ladder_of(target.arch or X86)
    if ladder not in LADDERS:
        return _unread(target) or Answer(Exit.UNVERIFIED, f"{target.arch} has no levels.")
    if target.binaries and all(it.format == "macho" for it in target.binaries):
        return runs_on(target, parse_cpu(_OLDEST_MACS[ladder]), strict=strict)
    return max_level(target, LADDERS[ladder][0], strict=strict)


def _matches(binary: Binary, pattern: str) -> bool:
    name = PurePosixPath(binary.path).name
    return fnmatch(binary.path, pattern) or fnmatch(name, pattern) or pattern in name


def _holds(binary: Binary, level: Level) -> bool:
    return level.rank == 0 or binary.instructions.get(level.name, 0) > 0


def expect(target: Target, level: Level, libraries: Sequence[str] = ()) -> Answer:
    """Whether code of `level` is there: in any binary, or in each that `libraries` matches.

    A library is a glob for a binary's path or file name, or a part of its file name.
    """
    if mismatch := _other_ladder(target, level):
        return mismatch
    for pattern in libraries:
        if not any(_matches(binary, pattern) for binary in target.binaries):
            message = f"{target.name} has no binary that matches '{pattern}'."
            return _unread(target) or Answer(Exit.FAILED, message)
    named = [b for b in target.binaries if any(_matches(b, pattern) for pattern in libraries)]
    if lacking := [binary for binary in named if not _holds(binary, level)]:
        return Answer(Exit.FAILED, f"{target.name} holds no {level} code in {_names(lacking)}.")
    if unread := _unread(target):
        return unread
    if holders := named or [binary for binary in target.binaries if _holds(binary, level)]:
        return Answer(Exit.PASSED, f"{target.name} holds {level} code in {_names(holders)}.")
    return Answer(Exit.FAILED, f"{target.name} holds no {level} code.")


def result_for(target: Target, cpu: Cpu) -> CpuResult:
    """What was found for a CPU with the same features, or else what holds for the whole ladder."""
    features = tuple(it for it in known_features(cpu.arch) if it in cpu.features)
    alike = [it for it in target.cpus if it.features == features]
    lacked = (target.requires.features, target.unresolved_features, target.inferred_features)
    required, unresolved, inferred = (
        tuple(it for it in names if it not in features) for names in lacked
    )
    return (
        alike[-1]
        if alike
        else CpuResult(cpu.name, features, required, unresolved, target.rules * bool(inferred))
    )


def runs_on(target: Target, cpu: Cpu, *, strict: bool = False) -> Answer:
    """Whether `cpu` has every feature that it would come to use, on the ladder or not."""
    if target.arch is None:
        return _unread(target) or Answer(Exit.PASSED, f"{target.name} holds no machine code.")
    if ladder_of(target.arch) != ladder_of(cpu.arch):
        message = f"{target.name} is for {target.arch}, and {cpu.name} is {cpu.arch}."
        return Answer(Exit.FAILED, message)
    result = result_for(target, cpu)
    if missing := result.required:
        message = f"{target.name} will fail on {cpu.name}, which lacks {some(missing, 8)}."
        return Answer(Exit.FAILED, message)
    if unread := _unread(target):
        return unread
    if doubts := result.unresolved:
        cause = f"no guard was found for its {some(doubts)} code"
        return Answer(Exit.UNVERIFIED, f"{target.name} may fail on {cpu.name}: {cause}.")
    return _inferred(f"{target.name} runs on {cpu.name}", result.rules, strict)


@dataclass(frozen=True)
class _Question:
    text: str
    ladder: str
    answer: Callable[[Target], Answer]


def _on_ladder(target: Target, ladder: str) -> bool:
    """Whether a question about one architecture is meant for this part of a file."""
    tagged = [arch for arch, pattern in _PLATFORMS.items() if re.search(pattern, target.name)]
    return tagged in ([], [ladder]) and (target.arch is None or ladder_of(target.arch) == ladder)


def _ask(targets: Sequence[Target], questions: Sequence[_Question]) -> Iterator[AuditCheck]:
    for question in questions:
        for target in targets:
            if _on_ladder(target, question.ladder):
                answer = question.answer(target)
                verdict = verdict_of(answer.exit_code)
                yield AuditCheck(target.name, target.arch, question.text, verdict, answer.message)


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

    def checks(self, targets: Sequence[Target]) -> list[AuditCheck]:
        """The answers for one file. A question goes to the code for its own architecture."""
        groups = [
            [
                _Question(
                    f"max-level {it}", it.arch, partial(max_level, level=it, strict=self.strict)
                )
                for it in self.max_levels
            ],
            [
                _Question(
                    f"expect {it}", it.arch, partial(expect, level=it, libraries=self.libraries)
                )
                for it in self.expected
            ],
            *(
                [
                    _Question(
                        f"cpu {it.name}",
                        ladder_of(it.arch),
                        partial(runs_on, cpu=it, strict=self.strict),
                    )
                ]
                for it in self.cpus
            ),
        ]
        checks = []
        for target in targets if self.baseline else ():
            answer = within_baseline(target, strict=self.strict)
            found = f"max-level {BASELINE}", verdict_of(answer.exit_code), answer.message
            checks.append(AuditCheck(target.name, target.arch, *found))
        for group in filter(None, groups):
            # A file that no question of a kind is meant for must not pass by default.
            checks += list(_ask(targets, group)) or [_misfit(targets, group[0])]
        return checks


def _misfit(targets: Sequence[Target], question: _Question) -> AuditCheck:
    others = [it for it in targets if it.arch and ladder_of(it.arch) != question.ladder]
    target = (others or targets)[0]
    answer = question.answer(target)
    if answer.exit_code == Exit.PASSED and target.arch:
        answer = Answer(Exit.UNVERIFIED, f"{target.name} is tagged for another architecture.")
    verdict = verdict_of(answer.exit_code)
    return AuditCheck(target.name, target.arch, question.text, verdict, answer.message)
