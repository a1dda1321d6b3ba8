"""Whether a record's inputs still hold. Builds, stages and the gate all ask this one question."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from simdwheel.inputs import cmake_packages, files, git, limits, pip_settings, source, variables
from simdwheel.inputs.git import Repository
from simdwheel.inputs.patterns import matcher
from simdwheel.inputs.programs import find_program, real_python
from simdwheel.inputs.record import Inputs, Workspace, names_in
from simdwheel.inputs.source import Source
from simdwheel.text import some

_NAMES_SHOWN = 3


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
        yield "pip.conf or $PIP_FIND_LINKS"


def _supply_changes(inputs: Inputs) -> Iterator[str]:
    """What has changed in the repositories and the folders of packages on this machine."""
    for repository in inputs.repositories:
        if Repository.as_it_is_now(repository.folder, repository.ref) != repository:
            yield f"{repository.ref} of {repository.folder}"
    for offers in inputs.offers:
        if pip_settings.offers_digest(Path(offers.folder), offers.packages) != offers.digest:
            yield f"the packages in {offers.folder}/"


def _states_left(name: str, inputs: Inputs, siblings: Sequence[Inputs]) -> set[str]:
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


def _incidental_changes(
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


def _changes_here(
    inputs: Inputs, root: Path, siblings: Sequence[Inputs], outputs: Collection[str]
) -> Iterator[str]:
    """In the folder where the stage ran, everything is compared."""
    for name in (*inputs.rewritten, *inputs.generated):
        expected = _states_left(name, inputs, siblings)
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
    for for_imports, folders in ((False, inputs.listings), (True, inputs.import_folders)):
        for name, digest in folders.items():
            if source.names_digest(root / name, for_imports=for_imports) != digest:
                yield f"the names in {name}/"
    for folder in inputs.listings:
        yield from _incidental_changes(inputs, root, folder, outputs)
    for name, text in inputs.links.items():
        if files.link_text(root / name) != text:
            yield name


def _changes_at_the_old_path(
    inputs: Inputs, root: Path, siblings: Sequence[Inputs], outputs: Collection[str]
) -> Iterator[str]:
    """A stage may name the project's files by their full paths, which a move does not change."""
    if inputs.root and inputs.root != str(root.resolve()):
        changes = _changes_here(inputs, Path(inputs.root), siblings, outputs)
        if any(changes):
            yield f"{inputs.root}, where it ran,"


def _links_elsewhere(inputs: Inputs, root: Path, *, is_same_machine: bool) -> Iterator[str]:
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
    own = (os.path.relpath(root / name, root) for name in names if not os.path.isabs(name))
    return any(os.path.isfile(root / name) and not is_beside(name) for name in own)


def _counterpart(path: str, inputs: Inputs, real_root: Path) -> str:
    """What lies in the same direction from this folder as a path did from where the stage ran.

    Outside git, nothing else shows that `../core` belongs to the project.
    """
    return os.path.normpath(real_root / os.path.relpath(path, inputs.root or real_root))


def _changed_counterparts(inputs: Inputs, real_root: Path) -> Iterator[str]:
    for name, state in inputs.files.items():
        if not os.path.isabs(name) or state in (files.ABSENT, files.FOLDER):
            continue
        path = _counterpart(name, inputs, real_root)
        is_another_file = path != name and os.path.isfile(path)
        if is_another_file and files.without_mode(files.state(path)) != files.without_mode(state):
            yield path


def _sources_elsewhere(inputs: Inputs, root: Path, siblings: Sequence[Inputs]) -> Iterator[Source]:
    """The sources that another checkout must have. One outside it may lie on another machine."""
    for recorded in inputs.sources:
        if not os.path.isabs(recorded.folder):
            if _has_the_project(root, (inputs, *siblings)):
                yield recorded
            continue
        counterpart = _counterpart(recorded.folder, inputs, root.resolve())
        for folder in dict.fromkeys([counterpart, recorded.folder]):
            if any(map(os.path.lexists, _tracked_files(replace(recorded, folder=folder)))):
                yield replace(recorded, folder=folder)
                break


def _changes_elsewhere(
    inputs: Inputs, workspace: Workspace, siblings: Sequence[Inputs], outputs: Collection[str]
) -> Iterator[str]:
    """Another checkout may lack untracked files and file modes, and another machine has its own."""
    root, is_same_machine = workspace.root, inputs.machine == workspace.machine
    now = {
        name: files.state(root / name)
        for name in inputs.files
        if is_same_machine or not os.path.isabs(name)
    }
    own = {name for name in now if not os.path.isabs(name)}
    has_the_project = _has_the_project(root, (inputs, *siblings))
    expected = own - set(inputs.untracked) if has_the_project else set()
    for name, state in now.items():
        differs = files.without_mode(state) != files.without_mode(inputs.files[name])
        if differs and (state or name in expected):
            yield name
    if is_same_machine:
        yield from _changed_counterparts(inputs, root.resolve())
    for name, origin in inputs.origins.items():
        if is_same_machine or not os.path.isabs(name):
            left = map(files.without_mode, _states_left(name, inputs, siblings))
            if files.without_mode(files.state(root / name)) not in (files.ABSENT, origin, *left):
                yield name
    yield from _links_elsewhere(inputs, root, is_same_machine=is_same_machine)
    if has_the_project:
        yield from _listings_elsewhere(inputs, root, outputs)


