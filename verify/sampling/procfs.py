"""Processes and threads, as /proc lists them."""

from pathlib import Path


def stat_fields(path: Path) -> list[bytes]:
    """The fields of a /proc stat file from the state on. Empty for a process that has gone."""
    try:
        return path.read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []


def family(pid: int) -> list[int]:
    """A process and its descendants."""
    children: dict[int, list[int]] = {}
    for folder in Path("/proc").glob("[0-9]*"):
        if fields := stat_fields(folder / "stat"):
            children.setdefault(int(fields[1]), []).append(int(folder.name))
    found = [pid]
    for member in found:
        found += children.pop(member, [])
    return found
