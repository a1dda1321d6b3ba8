"""Keeps `dist/publish/`, the folder of files that are ready for upload.

Several projects may share it, and the user may put an sdist there. So a hidden record says which
files a release wrote, and only those are ever replaced. Beside wheel variants lies their
`-variants.json` list, which is drawn up from the wheels.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from simdwheel import store
from simdwheel.builders.publish import variants
from simdwheel.errors import UnverifiableError, UsageError
from simdwheel.text import some

# Hidden, so that `twine upload publish/*` passes it over.
_RECORD = ".written.json"


@dataclass(frozen=True)
class _Written:
    """What releases have put in the folder."""

    files: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The names of each project's files."""
    schema: int = 1
    digests: dict[str, str] = field(default_factory=dict)
    """The sha256 of each wheel, by its name."""


def _load_record(folder: Path) -> _Written:
    """A folder's record. If it is absent or damaged, no file there counts as simdwheel's."""
    with suppress(UnverifiableError):
        return store.load(folder / _RECORD, _Written)
    return _Written()


def holds_uploads(folder: Path) -> bool:
    """Whether a release has put files in a folder."""
    return (folder / _RECORD).exists()


def projects_in(folder: Path) -> list[str]:
    """The projects whose files a release has put in a folder."""
    return [project for project, names in _load_record(folder).files.items() if names]


def why_altered(folder: Path, project: str | None = None) -> str | None:
    """A sentence on how a folder of uploads differs from what releases put there, if it does.

    With `project`, the files of other projects are not read.
    """
    by_project = _load_record(folder).files
    expected = [name for names in by_project.values() for name in names]
    if unknown := sorted(path.name for path in folder.glob("*.whl") if path.name not in expected):
        return f"{folder} holds {some(unknown)}, which no release put there."
    if project:
        expected = list(by_project.get(project, ()))
    if missing := [name for name in expected if not (folder / name).is_file()]:
        return f"{folder} has lost {some(missing)}."
    wheels = [folder / name for name in expected if name.endswith(".whl")]
    for name, content in variants.lists_of(wheels).items():
        if (folder / name).read_bytes() != content:
            return f"{folder / name} is not the file that the release wrote."
    return None


def _remove_earlier_uploads(folder: Path, project: str, record: _Written) -> set[str]:
    """Delete a project's files and return their names. If one was edited, raise an error first."""
    paths = [folder / Path(name).name for name in record.files.get(project, ())]
    for path in paths:
        if path.is_file() and path.name in record.digests:
            store.check_ours(path, store.sha256(path) == record.digests[path.name])
    for path in paths:
        path.unlink(missing_ok=True)
    return {path.name for path in paths}


def _check_names_are_free(
    folder: Path, wheels: Mapping[str, Path], variant_lists: Mapping[str, bytes], record: _Written
) -> None:
    """Raise an error if a file with other content has the name of one that is to be written."""
    owners = {name: project for project, names in record.files.items() for name in names}
    for name in (*wheels, *variant_lists):
        if not (folder / name).exists():
            continue
        is_same = (folder / name).read_bytes() == (
            variant_lists.get(name) or wheels[name].read_bytes()
        )
        if not is_same and name in owners:
            raise UsageError(
                f"{folder / name} belongs to the project {owners[name]}. If you have renamed "
                f"that project, delete {folder.parent / owners[name]} and release again."
            )
        store.check_ours(folder / name, is_same)


def replace_uploads(folder: Path, project: str, files: Sequence[Path]) -> None:
    """Put some wheels in place of those that the folder held for a project."""
    if not (files or folder.is_dir()):
        return
    with store.locked(folder):
        record = _load_record(folder)
        removed = _remove_earlier_uploads(folder, project, record)
        wheels = {path.name: path for path in reversed(files)}  # The first of each name wins.
        variant_lists = variants.lists_of(files)
        _check_names_are_free(folder, wheels, variant_lists, record)

        # The record comes first, so that a run which is stopped leaves no file that it lacks.
        digests = {name: digest for name, digest in record.digests.items() if name not in removed}
        digests |= {name: store.sha256(wheel) for name, wheel in wheels.items()}
        by_project = record.files | {project: (*wheels, *variant_lists)}
        store.save(folder / _RECORD, _Written(by_project, digests=digests))
        for name, wheel in wheels.items():
            store.copy_new(wheel, folder / name, replaces=lambda _: False)
        for name, content in variant_lists.items():
            store.write_text(folder / name, content.decode())
