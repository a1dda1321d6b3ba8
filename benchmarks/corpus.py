"""Reads the list of public wheels with model-made labels, and fetches them.

In each entry, `level` is the lowest level at which `workload` ran under qemu, or null for a wheel
that only stands for a format. A crash is proof, but a pass covers that one workload, so the label
is a lower bound. Where `truth` is `report`, it rests on a public report and a scan.
"""

from dataclasses import dataclass
from pathlib import Path

from simdwheel import store, wheels

LIST = Path(__file__).with_name("corpus.json")


@dataclass(frozen=True)
class Entry:
    """One wheel. `download` holds the arguments for `pip download`."""

    filename: str
    sha256: str
    download: list[str]
    level: str | None
    workload: str | None = None
    extra_deps: list[str] | None = None

    def fetch(self, folder: Path) -> Path:
        """The wheel, downloaded into `folder` unless it is there."""
        path = folder / self.filename
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            path.symlink_to(wheels.download(self.download[0], self.download[1:]))
        if store.sha256(path) != self.sha256:
            raise SystemExit(f"{path} is not the wheel that was labelled.")
        return path


def read(path: Path = LIST) -> list[Entry]:
    """The entries of a list."""
    return store.adapter(list[Entry]).validate_json(path.read_bytes())
