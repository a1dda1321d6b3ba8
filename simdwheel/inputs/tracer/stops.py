"""Reads the arguments of a stopped thread, and decides what its system call does with a path."""

import ctypes
import errno
import os
import signal
import struct
import sys
from contextlib import suppress

from .interpreters import interpreter_of
from .libc import libc
from .log import KERNELS_FOLDERS, Log
from .records import CHANGES, IMPORT_SIGNAL, PAUSE_SIGNAL, PIP_SIGNAL, RESUME_SIGNAL, Use
from .system_calls import CALLS_THAT_WRITE, CWD, OPEN, OPEN_HOW, RUN, SYSTEM_CALLS
from .unfinished import UnfinishedFiles
from .writers import Writers

# pip tells the index which Linux and which Rust this machine has, and picks nothing by that. In a
# `--find-links` folder it may also ask about each archive, but it opens only those that it takes.
_ONLY_DESCRIBED_BY_PIP = rb"/etc(/[^/]*[-_](release|version))?|/usr/lib/os-release|.*/rustc"
_ONLY_PROBED_BY_PIP = rb"/etc/[^/]+|.*\.(whl|tar\.gz|zip)"
_RUSTS_VERSION = b"rustc\0--version\0"

_AT_FDCWD = -100 & 0xFFFFFFFF
_PTRACE_GET_SYSCALL_INFO = 0x420E
_SYSCALL_INFO = struct.Struct("=4xI16xQ6Q")  # The architecture, the number and the arguments.
_PAGE = 4096
_OWN_FOLDER = b"/proc/self/cwd/"
_SECONDS_TO_CLEAN_UP = 3
_MOST_INTERPRETERS = 5  # The kernel's own limit.


def _arguments(thread: int) -> bytes:
    """Each is ended by a NUL."""
    with open(b"/proc/%d/cmdline" % thread, "rb") as file:
        return file.read()


