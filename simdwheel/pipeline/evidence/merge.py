"""Gathers all that some folders hold about each wheel, however many machines made it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from simdwheel import store
from simdwheel.builders.ledger.results import Ledger
from simdwheel.errors import UnverifiableError, UsageError
from simdwheel.pipeline.evidence.folder import (
    AUDIT,
    BASE_PROFILE,
    BENCH,
    EMULATION,
    LEDGER,
    MANIFEST,
    PROFILE,
    Folder,
    Kind,
    Manifest,
)
from simdwheel.verify.audit.results import AuditReport, Target
from simdwheel.verify.bench.results import BenchReport
from simdwheel.verify.emulate.results import Emulation
from simdwheel.verify.profile.results import Profile

T = TypeVar("T")


@dataclass(frozen=True)
class WheelEvidence:
    """One wheel with its evidence. Each piece here is sound and names this wheel's hash."""

    manifest: Manifest
    wheel: Path | None
    problems: tuple[str, ...] = ()
    """Evidence that is lost, damaged, or about another wheel."""
    ledger: Ledger | None = None
    audit: AuditReport | None = None
    emulations: tuple[Emulation, ...] = ()
    benches: tuple[BenchReport, ...] = ()
    profiles: tuple[tuple[Profile, Profile], ...] = ()
    """The baseline's and this wheel's, from one machine."""

    @property
    def target(self) -> Target | None:
        """The audit's verdict on the wheel."""
        return self.audit.targets[0] if self.audit else None


@dataclass(frozen=True)
class Orphan:
    """A wheel or folder with no usable manifest."""

    folder: Path
    problem: str


@dataclass(frozen=True)
class EvidenceSet:
    """Everything found."""

    wheels: tuple[WheelEvidence, ...]
    orphans: tuple[Orphan, ...] = ()


def _subjects(record: object) -> list[str | None]:
    """The wheels that a piece of evidence is about."""
    match record:
        case AuditReport():
            return [target.sha256 for target in record.targets]
        case BenchReport():
            return [comparison.candidate_sha256 for comparison in record.comparisons]
        case Ledger() | Emulation() | Profile():
            return [record.sha256]
    raise TypeError(record)


def _assemble(copies: Sequence[tuple[Folder, Manifest]]) -> WheelEvidence:
    manifest, problems = copies[0][1], []
    if manifest.error:
        return WheelEvidence(manifest, None)

    def read(folder: Folder, kind: Kind[T]) -> T | None:
        try:
            record = folder.load(kind)
        except UnverifiableError as error:
            problems.append(f"{error}.")
            return None
        is_own = kind is not BASE_PROFILE
        if record is not None and is_own and set(_subjects(record)) != {manifest.sha256}:
            problems.append(f"{folder.path / kind.file} is about another wheel.")
            return None
        return record

    def every(kind: Kind[T]) -> list[T]:
        records: list[T] = []
        for folder, _ in copies:
            if (record := read(folder, kind)) is not None and record not in records:
                records.append(record)
        return records

    found = [path for folder, _ in copies for path in sorted(folder.path.glob("*.whl"))]
    right = [p for p in found if p.name == manifest.wheel and store.sha256(p) == manifest.sha256]
    problems += [f"{p} is not the wheel that the evidence is for." for p in found if p not in right]
    if not found:
        problems.append(f"{copies[0][0].path / manifest.wheel} is missing.")

    ledgers, audits = every(LEDGER), every(AUDIT)
    if len(ledgers) > 1 and len({ledger.units for ledger in ledgers}) > 1:
        problems.append("Its folders hold different ledgers.")
    if any((each.level, each.variant) != (manifest.level, manifest.variant) for each in ledgers):
        problems.append("Its ledger is for another variant than its manifest.")
    pairs = [(read(f, BASE_PROFILE), read(f, PROFILE)) for f, _ in copies]
    emulations, benches = every(EMULATION), every(BENCH)
    return WheelEvidence(
        manifest=manifest,
        wheel=right[0] if right else None,
        problems=tuple(problems),
        ledger=ledgers[0] if ledgers else None,
        audit=audits[0] if audits else None,
        emulations=tuple(emulations),
        benches=tuple(benches),
        profiles=tuple((old, new) for old, new in pairs if old and new),
    )


def _folders(root: Path) -> Iterator[Path]:
    if not root.is_dir():
        raise UsageError(f"{root} is not a folder.")
    marks = (MANIFEST, LEDGER.file, "*.whl")
    yield from sorted({path.parent for mark in marks for path in root.rglob(mark)})


def collect(roots: Sequence[Path]) -> EvidenceSet:
    """Find the evidence under each root, and merge what is about the same wheel."""
    copies: dict[tuple[str, str, str], list[tuple[Folder, Manifest]]] = defaultdict(list)
    unlisted: dict[Path, str] = {}
    for path in {f.resolve(): f for root in roots for f in _folders(root)}.values():
        try:
            manifest = Folder(path).manifest()
        except UnverifiableError as error:
            has_any = (path / MANIFEST).exists()
            unlisted[path] = f"{error}." if has_any else f"{path} has no evidence ({MANIFEST})."
        else:
            key = (manifest.project, manifest.variant, manifest.sha256)
            copies[key].append((Folder(path), manifest))

    def is_copy(path: Path) -> bool:
        """Whether it holds only wheels that are judged elsewhere, as an index does."""
        wheels, known = list(path.glob("*.whl")), {sha256 for *_, sha256 in copies}
        no_evidence = not any(path.glob("*.json"))
        return no_evidence and all(store.sha256(wheel) in known for wheel in wheels)

    return EvidenceSet(
        tuple(map(_assemble, copies.values())),
        tuple(Orphan(path, problem) for path, problem in unlisted.items() if not is_copy(path)),
    )
