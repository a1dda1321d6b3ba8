"""Tells which files a command had not finished when it failed or was stopped.

After `python generate.py >table.h` has failed halfway, make takes table.h to be up to date. So a
build that resumes must first remove such files.
"""

import os
from contextlib import suppress

from .log import Log
from .records import Use

FileId = tuple[int, int]
"""A device and an inode."""


def _file_id(path: bytes) -> FileId | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return None


def _open_files(thread: int) -> set[FileId | None]:
    folder = b"/proc/%d/fd/" % thread
    with suppress(OSError):
        return {_file_id(folder + descriptor) for descriptor in os.listdir(folder)} - {None}
    return set()


class UnfinishedFiles:
    """A file is finished once its writer has closed it, and has then succeeded or gone on.

    Closing it is not enough, as a program that is failing closes its files too.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._by_thread: dict[int, set[bytes]] = {}

    def begins(self, thread: int, path: bytes) -> None:
        """A thread is about to write a file from its start."""
        self.goes_on(thread)
        self._by_thread.setdefault(thread, set()).add(path)
        self._log.mark(Use.BEGIN, path)

    def goes_on(self, thread: int) -> None:
        """A thread starts another file, program or thread."""
        if not (paths := self._by_thread.get(thread)):
            return
        still_open = _open_files(thread)
        for path in [path for path in paths if _file_id(path) not in still_open]:
            paths.remove(path)
            self._log.mark(Use.FINISH, path)

    def ends(self, thread: int, status: int) -> None:
        """A thread has ended, with a status as `waitpid` gives it."""
        for path in self._by_thread.pop(thread, ()):
            if status == 0:
                self._log.mark(Use.FINISH, path)
