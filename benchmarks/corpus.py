"""Reads a list of public wheels with labels, and fetches them.

The list is JSON. Each entry has `filename`, `sha256`, `download` (arguments for `pip download`),
and `level`, which is null for a wheel that only stands for a format.
"""

import json
from dataclasses import dataclass
from pathlib import Path

from simdwheel import store, wheels


@dataclass(frozen=True)
class Entry:
    """One wheel."""

    filename: str
    sha256: str
    download: list[str]
    level: str | None

    def fetch(self, folder: Path) -> Path:
        """The wheel, downloaded into `folder` unless it is there."""
        path = folder / self.filename
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            path.symlink_to(wheels.download(self.download[0], self.download[1:]))
        if store.sha256(path) != self.sha256:
            raise SystemExit(f"{path} is not the wheel that was labelled.")
        return path


def read(path: Path) -> list[Entry]:
    """The entries of a list."""
    fields = ("filename", "sha256", "download", "level")
    return [Entry(*(each[name] for name in fields)) for each in json.loads(path.read_text())]
