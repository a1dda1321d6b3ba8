"""The copies of outside files that came along when a project's folder was copied or moved.

A stage may reach `../data` from the project. Outside git, nothing shows that it belongs to the
project, but for its lying in the same direction from the new folder.
"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from simdwheel.inputs import files, pip_settings
from simdwheel.inputs.git import Repository
from simdwheel.inputs.record import Inputs


def counterpart(path: str, inputs: Inputs, root: Path) -> str:
    """What lies in the same direction from this folder as a path did from where the stage ran."""
    real_root = root.resolve()
    return os.path.normpath(real_root / os.path.relpath(path, inputs.root or real_root))


def _copy_of(path: str, inputs: Inputs, root: Path) -> str | None:
    """The counterpart, if that is there, or else the neighbouring folder that would hold it."""
    if not os.path.isabs(path) or (copy := counterpart(path, inputs, root)) == path:
        return None
    common = os.path.commonpath([copy, root.resolve()])
    neighbour = Path(common, *Path(copy).relative_to(common).parts[:1])
    return copy if common != copy and neighbour.exists() else None


def changes(inputs: Inputs, root: Path) -> Iterator[str]:
    """The copies that are not as the stage found their originals."""
    if inputs.root in ("", str(root.resolve())):
        return

    copy_of = partial(_copy_of, inputs=inputs, root=root)
    for path, state in inputs.files.items():
        copy = copy_of(path)
        if copy and files.without_mode(files.state(copy)) != files.without_mode(state):
            yield copy
    for path in inputs.changed_listings(copy_of):
        yield f"the names in {copy_of(path)}/"
    for offers in inputs.offers:
        folder = copy_of(offers.folder)
        if folder and pip_settings.offers_digest(Path(folder), offers.packages) != offers.digest:
            yield f"the packages in {folder}/"
    for repository in inputs.repositories:
        folder = copy_of(repository.folder)
        if folder and Repository.as_it_is_now(folder, repository.ref).commits != repository.commits:
            yield f"{repository.ref} of {folder}"
