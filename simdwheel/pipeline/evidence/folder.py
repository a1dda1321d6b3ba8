"""The folder that holds one built wheel, and the evidence about it.

manifest.json lists each piece with its digest, and is written last. So a run that dies leaves
either the old state or something that reads as missing, and never a wrong pass.
"""

import hashlib
import logging
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Generic, TypeVar

from simdwheel import store
from simdwheel.builders.ledger.results import Ledger
from simdwheel.builders.tree import OUTPUT_MARK
from simdwheel.errors import UnverifiableError
from simdwheel.levels import LEVELS
from simdwheel.pipeline.evidence.policy import ProjectPolicy
from simdwheel.verify.audit.results import AuditReport
from simdwheel.verify.bench.results import BenchReport
from simdwheel.verify.emulate.results import Emulation
from simdwheel.verify.profile.results import Profile

T = TypeVar("T")
_log = logging.getLogger(__name__)

MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Kind(Generic[T]):
    """One sort of evidence."""

    name: str
    record: type[T]

    @property
    def file(self) -> str:
        """Its name in the folder."""
        return f"{self.name}.json"


LEDGER = Kind("ledger", Ledger)
AUDIT = Kind("audit", AuditReport)
EMULATION = Kind("emulation", Emulation)
BENCH = Kind("bench", BenchReport)
PROFILE = Kind("profile", Profile)
BASE_PROFILE = Kind("baseline-profile", Profile)
KINDS = (LEDGER, AUDIT, EMULATION, BENCH, PROFILE, BASE_PROFILE)


@dataclass(frozen=True)
class Entry:
    """A saved piece of evidence."""

    sha256: str
    inputs: str = ""
    """A key for what it was made from, which tells whether it must be made again."""


@dataclass(frozen=True)
class Manifest:
    """Says which wheel a folder is about, and what is known of it."""

    project: str
    variant: str
    level: str
    wheel: str
    sha256: str
    terms: ProjectPolicy
    builder_runs_it: bool = True
    """Whether the CPU that built it has its level."""
    error: str | None = None
    """Why the latest build failed. Anything else in the folder is then out of date."""
    lacks_tools: bool = False
    """Whether that error is the machine's, and says nothing about the project."""
    evidence: dict[str, Entry] = field(default_factory=dict)
    schema: int = 1
    would_miss: bool = False
    """Whether that error is a forecast that the flags would miss some units."""


def mark_output(folder: Path) -> None:
    """Make a folder for results, which a build of the project around it will leave out."""
    folder.mkdir(parents=True, exist_ok=True)
    if not any((folder / name).exists() for name in ("pyproject.toml", "setup.py")):
        (folder / OUTPUT_MARK).touch()


@dataclass(frozen=True)
class Folder:
    """`DIR/<project>/<variant>/`."""

    path: Path

    def manifest(self) -> Manifest:
        """Its manifest, or an error that says what is wrong with it."""
        manifest = store.load(self.path / MANIFEST, Manifest)
        names = (manifest.project, manifest.variant, manifest.wheel or "none")
        if manifest.level not in LEVELS or any(Path(n).name != n or n == ".." for n in names):
            raise UnverifiableError(f"{self.path / MANIFEST} is damaged: it has an invalid name")
        return manifest

    def begin(self, manifest: Manifest) -> None:
        """Start on a new wheel, dropping the one before and all that was known of it."""
        mark_output(self.path)
        stale = [MANIFEST, *(kind.file for kind in KINDS)]
        for path in [*(self.path / name for name in stale), *self.path.glob(".*.partial")]:
            path.unlink(missing_ok=True)
        for wheel in self.path.glob("*.whl"):
            if wheel.name != manifest.wheel:
                wheel.unlink()
        shutil.rmtree(self.samples, ignore_errors=True)
        self.write(manifest)

    def write(self, manifest: Manifest) -> None:
        """Replace the manifest."""
        store.save(self.path / MANIFEST, manifest)

    @property
    def samples(self) -> Path:
        """Where a benchmark keeps its raw samples and logs."""
        return self.path / "samples"

    def save(self, kind: Kind[T], record: T, inputs: str = "") -> None:
        """Add or replace a piece of evidence. The caller holds `store.locked(self.path)`."""
        store.save(self.path / kind.file, record)
        manifest, entry = self.manifest(), Entry(store.sha256(self.path / kind.file), inputs)
        self.write(replace(manifest, evidence={**manifest.evidence, kind.name: entry}))

    def drop(self, kind: Kind[T]) -> None:
        """Forget a piece of evidence that is about to be made again."""
        manifest = self.manifest()
        rest = {name: entry for name, entry in manifest.evidence.items() if name != kind.name}
        self.write(replace(manifest, evidence=rest))

    def load(self, kind: Kind[T]) -> T | None:
        """A piece of evidence, or None if it was never made. One lost or changed is an error."""
        entry, file = self.manifest().evidence.get(kind.name), self.path / kind.file
        if entry is None:
            return None
        if not file.is_file():
            raise UnverifiableError(f"{file} is missing")
        record = store.load(file, kind.record)
        # A checkout on Windows may have changed the line ends, and nothing else.
        if hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest() != entry.sha256:
            raise UnverifiableError(f"{file} is not the file that was saved for this wheel")
        return record

    def current(self, kind: Kind[T], inputs: str) -> T | None:
        """A piece of evidence, if it is sound and was made from the same inputs."""
        try:
            entry = self.manifest().evidence.get(kind.name)
            if entry and entry.inputs == inputs:
                return self.load(kind)
            reason = "its inputs changed" if entry else "none was saved"
        except UnverifiableError as error:
            reason = str(error)
        _log.debug("%s is made again: %s", self.path / kind.file, reason)
        return None