def _listings_elsewhere(inputs: Inputs, root: Path, outputs: Collection[str]) -> Iterator[str]:
    """Each job may leave logs and hidden files of its own, which git does not track."""
    for folder, digest in inputs.listings.items():
        if os.path.isabs(folder) or (folder in inputs.untracked and not (root / folder).exists()):
            continue
        without = names_in(folder, inputs.untracked)
        now = source.names_digest(root / folder, for_imports=False, without=without)
        if now != inputs.tracked_listings.get(folder, digest):
            yield f"the names in {folder}/"
        for name in _incidental_changes(inputs, root, folder, outputs):
            is_new = os.path.lexists(root / name)
            if name not in (git.untracked(root, [name]) if is_new else inputs.untracked):
                yield name


def is_our_output(path: Path) -> bool:
    """Whether this command prints to it, as in `simdwheel gate > verdict.txt`."""
    with suppress(OSError):
        return any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2))
    return False


def _is_a_jobs_own(name: str, recorded: Source, folder: Path) -> bool:
    """Whether it is a hidden file that another CI job left, and that the build did not seek."""
    was_sought = recorded.used is None or name in recorded.used
    is_new_and_hidden = name.startswith(".") and name not in recorded.files
    return is_new_and_hidden and not was_sought and bool(git.untracked(folder, [name]))


def _source_changes(
    recorded: Source, root: Path, outputs: Collection[str], *, is_same_checkout: bool
) -> Iterator[str]:
    folder = root / recorded.folder
    now = source.listing(folder, recorded.exclude) if folder.is_dir() else {}
    for name in recorded.differences(now, is_same_checkout=is_same_checkout):
        shown = Path(recorded.folder, name).as_posix()
        is_a_result = shown in outputs and name not in (recorded.used or ())
        is_litter = not is_same_checkout and _is_a_jobs_own(name, recorded, folder)
        if not (is_a_result or is_litter or is_our_output(folder / name)):
            yield shown
    in_git = _changes_in_git if is_same_checkout else _changes_of_head
    yield from (f"{name} of {recorded.folder}" for name in in_git(recorded, folder))


def _changes_of_head(recorded: Source, checkout: Path) -> Iterator[str]:
    """A build that asks git may take its version from a tag. A shallow clone may lack some."""
    if recorded.head and (recorded.used is None or git.GIT in recorded.used):
        now = git.tags_of_head(checkout)
        yield from (name for name, target in now.items() if recorded.head.get(name) != target)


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


def why_stale(
    inputs: Inputs,
    workspace: Workspace | None,
    *,
    settings: str = "",
    action: str | None = None,
    siblings: Sequence[Inputs] = (),
) -> str | None:
    """Why a record no longer holds, as in "top.c changed". None if it does.

    `settings` is what the matrix now says, if it has a say. A stage that could run here gives its
    `action`, and the record must then hold as if it had been made here. The gate has none.
    `siblings` are the records of the project's other stages. What those wrote is no change.
    """
    if inputs.is_partial:
        return "simdwheel has begun to record inputs that this evidence lacks"
    if settings and settings != inputs.settings:
        return "the matrix or an option has changed its settings"
    if action is not None and inputs.unobserved:
        return f"its files were not observed, as {inputs.unobserved}"
    if action not in (None, inputs.action):
        return "its source or settings changed"
    if workspace is None:
        return None
    is_here = action is not None or workspace.is_home_of(inputs)
    outputs = {name for each in (inputs, *siblings) for name in each.outputs}
    changed = [
        name
        for each in (
            inputs.sources if is_here else _sources_elsewhere(inputs, workspace.root, siblings)
        )
        for name in _source_changes(each, workspace.root, outputs, is_same_checkout=is_here)
    ]
    if is_here:
        changed += _shell_changes(inputs)
        changed += _supply_changes(inputs)
        changed += _changes_here(inputs, workspace.root, siblings, outputs)
        changed = changed or [*_changes_at_the_old_path(inputs, workspace.root, siblings, outputs)]
    else:
        changed += _changes_elsewhere(inputs, workspace, siblings, outputs)
    return f"{some(list(dict.fromkeys(changed)), _NAMES_SHOWN)} changed" if changed else None
