"""What changed between the audits of two wheels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from simdwheel.errors import Exit, worst
from simdwheel.levels import LEVELS
from simdwheel.text import some
from simdwheel.verify.audit.results import (
    Binary,
    Evidence,
    Requirement,
    Target,
    Verdict,
    exit_code_of,
)

# auditwheel's and delvewheel's hashes, Python's tags, and version numbers.
_INCIDENTAL = re.compile(r"-[0-9a-f]{8,}|\.(cpython-|cp\d|abi3|pypy)[\w-]*|[.-]\d+(?![a-z\d])")


@dataclass(frozen=True)
class BinaryChange:
    """A binary whose needs differ. A side is None where the binary is absent."""

    path: str
    old: Requirement | None
    new: Requirement | None
    evidence: Evidence | None = None
    """An instruction that only the new one requires."""


@dataclass(frozen=True)
class TargetChange:
    """Two wheels, for one architecture."""

    old: Target | None
    new: Target | None
    verdict: Verdict
    message: str
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    """With `added`, the required features that differ."""
    binaries: tuple[BinaryChange, ...] = ()


@dataclass(frozen=True)
class DiffReport:
    """The result of `simdwheel diff`."""

    changes: tuple[TargetChange, ...]
    schema: int = 1

    @property
    def exit_code(self) -> Exit:
        """The exit status that stands for all the changes."""
        return worst(exit_code_of(change.verdict) for change in self.changes)


def _rank(level: str | None) -> int:
    return LEVELS[level].rank if level else 0


def _judge(old: Target, new: Target) -> tuple[Verdict, str]:
    was, now = old.requires.level, new.requires.level
    if _rank(now) > _rank(was) and not old.errors:
        return "failed", f"The level rose from {was or 'no machine code'} to {now}."
    if unread := next((it for it in (old, new) if it.errors), None):
        return "unverified", f"Could not verify {unread.name}: {unread.errors[0]}"
    if doubts := [
        it for it in new.unresolved if _rank(it) > _rank(was) and it not in old.unresolved
    ]:
        return "unverified", f"The level may have risen: new {some(doubts)} code is unresolved."
    if _rank(now) < _rank(was):
        return "passed", f"The level fell from {was} to {now or 'no machine code'}."
    return (
        "passed",
        f"The level is {'still ' * (was == now)}{now}." if now else "It has no machine code.",
    )


def _by_name(binaries: Sequence[Binary]) -> dict[str, Binary]:
    names = [_INCIDENTAL.sub("", binary.path) for binary in binaries]
    return {
        name if names.count(name) == 1 else binary.path: binary
        for name, binary in zip(names, binaries, strict=True)
    }


def _binary_changes(old: Target, new: Target) -> tuple[BinaryChange, ...]:
    before, after = _by_name(old.binaries), _by_name(new.binaries)
    changes = []
    for name, binary in (before | after).items():
        was, now = (it[name].requires if name in it else None for it in (before, after))
        if was != now:
            had = set(was.features if was else ())
            fresh = (
                it for it in binary.evidence if it.status == "required" and set(it.features) - had
            )
            changes.append(BinaryChange(binary.path, was, now, next(fresh, None) if now else None))
    return tuple(sorted(changes, key=lambda it: -_rank(it.new.level if it.new else None)))


def compare_targets(old: Target, new: Target) -> TargetChange:
    """Compare two targets of one architecture."""
    was, now = old.requires.features, new.requires.features
    added, removed = (tuple(it for it in a if it not in b) for a, b in ((now, was), (was, now)))
    return TargetChange(old, new, *_judge(old, new), added, removed, _binary_changes(old, new))


def diff(old: Sequence[Target], new: Sequence[Target]) -> DiffReport:
    """Compare the targets of two wheels, architecture by architecture."""
    changes = []
    for target in new:
        twins = [it for it in old if None in (it.arch, target.arch) or it.arch == target.arch]
        changes += [compare_targets(twin, target) for twin in twins]
        if not twins:
            message = f"Only the new wheel has {target.arch} code, so there is nothing to compare."
            changes.append(TargetChange(None, target, "unverified", message))
    for target in old:
        if not any(change.old is target for change in changes):
            changes.append(TargetChange(target, None, "failed", f"Its {target.arch} code is gone."))
    if not any(change.old and change.new for change in changes):
        message = f"They are for different architectures: {old[0].arch} and {new[0].arch}."
        return DiffReport((TargetChange(old[0], new[0], "unverified", message),))
    return DiffReport(tuple(changes))
