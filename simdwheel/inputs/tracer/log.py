"""Writes the records, each with the state in which the tracer finds its path."""

import errno
import os
from contextlib import suppress

from .records import CHANGES, Use, digest, stamp

KERNELS_FOLDERS = (b"/proc/", b"/sys/")
_MOST_LINKS = 40  # The kernel's own limit.


class Log:
    """It is not buffered, so that a killed build has a record of all that it read."""

    def __init__(self, name: str) -> None:
        self._file = os.open(name, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._noted: set[bytes] = set()
        self._changed: set[bytes] = set()
        self._real: dict[bytes, bytes] = {}
        """Where each path that has been walked leads."""

    def _write_once(self, use: bytes, path: bytes, text: bytes = b"") -> None:
        if (record := b"\0".join((use, path, text, b"", b""))) not in self._noted:
            self._noted.add(record)
            os.write(self._file, record)

    def blind(self, reason: str) -> None:
        self._write_once(Use.BLIND, reason.encode())

    def mark(self, use: bytes, path: bytes) -> None:
        """Log a use, without the path's state."""
        os.write(self._file, b"\0".join((use, path, b"", b"", b"")))

    def closed(self, path: bytes) -> None:
        """Log the stamp with which the command has left a file."""
        with suppress(OSError):
            record = (Use.CLOSE, path, path, stamp(os.stat(path)).encode(), b"")
            os.write(self._file, b"\0".join(record))

    def written_by_another(self, path: bytes) -> None:
        self._write_once(Use.FOREIGN_WRITE, path, path)

    def _walk(self, path: bytes, links_left: int = _MOST_LINKS) -> bytes | None:
        """Resolve a path as the kernel does, and log each link on the way. None if it is absent.

        The root is the empty path.
        """
        if not path or path in self._real:
            return self._real.get(path, b"")
        above, _, name = path.rpartition(b"/")
        if (folder := self._walk(above, links_left)) is None:
            return None
        real: bytes | None
        if name in (b"", b"."):
            real = folder
        elif name == b"..":
            real = folder.rpartition(b"/")[0]
        else:
            real = self._follow(folder, name, links_left)
        if real is not None:
            self._real[path] = real
        return real

    def _follow(self, folder: bytes, name: bytes, links_left: int) -> bytes | None:
        """Where one name in a real folder leads."""
        path = folder + b"/" + name
        if path.startswith(KERNELS_FOLDERS) or not links_left:
            return None  # `/proc/self` is another folder to this process.
        try:
            text = os.readlink(path)
        except OSError as error:
            return path if error.errno == errno.EINVAL else None
        self._write_once(Use.LINK, path, text)
        return self._walk(os.path.join(folder + b"/", text), links_left - 1)

    def note(self, use: bytes, path: bytes) -> None:
        """Log what is at a path, before the process gets to it."""
        if use in CHANGES or use + path not in self._noted:
            self._write_use(use, path)
        if use in (Use.WRITE, Use.MOVE) and os.path.islink(path):
            # The paths that went through this link may lead elsewhere from now on.
            self._noted.clear()
            self._real.clear()

    def _write_use(self, use: bytes, path: bytes) -> None:
        self._noted.add(use + path)
        try:
            handle = os.open(path, os.O_PATH)
        except OSError:
            target, state = b"", ""
        else:
            target, state = os.readlink(b"/proc/self/fd/%d" % handle), stamp(os.fstat(handle))
            os.close(handle)
            if use in (Use.READ, Use.IMPORT, Use.SEARCH):
                with suppress(OSError):
                    state = "/" + "/".join(map(os.fsdecode, os.listdir(path)))
            elif use in CHANGES and path not in self._changed and os.path.isfile(path):
                with suppress(OSError):
                    state += f" {digest(path)}"
        if use in CHANGES:
            self._changed.add(path)
        if target != path and path.startswith(b"/"):
            with suppress(RecursionError):  # No file has a path of a thousand parts.
                self._walk(path)
        os.write(self._file, b"\0".join((use, path, target, os.fsencode(state), b"")))
