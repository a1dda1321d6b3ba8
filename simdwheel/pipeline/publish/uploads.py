"""Keeps the folder of files that are ready for upload."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from simdwheel import store
from simdwheel.builders.publish import variants
from simdwheel.errors import UnverifiableError

# Hidden, so that `twine upload publish/*` passes it over.
_RECORD = ".written.json"


@dataclass(frozen=True)
class _Written:
    files: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The names, by their project."""
    schema: int = 1


def replace_uploads(folder: Path, project: str, files: Sequence[Path]) -> None:
    """Put some wheels in place of those that the folder held for a project."""
    if not (files or folder.is_dir()):
        return
    with store.locked(folder):
        written = _Written()
        with suppress(UnverifiableError):
            written = store.load(folder / _RECORD, _Written)
        for name in written.files.get(project, ()):
            (folder / Path(name).name).unlink(missing_ok=True)
        lists, wheels = variants.lists_of(files), {it.name: it for it in reversed(files)}
        for name in (it for it in (*wheels, *lists) if (folder / it).exists()):
            same = lists.get(name) or wheels[name].read_bytes()
            store.check_ours(folder / name, (folder / name).read_bytes() == same)
        store.save(folder / _RECORD, _Written(written.files | {project: (*wheels, *lists)}))
        for name, wheel in wheels.items():
            store.copy_new(wheel, folder / name, replaces=lambda _: False)
        for name, data in lists.items():
            store.write_text(folder / name, data.decode())
