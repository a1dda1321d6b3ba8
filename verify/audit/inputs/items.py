"""The things that an audit takes one at a time."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Package:
    """Files that belong together: an installed package, or the loose files of a folder."""

    name: str
    root: Path
    files: tuple[Path, ...]


@dataclass(frozen=True)
class Unavailable:
    """Something that was asked for, and cannot be audited."""

    name: str
    reason: str


Item = Path | Package | Unavailable
"""A path is a wheel or a single binary."""
