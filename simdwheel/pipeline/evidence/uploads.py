"""Keeps the folder of files that are ready for upload."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from simdwheel import store
from simdwheel.builders.publish import variants
from simdwheel.errors import UnverifiableError
from simdwheel.text import some

# Hidden, so that `twine upload publish/*` passes it over.
_RECORD = ".written.json"


@dataclass(frozen=True)
class _Written:
    files: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The names, by their project."""
    schema: int = 1
    digests: dict[str, str] = field(default_factory=dict)
    """Of each wheel, by its name."""


def _written(folder: Path) -> _Written:
    with suppress(UnverifiableError):
        return store.load(folder / _RECORD, _Written)
    return _Written()


def why_altered(folder: Path, project: str | None = None) -> str | None:
    """How a folder of uploads differs from what releases put there. An sdist may lie beside.

    With `project`, the files of other projects are not read.
    """
    written = _written(folder).files
    names = [name for each in written.values() for name in each]
    if others := sorted(it.name for it in folder.glob("*.whl") if it.name not in names):
        return f"{folder} holds {some(others)}, which no release put there."
    names = list(written.get(project, ())) if project else names
    if missing := [it for it in names if not (folder / it).is_file()]:
        return f"{folder} has lost {some(missing)}."
    lists = variants.lists_of(folder / it for it in names if it.endswith(".whl"))
    changed = [name for name, data in lists.items() if (folder / name).read_bytes() != data]
    return f"{folder / changed[0]} is not the file that the release wrote." if changed else None


def holds_uploads(folder: Path) -> bool:
    """Whether a release has put files there."""
    return (folder / _RECORD).exists()


def replace_uploads(folder: Path, project: str, files: Sequence[Path]) -> None:
    """Put some wheels in place of those that the folder held for a project."""
    if not (files or folder.is_dir()):
        return
    with store.locked(folder):
        written = _written(folder)
        old = [folder / Path(name).name for name in written.files.get(project, ())]
        for path in (it for it in old if it.is_file() and it.name in written.digests):
            store.check_ours(path, store.sha256(path) == written.digests[path.name])
        for path in old:
            path.unlink(missing_ok=True)
        lists, wheels = variants.lists_of(files), {it.name: it for it in reversed(files)}
        for name in (it for it in (*wheels, *lists) if (folder / it).exists()):
            same = lists.get(name) or wheels[name].read_bytes()
            store.check_ours(folder / name, (folder / name).read_bytes() == same)
        digests = {name: it for name, it in written.digests.items() if folder / name not in old}
        digests |= {name: store.sha256(wheel) for name, wheel in wheels.items()}
        names = written.files | {project: (*wheels, *lists)}
        store.save(folder / _RECORD, _Written(names, digests=digests))
        for name, wheel in wheels.items():
            store.copy_new(wheel, folder / name, replaces=lambda _: False)
        for name, data in lists.items():
            store.write_text(folder / name, data.decode())
