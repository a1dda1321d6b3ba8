"""The things that an audit takes one at a time."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Owner:
    """A package, as the tool that installed it has recorded it."""

    name: str
    version: str
    installer: str
    """`conda`, `dpkg`, `apk`, or the tool that installed a wheel, such as `pip` or `uv`."""

    @property
    def is_wheel(self) -> bool:
        """Whether pip can replace it."""
        return self.installer not in ("conda", "dpkg", "apk")

    def __str__(self) -> str:
        return f"{self.name} {self.version}" + f" ({self.installer})" * (not self.is_wheel)


@dataclass(frozen=True)
class Package:
    """Files that belong together: an installed package, or the loose files of a folder."""

    name: str
    files: tuple[tuple[str, Path], ...]
    """Each file's path within the package, and its place on this machine."""
    owner: Owner | None = None


@dataclass(frozen=True)
class EngineImage:
    """An image in the local Docker engine."""

    name: str


@dataclass(frozen=True)
class Unavailable:
    """Something that was asked for, and cannot be audited."""

    name: str
    reason: str


Item = Path | Package | EngineImage | Unavailable
"""A path is a wheel, a conda package, a saved image or a single binary."""
