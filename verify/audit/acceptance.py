"""Findings that someone has reviewed: unresolved code that is known to be safe, and why."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, TypeVar

from simdwheel.levels import level_needed
from simdwheel.verify.audit.results import Binary, Doubt, Target, ladder_of

if TYPE_CHECKING:
    from simdwheel.verify.audit.accepted_file import Acceptance

# What a rebuild changes in a file's name: auditwheel's hash, the ABI tag and the version.
_CHANGING = re.compile(r"(-[0-9a-f]{8,})*(\..*)?$")


def _matches(pattern: str, name: str) -> bool:
    """Unlike in a glob, `[` and `?` stand for themselves, as C++ names hold them."""
    return re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), name) is not None


def _covering(entries: Sequence["Acceptance"], binary: Binary, doubt: Doubt) -> "Acceptance | None":
    names = binary.path, PurePosixPath(binary.path).name
    for entry in entries:
        named = any(_matches(entry.binary, it) for it in names) and any(
            _matches(it, doubt.function) for it in entry.functions
        )
        if named and set(doubt.features) <= {it.lower() for it in entry.features}:
            return entry
    return None


def suggested(binary: Binary) -> dict[str, object]:
    """An entry that would accept a binary's doubts, once it is given a reason."""
    path = PurePosixPath(binary.path)
    return {
        "binary": str(path.with_name(_CHANGING.sub("*", path.name, count=1))),
        "functions": sorted({it.function for it in binary.doubts}),
        "features": list(dict.fromkeys(name for it in binary.doubts for name in it.features)),
        "reason": "",
    }


_Whole = TypeVar("_Whole", Binary, Target)


def _narrowed(whole: _Whole, doubts: Sequence[Doubt], arch: str) -> _Whole:
    """With only the unresolved features that some doubts name."""
    named = {name for doubt in doubts for name in doubt.features}
    features = tuple(it for it in whole.unresolved_features if it in named)
    levels = {level_needed(ladder_of(arch), [it]).name for it in features}
    unresolved = tuple(it for it in whole.unresolved if it in levels)
    return replace(whole, unresolved_features=features, unresolved=unresolved)


def apply(target: Target, entries: Sequence["Acceptance"]) -> Target:
    """The target without the doubts that are accepted. What is required is not a doubt."""
    found = [
        [(it, _covering(entries, binary, it)) for it in binary.doubts] for binary in target.binaries
    ]
    reasons = [entry.reason for doubts in found for _, entry in doubts if entry]
    if not reasons or not target.arch:
        return target
    left = [tuple(doubt for doubt, entry in doubts if not entry) for doubts in found]
    binaries = tuple(
        replace(_narrowed(it, rest, target.arch), doubts=rest)
        for it, rest in zip(target.binaries, left, strict=True)
    )
    remaining = [doubt for doubts in left for doubt in doubts]
    named = {name for doubt in remaining for name in doubt.features}
    cpus = tuple(
        replace(it, unresolved=tuple(name for name in it.unresolved if name in named))
        for it in target.cpus
    )
    target = _narrowed(target, remaining, target.arch)
    return replace(target, binaries=binaries, cpus=cpus, accepted=tuple(dict.fromkeys(reasons)))
