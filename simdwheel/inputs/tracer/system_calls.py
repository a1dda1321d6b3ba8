"""The system calls that take a path, and the seccomp filter that stops a process at them."""

import ctypes
import errno
import struct

from .libc import libc
from .records import Use

OPEN, OPEN_HOW = b"open", b"open_how"
"""In place of a `Use`, for the calls whose flags decide."""
RUN = b"run"
"""In place of `Use.READ`, for a program. The kernel opens its interpreter too."""
CWD = -1
# For each system call: its numbers on x86-64 and aarch64, and for each path that it takes, the use
# and the positions of the folder's descriptor and of the path among the arguments.
SYSTEM_CALLS = {
    "open": (2, None, [(OPEN, CWD, 0)]),
    "openat": (257, 56, [(OPEN, 0, 1)]),
    "openat2": (437, 437, [(OPEN_HOW, 0, 1)]),
    "creat": (85, None, [(Use.WRITE, CWD, 0)]),
    "execve": (59, 221, [(RUN, CWD, 0)]),
    "execveat": (322, 281, [(RUN, 0, 1)]),
    "stat": (4, None, [(Use.PROBE, CWD, 0)]),
    "lstat": (6, None, [(Use.PROBE, CWD, 0)]),
    "newfstatat": (262, 79, [(Use.PROBE, 0, 1)]),
    "statx": (332, 291, [(Use.PROBE, 0, 1)]),
    "access": (21, None, [(Use.PROBE, CWD, 0)]),
    "faccessat": (269, 48, [(Use.PROBE, 0, 1)]),
    "faccessat2": (439, 439, [(Use.PROBE, 0, 1)]),
    "readlink": (89, None, [(Use.PROBE, CWD, 0)]),
    "readlinkat": (267, 78, [(Use.PROBE, 0, 1)]),
    "chdir": (80, 49, [(Use.PROBE, CWD, 0)]),
    "truncate": (76, 45, [(Use.EDIT, CWD, 0)]),
    "chmod": (90, None, [(Use.ATTRIBUTES, CWD, 0)]),
    "fchmodat": (268, 53, [(Use.ATTRIBUTES, 0, 1)]),
    "fchmodat2": (452, 452, [(Use.ATTRIBUTES, 0, 1)]),
    "chown": (92, None, [(Use.ATTRIBUTES, CWD, 0)]),
    "lchown": (94, None, [(Use.ATTRIBUTES, CWD, 0)]),
    "fchownat": (260, 54, [(Use.ATTRIBUTES, 0, 1)]),
    "utime": (132, None, [(Use.ATTRIBUTES, CWD, 0)]),
    "utimes": (235, None, [(Use.ATTRIBUTES, CWD, 0)]),
    "utimensat": (280, 88, [(Use.ATTRIBUTES, 0, 1)]),
    "setxattr": (188, 5, [(Use.ATTRIBUTES, CWD, 0)]),
    "lsetxattr": (189, 6, [(Use.ATTRIBUTES, CWD, 0)]),
    "mkdir": (83, None, [(Use.PROBE, CWD, 0), (Use.WRITE, CWD, 0)]),
    "mkdirat": (258, 34, [(Use.PROBE, 0, 1), (Use.WRITE, 0, 1)]),
    "rmdir": (84, None, [(Use.WRITE, CWD, 0)]),
    "unlink": (87, None, [(Use.WRITE, CWD, 0)]),
    "unlinkat": (263, 35, [(Use.WRITE, 0, 1)]),
    "symlink": (88, None, [(Use.WRITE, CWD, 1)]),
    "symlinkat": (266, 36, [(Use.WRITE, 1, 2)]),
    "link": (86, None, [(Use.READ, CWD, 0), (Use.ATTRIBUTES, CWD, 0), (Use.WRITE, CWD, 1)]),
    "linkat": (265, 37, [(Use.READ, 0, 1), (Use.ATTRIBUTES, 0, 1), (Use.WRITE, 2, 3)]),
    "rename": (82, None, [(Use.MOVE, CWD, 0), (Use.WRITE, CWD, 1)]),
    "renameat": (264, 38, [(Use.MOVE, 0, 1), (Use.WRITE, 2, 3)]),
    "renameat2": (316, 276, [(Use.MOVE, 0, 1), (Use.WRITE, 2, 3)]),
}
# Each machine's column in that table, and its AUDIT_ARCH constant.
MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
CALLS_THAT_WRITE = ("open", "openat", "openat2", "creat", "rename", "renameat", "renameat2")
"""Those that give a file new content, which inotify then reports."""
_IO_URING_SETUP = 425
_AT_EMPTY_PATH = 0x1000
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_MODE_FILTER = 22, 38, 2


def filter_program(column: int, architecture: int) -> bytes:
    """The seccomp filter, in classic BPF. It reads a `struct seccomp_data`."""
    load, jump_if_equal, jump_if_set, give = 0x20, 0x15, 0x45, 0x06
    allow, trace, refuse = 0x7FFF0000, 0x7FF00000, 0x50000 | errno.ENOSYS
    program = [(load, 0, 0, 4), (jump_if_equal, 1, 0, architecture), (give, 0, 0, trace)]
    # Files that are opened through io_uring would go unseen. Programs do without it.
    program += [(load, 0, 0, 0), (jump_if_equal, 0, 1, _IO_URING_SETUP), (give, 0, 0, refuse)]
    for name, (*numbers, _) in SYSTEM_CALLS.items():
        if name == "newfstatat":  # With AT_EMPTY_PATH it is glibc's fstat, which takes no path.
            body = [(load, 0, 0, 16 + 8 * 3), (jump_if_set, 0, 1, _AT_EMPTY_PATH)]
            body += [(give, 0, 0, allow), (give, 0, 0, trace)]
        else:
            body = [(give, 0, 0, trace)]
        if isinstance(number := numbers[column], int):
            program += [(jump_if_equal, 0, len(body), number), *body]
    program.append((give, 0, 0, allow))
    return b"".join(struct.pack("=HBBI", *instruction) for instruction in program)


def install_filter(program: bytes) -> bool:
    code = ctypes.create_string_buffer(program)
    header = ctypes.create_string_buffer(
        struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    )
    install = (_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(header), 0, 0)
    # Only root may install a filter and still gain privileges.
    return not libc.prctl(*install) or not (
        libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or libc.prctl(*install)
    )
