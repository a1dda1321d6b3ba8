"""One build, with all that is decided before it starts, and the key for that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from simdwheel import process, store
from simdwheel.builders import sources
from simdwheel.builders.executors import executor_for
from simdwheel.builders.plan import Job, Plan
from simdwheel.builders.recipes import plan_for
from simdwheel.errors import BuildError, UsageError
from simdwheel.inputs import git, pip_settings, requirements, source, variables
from simdwheel.inputs.files import FOLDER
from simdwheel.inputs.git import Repository
from simdwheel.inputs.record import Inputs
from simdwheel.inputs.source import Source

FETCHED = "(download)"
"""In a ledger, the one name that stands for all the files of a source that was fetched."""


@dataclass(frozen=True)
class Action:
    """A job whose sources are at hand."""

    job: Job
    plan: Plan
    local: dict[str, Path]
    """The user's own folders, by their places in the tree. The main source is at `.`."""
    fetched: dict[str, Path]
    """The downloads and clones, which never change."""

    @cached_property
    def passes(self) -> variables.Patterns:
        """The shell's variables that the build gets, less those that the matrix overrides."""
        job, main = self.job, (self.local | self.fetched)["."]
        usual = executor_for(job).usual_variables(main)
        overridden = [*self.plan.env, *job.project.env, *job.variant.env]
        return (*usual, *job.project.pass_env, *(f"!{name}" for name in overridden))

    @cached_property
    def key(self) -> str:
        """Changes with anything that decides the wheel, other than files and the shell."""
        job, plan, project = self.job, self.plan, self.job.project
        return store.fingerprint(
            {place: sources.identity(folder) for place, folder in self.fetched.items()},
            {place: folder.resolve() for place, folder in self.local.items()},
            project.model_dump(include={"recipe", "prepare", "options", "env", "patches"}),
            project.model_dump(include={"keep", "remove_flags", "exclude", "needs"}),
            project.execution.model_dump(exclude={"jobs", "cache", "distcc", "observe"}),
            job.variant.model_dump(exclude_defaults=True),
            (job.inject, job.contract, self.passes),
            (plan.commands, plan.env, plan.requires, plan.keep),
            executor_for(job).identity(job, plan),
            *([sorted(job.cpu.features)] if job.cpu else []),
        )

    def inputs(self) -> Inputs:
        """What is known to reach the build before it runs, as it is now."""
        project = self.job.project
        specs = (project.source, *project.source.extra.values())
        archives, repositories = [], []
        for spec in specs:
            place = sources.place_on_this_machine(spec)
            if place and spec.git:
                repositories.append(Repository.as_it_is_now(str(place), spec.ref or "HEAD"))
            elif place and place.is_file():
                archives.append(place)
        exclude, listed = (*source.BESIDE_A_PROJECT, *project.exclude), []
        for folder in self.local.values():
            files = source.listing(folder, exclude)
            untracked = git.untracked(folder, files)
            head = git.head(folder)
            listed.append(Source(str(folder), exclude, files, untracked=untracked, head=head))
        shell = Inputs(passes=self.passes, variables=variables.digests(self.passes))
        if project.execution.executor == "host":
            shell = replace(shell, pip_settings=pip_settings.key())
            shell = shell.with_python(self.job.variant.python)
        controlled = replace(
            shell, action=self.key, sources=tuple(listed), repositories=tuple(repositories)
        )
        for spec in specs:
            if spec.requirement:
                controlled = controlled.including(requirements.local_supply(spec.requirement))
        return controlled.with_files([*project.patches, *project.dockerfiles, *archives])

    def lay_out(self, tree: Path, listed: Sequence[Source]) -> None:
        """Copy each source to its place in a tree, and apply the patches."""
        project = self.job.project
        listings = {place: each.files for place, each in zip(self.local, listed, strict=True)}
        for place in (".", *project.source.extra):
            if place in self.local:
                source.copy(self.local[place], listings[place], tree / place)
            else:
                folder = self.fetched[place]
                source.copy(folder, source.outline(folder, project.exclude), tree / place)
        apply_patches(tree, project.patches)

    def source_digests(self, listed: Sequence[Source]) -> dict[str, str]:
        """A digest of each file of the source, by its path in the tree."""
        found = {
            PurePosixPath(place, FETCHED).as_posix(): sources.identity(folder)
            for place, folder in self.fetched.items()
        }
        for place, each in zip(self.local, listed, strict=True):
            for name, state in each.files.items():
                if state != FOLDER:
                    found[PurePosixPath(place, name).as_posix()] = state
        return found


def apply_patches(tree: Path, patches: Sequence[Path]) -> None:
    """Apply each with -p1."""
    for patch in patches:
        process.require("patch", "Install it to apply a project's patches.")
        command: list[str | Path] = ["patch", "-p1", "--batch", "--forward", "-i", patch]
        process.check(command, f"{patch} does not apply", error=BuildError, cwd=tree)


def prepare(job: Job) -> Action:
    """Fetch a job's sources, and plan its build."""
    if missing := [patch for patch in job.project.patches if not patch.is_file()]:
        raise UsageError(f"The patch {missing[0]} does not exist.")
    specs = {".": job.project.source, **job.project.source.extra}
    folders = {place: sources.fetch(spec) for place, spec in specs.items()}
    local = {place: folder for place, folder in folders.items() if folder == specs[place].path}
    fetched = {place: folder for place, folder in folders.items() if place not in local}
    return Action(job, plan_for(job, folders["."]), local, fetched)
