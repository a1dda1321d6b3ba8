"""Ports: a project's source, patches and settings, kept together in builders/ports/."""

from importlib.resources import files
from pathlib import Path


def port_folders() -> dict[str, Path]:
    """The folder of each port, by its name."""
    root = Path(str(files("simdwheel.builders")), "ports")
    return {file.parent.name: file.parent for file in sorted(root.glob("*/port.yaml"))}


def moved_patch(path: Path) -> Path:
    """A patch that a matrix names in builders/patches/, though it now lies in a port."""
    if path.parent.parts[-2:] != ("builders", "patches") or path.exists():
        return path
    moved = (folder / path.name for folder in port_folders().values())
    return next((file for file in moved if file.exists()), path)
