"""The user's files that evidence depends on, under names that hold in another checkout."""

import platform
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from simdwheel import store
from simdwheel.builders.tree import DIGEST_LENGTH, file_digest, is_code, names_digest
from simdwheel.verify.bench.usage import FOLDER


@dataclass(frozen=True)
class Workspace:
    """The folder of the matrix."""

    root: Path = Path()
    is_whole: bool = False
    """Whether it is meant to hold the source, and not only the matrix."""

    @property
    def place(self) -> str:
        """A key for this very folder, which no copy or other checkout shares."""
        return store.fingerprint(platform.node(), self.root.resolve(), self.root.stat().st_ino)

    def name(self, path: Path) -> str:
        """A path from here, if it lies below."""
        for root in (self.root.absolute(), self.root.resolve()):
            if path.absolute().is_relative_to(root):
                return path.absolute().relative_to(root).as_posix()
        return str(path.absolute())

    def digests(self, paths: Iterable[Path], known: Mapping[str, str] = {}) -> dict[str, str]:
        """Of some files as they are now, and of others whose sha256 was taken earlier."""
        found = {self.name(path): file_digest(path) for path in paths}
        for name, digest in known.items():
            if digest == FOLDER:
                found[self.name(Path(name)) + FOLDER] = names_digest(Path(name))
                continue
            is_executable = digest and file_digest(Path(name)).endswith("x")
            found[self.name(Path(name))] = digest[:DIGEST_LENGTH] + "x" * bool(is_executable)
        return found

    def _digest(self, name: str) -> str:
        return (names_digest if name.endswith(FOLDER) else file_digest)(self.root / name)

    def changed(self, files: Mapping[str, str], place: str) -> list[str]:
        """The files that are no longer what they were at some place.

        Another checkout may lack submodules, generated files, modes and the machine's libraries.
        There, only the content of a file of the project that is present counts; and in a whole
        one, code that is gone from a folder that is not.
        """
        if place == self.place:
            return [name for name, old in files.items() if self._digest(name) != old]
        own = ((name, old) for name, old in files.items() if not Path(name).is_absolute())
        found = [(name, old, file_digest(self.root / name)) for name, old in own]
        kept = {Path(name).parent for name, _, new in found if new and self.is_whole}
        return [
            name
            for name, old, new in found
            if new.rstrip("x") != old.rstrip("x")
            if new or (is_code(name) and Path(name).parent in kept)
        ]
