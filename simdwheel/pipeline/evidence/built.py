"""Finds a wheel that was built earlier, and presents it to the benchmark."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from simdwheel import store
from simdwheel.builders.ledger.results import Ledger, Unit
from simdwheel.errors import UnverifiableError, UsageError
from simdwheel.matrix.model import Matrix
from simdwheel.pipeline.evidence.folder import LEDGER, MANIFEST, Folder, Manifest
from simdwheel.verify.bench.sides import Side
from simdwheel.verify.profile.causes import BuildFacts, SubProject


@dataclass(frozen=True)
class BuiltWheel:
    """A wheel in its evidence folder."""

    folder: Folder
    manifest: Manifest
    ledger: Ledger
    python: str | None = None

    @property
    def wheel(self) -> Path:
        """The wheel's file."""
        return (self.folder.path / self.manifest.wheel).absolute()

    @property
    def side(self) -> Side:
        """The wheel as one side of a comparison."""
        compilers = sorted({unit.compiler for unit in self.ledger.units})
        return Side(
            self.manifest.variant,
            wheel=self.wheel,
            level=self.manifest.level,
            python=self.python,
            facts={"compiler": ", ".join(compilers)},
        )

    @property
    def facts(self) -> BuildFacts:
        """What the ledger knows that may explain a missing speedup."""
        groups: dict[str, list[Unit]] = defaultdict(list)
        for unit in self.ledger.units:
            groups[unit.subproject].append(unit)
        parts = [
            SubProject(
                name=name,
                binaries=tuple(sorted({binary for unit in units for binary in unit.binaries})),
                missed=tuple(unit.source for unit in units if unit.status == "missed"),
                unoptimised=tuple(unit.source for unit in units if not unit.optimised),
            )
            for name, units in groups.items()
        ]
        return BuildFacts(self.ledger.level, tuple(parts))


def find_built(matrix: Matrix, project: str | None, variant: str, out: Path) -> BuiltWheel:
    """The wheel that `simdwheel build` left under `out`. Its project need not be in the matrix."""
    is_unlisted = project and project.lower() not in matrix.projects and (out / project).is_dir()
    name = project if project and is_unlisted else matrix.project(project)[0]
    variant, settings = matrix.variant(variant)
    folder = Folder(out / name / variant)
    command = f"`simdwheel build {variant} --project {name}`"
    if not (folder.path / MANIFEST).exists():
        raise UsageError(f"{name} ({variant}) is not built in {out}. Run {command} first.")
    manifest = folder.manifest()
    wheel, ledger = folder.path / manifest.wheel, folder.load(LEDGER)
    if manifest.error or ledger is None:
        raise UnverifiableError(
            f"The last build of {name} ({variant}) did not finish. Run {command}."
        )
    if not wheel.is_file() or store.sha256(wheel) != manifest.sha256:
        raise UnverifiableError(f"{wheel} is not the wheel that was built. Run {command}.")
    return BuiltWheel(folder, manifest, ledger, settings.python)