class Tracer:
    """Handles the stops of all threads."""

    def __init__(self, log: Log, column: int, architecture: int) -> None:
        self._log, self._architecture = log, architecture
        self._calls = {call[column]: call[2] for call in SYSTEM_CALLS.values()}
        self._calls_that_write = {SYSTEM_CALLS[name][column] for name in CALLS_THAT_WRITE}
        self.writers = Writers(log)
        self.unfinished = UnfinishedFiles(log)
        self._info = ctypes.create_string_buffer(_SYSCALL_INFO.size)
        self._buffer = ctypes.create_string_buffer(_PAGE)
        self._local = (ctypes.c_ulong * 2)(ctypes.addressof(self._buffer), _PAGE)
        self._remote = (ctypes.c_ulong * 2)()
        self._importing: set[int] = set()
        self._mode = RESUME_SIGNAL
        """The latest signal."""
        self._programs: set[bytes] = set()
        self._ignored: set[int] = set()
        self._describing: set[int] = set()
        """Those that run `git describe`, which lists the branches too, and uses only the tags."""
        self.threads: set[int] = set()

    def _fetch(self, thread: int, address: int, size: int) -> None:
        """Copy a thread's memory to the start of the buffer."""
        self._remote[:] = [address, size]
        if libc.process_vm_readv(thread, self._local, 1, self._remote, 1, 0) < 0:
            raise OSError(ctypes.get_errno(), "process_vm_readv")

    def _string(self, thread: int, address: int) -> bytes:
        """A page at a time, as the next one may not be mapped. No path is longer than a page."""
        size = _PAGE - address % _PAGE
        self._fetch(thread, address, size)
        if len(text := self._buffer.value) < size:
            return text
        self._fetch(thread, address + size, _PAGE)
        return text[:size] + self._buffer.value

    def _path(self, thread: int, folder: int, address: int) -> bytes:
        """The absolute path that an argument names. Empty if it names none."""
        path = self._string(thread, address)
        if path.startswith(_OWN_FOLDER):  # Bazel names its files so.
            folder, path = _AT_FDCWD, path[len(_OWN_FOLDER) :]
        if not path or path[0] == ord("/"):
            return path
        link = b"cwd" if folder == _AT_FDCWD else b"fd/%d" % folder
        return os.readlink(b"/proc/%d/%s" % (thread, link)) + b"/" + path

    def _uses_of_open(self, thread: int, path: bytes, flags: int) -> tuple[bytes, ...]:
        is_refused = flags & os.O_CREAT and flags & os.O_EXCL and os.path.lexists(path)
        if flags & os.O_PATH or is_refused:
            return (Use.PROBE,)
        if flags & os.O_TRUNC:
            return (Use.WRITE,)
        if flags & os.O_WRONLY:
            return (Use.EDIT,)
        if flags & (os.O_RDWR | os.O_CREAT):
            return (Use.READ, Use.EDIT)
        if flags & os.O_DIRECTORY and thread in self._importing:
            self._importing.remove(thread)
            return (Use.IMPORT,)
        if flags & os.O_DIRECTORY and self._mode == PIP_SIGNAL:
            return (Use.SEARCH,)
        if flags & os.O_NOFOLLOW and self._mode == PIP_SIGNAL:
            return (Use.PROBE,)  # pip opens the folder above its cache so, to learn who owns it.
        return (Use.READ,)

    def system_call(self, thread: int) -> None:
        """Log the paths of the call at which a thread has stopped."""
        info = self._info
        if libc.ptrace(_PTRACE_GET_SYSCALL_INFO, thread, len(info), ctypes.addressof(info)) < 0:
            if ctypes.get_errno() != errno.ESRCH:
                self._log.blind("tracing needs Linux 5.3 or later")
            return
        architecture, number, *args = _SYSCALL_INFO.unpack_from(info)
        if architecture != self._architecture:
            self._log.blind("it ran a 32-bit program")
            return
        earlier_path = b""
        for use, folder_at, path_at in self._calls.get(number, ()):
            folder = _AT_FDCWD if folder_at == CWD else args[folder_at] & 0xFFFFFFFF
            try:
                path = self._path(thread, folder, args[path_at])
                if use is OPEN:
                    uses = self._uses_of_open(thread, path, args[path_at + 1])
                elif use is OPEN_HOW:
                    self._fetch(thread, args[2], 8)
                    flags = int.from_bytes(self._buffer.raw[:8], sys.byteorder)
                    uses = self._uses_of_open(thread, path, flags)
                else:
                    uses = (use,)
            except PermissionError:
                self._log.blind("it ran a program that forbids tracing")
                return
            except OSError as error:
                if error.errno == errno.ENOSYS:
                    self._log.blind("this kernel lacks process_vm_readv")
                return  # Otherwise the arguments are invalid, or the thread was killed.
            if uses[-1] in CHANGES:
                self.writers.take_events()  # They came before this change.
            is_written = uses[-1] in (Use.WRITE, Use.EDIT) and number in self._calls_that_write
            if is_written and self._mode == RESUME_SIGNAL:
                self.writers.expect(path, renamed_from=earlier_path)
                # A rename gives a whole file at once. What is appended to is a log, as Ninja's.
                is_new = uses[-1] == Use.WRITE or not os.path.lexists(path)
                appends = use is OPEN and args[path_at + 1] & os.O_APPEND
                if is_new and not (earlier_path or appends):
                    self.unfinished.begins(thread, path)
            for each in uses:
                self._note(thread, each, path)
            earlier_path = path

    def _note(self, thread: int, use: bytes, path: bytes) -> None:
        if path == IMPORT_SIGNAL:
            self._importing.add(thread)
        elif path in (PAUSE_SIGNAL, PIP_SIGNAL, RESUME_SIGNAL):
            self._mode = path
        elif self._counts(thread, use, path):
            self._log.note(Use.READ if use is RUN else use, path)
            if use is RUN and path not in self._programs:
                self._note_interpreters(thread, path)

    def _counts(self, thread: int, use: bytes, path: bytes) -> bool:
        if not path or self._mode == PAUSE_SIGNAL or path.startswith(KERNELS_FOLDERS):
            return False
        if thread in self._describing and (b"/refs/heads" in path or b"/refs/remotes" in path):
            return False
        if self._mode != PIP_SIGNAL:
            return True
        import re

        if use == Use.PROBE and re.fullmatch(_ONLY_PROBED_BY_PIP, path):
            return False
        return thread not in self._ignored and not re.fullmatch(_ONLY_DESCRIBED_BY_PIP, path)

    def _note_interpreters(self, thread: int, program: bytes) -> None:
        """The kernel opens these itself, with no system call."""
        for _ in range(_MOST_INTERPRETERS):
            if not (interpreter := interpreter_of(program)):
                return
            self._programs.add(program)
            with suppress(OSError):
                program = os.path.join(os.readlink(b"/proc/%d/cwd" % thread), interpreter)
                self._note(thread, Use.PROBE, program)

    def new_program(self, thread: int) -> None:
        """Log what a thread now runs, which binfmt_misc may have chosen."""
        with suppress(OSError):
            program = os.readlink(b"/proc/%d/exe" % thread)
            if self._mode == PIP_SIGNAL and _arguments(thread).endswith(_RUSTS_VERSION):
                self._ignored.add(thread)
            if program.endswith(b"/git"):
                words = _arguments(thread).split(b"\0")
                if b"describe" in words and b"--all" not in words:
                    self._describing.add(thread)
            self._note(thread, Use.PROBE, program)

    def thread_ends(self, thread: int, status: int) -> None:
        """Forget a thread, as another may get its number."""
        for threads in (self.threads, self._ignored, self._describing):
            threads.discard(thread)
        self.unfinished.ends(thread, status)

    def end_daemons(self) -> None:
        """Stop servers that the command started, whose system calls would fail without a tracer.

        What is left after a few seconds is killed with this process.
        """
        for thread in self.threads:
            with suppress(OSError):
                if os.getpgid(thread) != os.getpgrp():
                    os.kill(thread, signal.SIGTERM)
        signal.alarm(_SECONDS_TO_CLEAN_UP)
