"""Warns where two sides differ in more than what was meant to be compared."""

import mmap
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from simdwheel.text import some
from simdwheel.verify.bench.design import Arm
from simdwheel.verify.bench.runner import Record
from simdwheel.verify.bench.trial import Ready
from simdwheel.verify.sampling.mix import library_name

_INSTALLERS = frozenset({"pip", "setuptools", "wheel"})
_COMPILER = re.compile(rb"(GCC): \([^)\0]*\) (\d[\d.]*)|(clang|rustc) version (\d[\d.]*)")
_COMMENT_BYTES = 1000


@dataclass(frozen=True)
class Setup:
    """What an arm's speed depends on, apart from its axes."""

    arm: Arm
    project: str | None
    packages: Mapping[str, str]
    facts: Mapping[str, str]
    busy_threads: int


def _compilers(binary: str) -> set[str]:
    """From the notes that compilers leave. They lie together, after the code and the data."""
    with (
        suppress(OSError, ValueError),
        Path(binary).open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        if (at := data.rfind(b"GCC: (")) >= 0:
            notes = data[max(0, at - _COMMENT_BYTES) : at + _COMMENT_BYTES]
            return {b" ".join(filter(None, found)).decode() for found in _COMPILER.findall(notes)}
    return set()


def setup_of(arm: Arm, ready: Ready, record: Record) -> Setup:
    """Gather the facts of an arm from its first run."""
    members = ready.installed.members
    loaded = [path for path in record.binaries if library_name(path) in members]
    compilers = ", ".join(sorted({name for path in loaded for name in _compilers(path)}))
    facts = {"Python": record.python, "compiler notes": compilers, **arm.side.facts}
    return Setup(arm, ready.installed.project, ready.packages, facts, record.busy_threads)


def _release(version: str) -> str:
    """Without the local part, which is how variants of one release are told apart."""
    return version.partition("+")[0]


def warnings(base: Setup, candidate: Setup) -> list[str]:
    """One sentence for each unintended difference."""
    changed = {
        name: f"{name} {version} against {base.packages[name]}"
        for name, version in candidate.packages.items()
        if name not in _INSTALLERS
        and _release(base.packages.get(name, version)) != _release(version)
    }
    found = []
    if base.project and candidate.project and base.project != candidate.project:
        found.append(f"The sides are different projects: {candidate.project} and {base.project}.")
    if candidate.project in changed:
        found.append(f"The sides differ in version: {changed.pop(candidate.project)}.")
    if changed:
        found.append(f"Other packages differ too: {some(sorted(changed.values()))}.")
    found += [
        f"The sides differ in {name}: {value} against {base.facts[name]}."
        for name, value in candidate.facts.items()
        if value and base.facts.get(name) and base.facts[name] != value
    ]
    old, new = base.arm.conditions.described(), candidate.arm.conditions.described()
    if len(axes := [axis for axis in old if old[axis] != new[axis]]) > 1:
        found.append(f"The sides differ in more than one axis: {', '.join(axes)}.")
    counts = (candidate.busy_threads, base.busy_threads)
    if "threads" not in axes and all(counts) and counts[0] != counts[1]:
        found.append("The sides differ in threads: {} did work, against {}.".format(*counts))
    return found
