"""Watches the files that the command writes, with inotify."""

import ctypes
import errno
import fcntl
import os
import signal
import struct
from contextlib import suppress

from .libc import libc
from .log import Log

_IN_CLOSE_WRITE, _IN_MOVED_TO = 0x8, 0x80
_INOTIFY_EVENT = struct.Struct("=i8xI")  # The watch, and the length of the name that follows.
_BUFFER_SIZE = 4096


class Writers:
    """Tells the command's writes to a file from those of other processes, such as an editor.

    inotify reports each time that a writer closes the file, or that a rename replaces it, but does
    not say who did so. The command's own are known in advance, so any others are foreign.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._paths: dict[tuple[int, bytes], bytes] = {}
        """Each file that the command has written, by the watch on its folder and its name."""
        self._events_due: dict[tuple[int, bytes], int] = {}
        self._inotify = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._inotify >= 0:
            signal.signal(signal.SIGIO, lambda *_: self.take_events())
            fcntl.fcntl(self._inotify, fcntl.F_SETOWN, os.getpid())
            fcntl.fcntl(self._inotify, fcntl.F_SETFL, os.O_NONBLOCK | os.O_ASYNC)

    def _watch(self, path: bytes) -> tuple[int, bytes]:
        """The key of a file. Its watch is negative if the folder cannot be watched."""
        folder, name = os.path.split(path)
        watch = libc.inotify_add_watch(self._inotify, folder, _IN_CLOSE_WRITE | _IN_MOVED_TO)
        if watch < 0 and ctypes.get_errno() in (errno.EBADF, errno.ENOSPC):
            self._log.blind("a limit in /proc/sys/fs/inotify was reached")
        return watch, name

    def expect(self, path: bytes, *, renamed_from: bytes = b"") -> None:
        """Note that the command is about to open a file for writing, or to rename one to it."""
        if not renamed_from and os.path.islink(path):
            path = os.path.realpath(path)
        if path.startswith(b"/dev/") and not path.startswith(b"/dev/shm/"):
            return
        # A file that is renamed while it is open is closed under its new name.
        still_open = self._events_due.pop(self._watch(renamed_from), 0) if renamed_from else 0
        key = self._watch(path)
        # inotify merges equal events that follow each other. Those of a second watch part them.
        libc.inotify_add_watch(self._inotify, path, _IN_CLOSE_WRITE)
        self._paths[key] = path
        self._events_due[key] = self._events_due.get(key, 0) + still_open + 1

    def take_events(self) -> None:
        """Log what has happened to the files since the last call."""
        with suppress(OSError):  # No event is left.
            while events := os.read(self._inotify, _BUFFER_SIZE):
                while events:
                    watch, length = _INOTIFY_EVENT.unpack_from(events)
                    end = _INOTIFY_EVENT.size + length
                    self._count((watch, events[_INOTIFY_EVENT.size : end].rstrip(b"\0")))
                    events = events[end:]

    def _count(self, key: tuple[int, bytes]) -> None:
        if key not in self._events_due:
            return
        if not self._events_due[key]:
            self._log.written_by_another(self._paths[key])
            return
        self._events_due[key] -= 1
        if not self._events_due[key]:
            self._log.closed(self._paths[key])
