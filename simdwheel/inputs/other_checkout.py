"""What differs between this checkout and another, in which a stage ran, as in CI's jobs."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from simdwheel.inputs import counterparts, files, git, source
from simdwheel.inputs.patterns import matcher
from simdwheel.inputs.record import Inputs, Workspace, names_in
from simdwheel.inputs.same_checkout import (
    incidental_changes,
    source_changes,
    states_left,
    supply_changes,
)
from simdwheel.inputs.source import Source


def _link_changes(inputs: Inputs, root: Path, *, is_same_machine: bool) -> Iterator[str]:
    """A checkout may lack a link, or hold a file in its place, as one on Windows does."""
    for name, text in inputs.links.items():
        # A full path in a link of the project is that checkout's own.
        is_comparable = is_same_machine if os.path.isabs(name) else not os.path.isabs(text)
        if is_comparable and files.link_text(root / name) not in (text, ""):
            yield name


def _tracked_files(recorded: Source) -> Iterator[str]:
    names = recorded.files.keys() - {git.GIT, *recorded.untracked}
    return (os.path.normpath(Path(recorded.folder, name)) for name in names)


def _tracked_inputs(inputs: Inputs) -> Iterator[str]:
    yield from inputs.files.keys() - set(inputs.untracked)
    for recorded in inputs.sources:
        yield from _tracked_files(recorded)


def _has_the_project(root: Path, records: Sequence[Inputs]) -> bool:
    """Whether any file of the project is here. A job that only judges may have just the matrix."""
    is_beside = matcher(source.BESIDE_A_PROJECT).fullmatch
    names = (name for each in records for name in _tracked_inputs(each))
    own = [os.path.relpath(root / name, root) for name in names if not os.path.isabs(name)]
    if any(os.path.isfile(root / name) and not is_beside(name) for name in own):
        return True
    # All that the stages used may lie in a submodule, which this job has not checked out.
    submodules = tuple(f"{name}/" for name in git.empty_submodules(root))
    return any(Path(name).as_posix().startswith(submodules) for name in own)


def _expected_sources(inputs: Inputs, root: Path, siblings: Sequence[Inputs]) -> Iterator[Source]:
    """The sources that another checkout must have. One outside it may lie on another machine."""
    for recorded in inputs.sources:
        if not os.path.isabs(recorded.folder):
            if _has_the_project(root, (inputs, *siblings)):
                yield recorded
            continue
        counterpart = counterparts.counterpart(recorded.folder, inputs, root)
        for folder in dict.fromkeys([counterpart, recorded.folder]):
            if any(map(os.path.lexists, _tracked_files(replace(recorded, folder=folder)))):
                yield replace(recorded, folder=folder)
                break


def _file_changes(
    inputs: Inputs, workspace: Workspace, siblings: Sequence[Inputs], outputs: Collection[str]
) -> Iterator[str]:
    """Another checkout may lack untracked files and file modes, and another machine has its own."""
    root, is_same_machine = workspace.root, inputs.machine == workspace.machine
    now = {
        name: files.state(root / name)
        for name in inputs.files
        if is_same_machine or not os.path.isabs(name)
    }
    own = {name for name in (*now, *inputs.rewritten) if not os.path.isabs(name)}
    has_the_project = _has_the_project(root, (inputs, *siblings))
    expected = own - set(inputs.untracked) if has_the_project else set()
    for name, state in now.items():
        differs = files.without_mode(state) != files.without_mode(inputs.files[name])
        if differs and (state or name in expected):
            yield name
    if is_same_machine:
        yield from supply_changes(inputs)
        yield from counterparts.changes(inputs, root)
    for name, origin in inputs.origins.items():
        if is_same_machine or not os.path.isabs(name):
            left = map(files.without_mode, states_left(name, inputs, siblings))
            state = files.without_mode(files.state(root / name))
            if state not in (origin, *left) and (state or name in expected):
                yield name
    yield from _link_changes(inputs, root, is_same_machine=is_same_machine)

    def is_shared(folder: str) -> bool:
        if os.path.isabs(folder):
            return is_same_machine
        return has_the_project and (folder not in inputs.untracked or (root / folder).exists())

    yield from _listing_changes(inputs, root, outputs, is_shared)


def _listing_changes(
    inputs: Inputs, root: Path, outputs: Collection[str], is_shared: Callable[[str], bool]
) -> Iterator[str]:
    """Each job may leave logs and hidden files of its own, which git does not track."""
    for for_imports, digests in (
        (False, inputs.listings | inputs.tracked_listings),
        (True, inputs.import_folders | inputs.tracked_imports),
    ):
        for folder in filter(is_shared, digests):
            without = names_in(folder, inputs.untracked)
            now = source.names_digest(root / folder, for_imports=for_imports, without=without)
            if now != digests[folder]:
                yield f"the names in {folder}/"
    for folder in filter(is_shared, inputs.listings):
        for name in incidental_changes(inputs, root, folder, outputs):
            is_new = os.path.lexists(root / name)
            if name not in (git.untracked(root, [name]) if is_new else inputs.untracked):
                yield name


def _is_a_jobs_own(name: str, recorded: Source, folder: Path) -> bool:
    """Whether it is a hidden file that another CI job left, and that the build did not seek."""
    was_sought = recorded.used is None or name in recorded.used
    is_new_and_hidden = name.startswith(".") and name not in recorded.files
    return is_new_and_hidden and not was_sought and bool(git.untracked(folder, [name]))


def _changes_of_head(recorded: Source, checkout: Path) -> Iterator[str]:
    """A build that asks git may take its version from a tag, or from the branch.

    A shallow clone may lack tags, and a detached checkout has no branch.
    """
    was_asked = recorded.used is None or git.GIT in recorded.used
    if not (recorded.head and was_asked and (now := git.head(checkout))):
        return
    names = now.keys() | recorded.head.keys()
    if git.is_shallow(checkout):
        names = {name for name in names if name in now or not name.startswith("refs/tags/")}
    for name in sorted(names):
        is_comparable = name != git.BRANCH or (name in now and name in recorded.head)
        if is_comparable and recorded.head.get(name) != now.get(name):
            yield name


def changes(
    inputs: Inputs, workspace: Workspace, siblings: Sequence[Inputs], outputs: Collection[str]
) -> list[str]:
    """The names of all that differs, of what the two checkouts should share."""
    changed = []
    for recorded in _expected_sources(inputs, workspace.root, siblings):
        folder = workspace.root / recorded.folder
        differing = source_changes(recorded, workspace.root, outputs, is_same_checkout=False)
        changed += [
            shown for name, shown in differing if not _is_a_jobs_own(name, recorded, folder)
        ]
        changed += [recorded.in_git(name) for name in _changes_of_head(recorded, folder)]
    return [*changed, *_file_changes(inputs, workspace, siblings, outputs)]
