"""What is to be built, where, and by which commands. Nothing here runs anything."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from simdwheel import store
from simdwheel.builders.cpu_flags import variant_flags
from simdwheel.builders.flags import NO_CONTRACTION
from simdwheel.cpus import Cpu, host_arch, host_cpu, level_cpu
from simdwheel.levels import Level
from simdwheel.matrix.model import Project, Variant, label_of

Inject = Literal["shim", "env"]


@dataclass(frozen=True)
class Job:
    """One project at one variant."""

    name: str
    project: Project
    variant_name: str
    variant: Variant
    inject: Inject = "shim"
    """`shim` adds the flags to every compiler call. `env` sets CFLAGS and only observes."""
    python: str | None = None
    """Its place on the matrix's axis of Python versions, if there is one."""
    contract: bool = True
    """Whether compilers may contract a*b+c into one FMA instruction, which rounds otherwise."""

    @property
    def label(self) -> str:
        """The name of its folders."""
        return label_of(self.variant_name, self.python)

    @property
    def title(self) -> str:
        """Its name in a message."""
        return f"{self.name} ({self.label})"

    @property
    def level(self) -> Level:
        """The level asked for."""
        return self.variant.target

    @property
    def cpu(self) -> Cpu | None:
        """The one CPU that it is for. None where it is for every CPU of its level."""
        return self.variant.target_cpu

    @property
    def runs_here(self) -> bool:
        """Whether this machine's CPU can run its wheel."""
        return host_cpu().runs_build_for(self.cpu or level_cpu(self.level))

    @property
    def flags(self) -> list[str]:
        """All that it adds to a call of GCC or Clang."""
        contraction = [] if self.contract else [NO_CONTRACTION]
        return [*variant_flags(self.variant), *contraction, *self.variant.flags]

    @property
    def compiler(self) -> str | None:
        """The variant's C compiler, or the usual cross compiler for another architecture."""
        is_cross = self.level.arch != host_arch()
        return self.variant.compiler or (f"{self.level.arch}-linux-gnu-gcc" if is_cross else None)

    @property
    def folder(self) -> "BuildFolder":
        """Its own build folder, the same from run to run so that it can resume."""
        project = f"{self.name}-{store.fingerprint(str(self.project.source))[:8]}"
        variant = self.label + ("+env" if self.inject == "env" else "")
        return BuildFolder(store.cache_dir("builds") / project / variant)


@dataclass(frozen=True)
class BuildFolder:
    """The layout of a build folder. A container sees it at the same path."""

    root: Path

    @property
    def tree(self) -> Path:
        """A private copy of the source."""
        return self.root / "src"

    @property
    def build(self) -> Path:
        """For build systems that work outside the tree."""
        return self.root / "build"

    @property
    def env(self) -> Path:
        """A virtual environment with the build's requirements."""
        return self.root / "env"

    @property
    def shims(self) -> Path:
        """The shims and their settings."""
        return self.root / "shims"

    @property
    def calls(self) -> Path:
        """The shims' records, in one folder per attempt."""
        return self.root / "calls"

    @property
    def forecast(self) -> Path:
        """Like `calls`, for those that are only planned."""
        return self.root / "forecast"

    @property
    def prepared(self) -> Path:
        """It exists once the project's `prepare` commands have run."""
        return self.root / "prepared"

    @property
    def traces(self) -> Path:
        """The tracer's logs, one for each attempt."""
        return self.root / "traces"

    @property
    def temp(self) -> Path:
        """The build's TMPDIR."""
        return self.root / "tmp"

    @property
    def wheels(self) -> Path:
        """Where the build must leave its wheel."""
        return self.root / "out"

    @property
    def script(self) -> Path:
        """The plan as a shell script."""
        return self.root / "build.sh"

    @property
    def log(self) -> Path:
        """The output of the latest attempt."""
        return self.root / "build.log"


@dataclass(frozen=True)
class Plan:
    """A recipe's answer: how to turn the tree into a wheel."""

    commands: tuple[str, ...]
    """Shell commands to run in the tree, with the environment's `python` first on PATH."""
    env: dict[str, str] = field(default_factory=dict)
    """Defaults. The project's and the variant's `env` override them."""
    requires: tuple[str, ...] = ()
    """Python packages to install first."""
    needs: tuple[str, ...] = ()
    """Programs and headers that must be present. `NAME (PACKAGE)` says what provides one,
    and `A|B` takes either."""
    dispatched: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    gigabytes_per_job: float = 1.0
    image: str = "manylinux"
    """The file in dockerfiles/ that has what it needs."""
    through_shims: bool = True
    """False where the commands pass the flags themselves, and replay the calls afterwards."""
    forecast: tuple[str, ...] = ()
    """Shell commands that replay the compiler calls to come, and compile nothing."""
    runs_its_output: bool = False
    """Whether the build runs code that it compiled at the variant's level."""
    notes: tuple[str, ...] = ()
    """Sentences for the user, before the build and in its report."""
    lacks: tuple[str, ...] = ()
    """What the published wheel has, and this one will not."""
