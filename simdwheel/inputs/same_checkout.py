"""What has changed since a stage ran in this very folder. Every input is compared."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from simdwheel.inputs import (
    cmake_packages,
    counterparts,
    files,
    git,
    limits,
    pip_settings,
    source,
    variables,
)
from simdwheel.inputs.git import Repository
from simdwheel.inputs.programs import find_program, real_python
from simdwheel.inputs.record import Inputs
from simdwheel.inputs.source import Source


def _shell_changes(inputs: Inputs) -> Iterator[str]:
    """What this shell gives otherwise than the one that ran a stage."""
    before, now = inputs.variables, variables.digests(inputs.passes)
    for name in sorted(before.keys() | now.keys()):
        if before.get(name) != now.get(name):
            yield f"${name}"
    limits_now = limits.of_this_shell() if inputs.limits else {}
    yield from (name for name, value in inputs.limits.items() if limits_now.get(name) != value)
    for name, program in inputs.programs.items():
        if find_program(name) != program:
            yield f"the {name} on PATH"
    for name, offered in inputs.cmake_packages.items():
        if cmake_packages.find(name) != offered:
            yield f"the CMake package {name} that PATH leads to"
    for version, interpreter in inputs.pythons.items():
        if real_python(version) != interpreter:
            yield f"the interpreter for Python {version}"
    if inputs.pip_settings and inputs.pip_settings != pip_settings.key():
        yield "pip's settings, or the folders of packages that it searches,"


def supply_changes(inputs: Inputs) -> Iterator[str]:
    """What has changed in the repositories and the folders of packages on this machine."""
    for repository in inputs.repositories:
        if Repository.as_it_is_now(repository.folder, repository.ref) != repository:
            yield f"{repository.ref} of {repository.folder}"
    for offers in inputs.offers:
        if pip_settings.offers_digest(Path(offers.folder), offers.packages) != offers.digest:
            yield f"the packages in {offers.folder}/"


def states_left(name: str, inputs: Inputs, siblings: Sequence[Inputs]) -> set[str]:
    """The states that stages alone have given a file since this one changed it.

    Each stage that runs the same code changes the file again. Nothing else may, so a sibling that
    began from a user's edit does not count.
    """
    states = set()
    for record in (inputs, *siblings):
        origin, left = record.origins.get(name), record.state_left(name)
        is_in_line = origin == inputs.origins.get(name) or inputs.has_left(name, origin)
        if is_in_line and left is not None:
            states.add(left)
    return states


def incidental_changes(
    inputs: Inputs, root: Path, folder: str, outputs: Collection[str]
) -> Iterator[str]:
    """The logs, hidden files and the like that came or went in a listed folder."""
    now: tuple[str, ...] = ()
    with suppress(OSError):
        now = source.incidental_names(root / folder, os.listdir(root / folder))
    for name in sorted(set(now) ^ set(inputs.incidental_names.get(folder, ()))):
        shown = Path(folder, name).as_posix()
        if not (shown in outputs or is_our_output(root / shown)):
            yield shown


def _file_changes(
    inputs: Inputs, root: Path, siblings: Sequence[Inputs], outputs: Collection[str]
) -> Iterator[str]:
    """In the folder where the stage ran, everything is compared."""
    for name in (*inputs.rewritten, *inputs.generated):
        expected = states_left(name, inputs, siblings)
        if name in inputs.generated:
            expected.add(files.ABSENT)  # The stage would make it again.
        if files.state(root / name) not in expected:
            yield name
    for name, state in inputs.files.items():
        path = os.path.join(root, name)
        is_untouched = name in inputs.stamps and inputs.stamps[name] == files.stamp_of(path)
        if not is_untouched and files.state(path) != state:
            yield name
        elif state and files.permissions(path) != inputs.modes.get(name, ""):
            yield f"the mode of {name}"
    for name in inputs.changed_listings(root.joinpath):
        yield f"the names in {name}/"
    for folder in inputs.listings:
        yield from incidental_changes(inputs, root, folder, outputs)
    for name, text in inputs.links.items():
        if files.link_text(root / name) != text:
            yield name


def _changes_at_the_old_path(
    inputs: Inputs, root: Path, siblings: Sequence[Inputs], outputs: Collection[str]
) -> Iterator[str]:
    """A stage may name the project's files by their full paths, which a move does not change."""
    if inputs.root and inputs.root != str(root.resolve()):
        changes = _file_changes(inputs, Path(inputs.root), siblings, outputs)
        if any(changes):
            yield f"{inputs.root}, where it ran,"


def is_our_output(path: Path) -> bool:
    """Whether this command prints to it, as in `simdwheel gate > verdict.txt`."""
    with suppress(OSError):
        return any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2))
    return False


def _changes_in_git(recorded: Source, checkout: Path) -> Iterator[str]:
    """What git told a build beyond the checkout's state, and would now tell otherwise."""
    for name, commit in recorded.revisions.items():
        if git.revision(checkout, name) != commit:
            yield name
    if recorded.all_refs and git.all_refs(checkout) != recorded.all_refs:
        yield "the list of branches"
    for name, content in recorded.git_files.items():
        if git.own_file(checkout, name) != content:
            yield f"{git.GIT}/{name}"


def source_changes(
    recorded: Source, root: Path, outputs: Collection[str], *, is_same_checkout: bool
) -> Iterator[tuple[str, str]]:
    """Each file of a source that differs, named from the source's folder and from the root."""
    folder = root / recorded.folder
    now = source.listing(folder, recorded.exclude) if folder.is_dir() else {}
    for name in recorded.differences(now, is_same_checkout=is_same_checkout):
        shown = Path(recorded.folder, name).as_posix()
        is_a_result = shown in outputs and name not in (recorded.used or ())
        if not (is_a_result or is_our_output(folder / name)):
            yield name, shown


def changes(
    inputs: Inputs, root: Path, siblings: Sequence[Inputs], outputs: Collection[str]
) -> list[str]:
    """The names of all that has changed. `outputs` are the files that stages wrote."""
    changed = []
    for recorded in inputs.sources:
        differing = source_changes(recorded, root, outputs, is_same_checkout=True)
        changed += [shown for _, shown in differing]
        in_git = _changes_in_git(recorded, root / recorded.folder)
        changed += [recorded.in_git(name) for name in in_git]
    changed += _shell_changes(inputs)
    changed += supply_changes(inputs)
    changed += _file_changes(inputs, root, siblings, outputs)
    changed += counterparts.changes(inputs, root)
    return changed or [*_changes_at_the_old_path(inputs, root, siblings, outputs)]
