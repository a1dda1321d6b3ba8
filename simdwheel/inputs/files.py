"""Short texts that stand for what is at a path, so that two moments can be compared."""

import os
import stat
import time

from simdwheel import store
from simdwheel.inputs.tracer.records import digest, stamp

ABSENT = ""
FOLDER = "folder"
LINK = "-> "
"""Starts the state of a link, and is followed by its target."""
UNSTEADY = "changed while in use"
"""Recorded for what another process changed during a stage. Nothing ever has this state."""

_USUAL_MODES = (0o644, 0o755)
# A file system's clock ticks this slowly at worst, so a later write might leave the same stamp.
_TICK_NANOSECONDS = 20_000_000
_digests: dict[tuple[int | str, str], str] = {}
"""By the device and the stamp, so that a command reads a file once, under all its names."""


def _digest(path: str, status: os.stat_result) -> str:
    key = (status.st_dev if status.st_ino else path, stamp(status))  # Some disks have no inodes.
    if key in _digests:
        return _digests[key]
    try:
        found = digest(path)
    except PermissionError:
        return "unreadable"
    if time.time_ns() - status.st_ctime_ns > _TICK_NANOSECONDS:
        _digests[key] = found
    return found


def content(path: store.AnyPath) -> str:
    """What a path leads to. For a file that is a digest, with `x` after it if it is executable."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ABSENT
    if stat.S_ISDIR(status.st_mode):
        return FOLDER
    if not stat.S_ISREG(status.st_mode):
        return "special"
    return _digest(os.fspath(path), status) + ("x" if status.st_mode & stat.S_IXUSR else "")


def state(path: store.AnyPath) -> str:
    """The same, but a link to a folder is known by its target, as a program may resolve it."""
    found = content(path)
    if found in (FOLDER, ABSENT) and os.path.islink(path):
        return LINK + os.readlink(path)
    return found


def permissions(path: store.AnyPath) -> str:
    """The mode in octal, as ssh refuses a key that others can read. Empty for a usual one."""
    try:
        mode = stat.S_IMODE(os.stat(path).st_mode)
    except (OSError, ValueError):
        return ""
    return "" if mode in _USUAL_MODES else f"{mode:o}"


def link_text(path: store.AnyPath) -> str:
    """What a symbolic link holds. Empty for anything else."""
    try:
        return os.readlink(path)
    except (OSError, ValueError):
        return ""


def stamp_of(path: store.AnyPath) -> str:
    """The stamp of what a path leads to, as the tracer logs it."""
    try:
        return stamp(os.stat(path))
    except (OSError, ValueError):
        return ABSENT


def without_mode(state: str) -> str:
    """A state, less the executable bit, which an archive or a checkout on Windows may lose."""
    return state if state.startswith(LINK) else state.removesuffix("x")
