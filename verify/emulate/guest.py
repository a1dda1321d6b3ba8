"""Runs code in the emulated Python, and leaves a record of how it ended in a folder.

This file runs as a script where simdwheel is not installed, on Python 3.6 or later.
"""

import ctypes
import mmap
import os
import signal
import struct
import sys
import traceback
from pathlib import Path

# The handler of SIGILL is machine code: Python cannot safely run there, and qemu 7 enters it with
# a misaligned stack. A descriptor and the name of the memory map follow it. It writes the start
# of its siginfo, the map, and 15 bytes from the faulting address.
_HANDLERS = {
    "x86_64": (
        "488b5e10 8b3d41000000 ba18000000 b801000000 0f05"  # write(fd, info, 24)
        "89fd 488d3d30000000 31f6 b802000000 0f05"  # maps = open(name, O_RDONLY)
        "89ef 89c6 31d2 41ba00000001 b828000000 0f05"  # sendfile(fd, maps, NULL, 1 << 24)
        "4889de ba0f000000 b801000000 0f05 c3"  # write(fd, info->si_addr, 15)
    ),
    "aarch64": (
        "290840f9 60020018 020380d2 080880d2 010000d4"
        "01020010 020080d2 080780d2 010000d4"
        "e10300aa 40010018 0320a0d2 e80880d2 010000d4"
        "c0000018 e10309aa e20180d2 080880d2 010000d4 c0035fd6"
    ),
}
_SIGINFO, _RESET_HANDLER = 4, 0x80000000
_STARTS_A_PROGRAM = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")


def _watch_for_faults(record: Path) -> mmap.mmap:
    descriptor = os.open(str(record), os.O_WRONLY | os.O_CREAT)
    page = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    page.write(bytes.fromhex(_HANDLERS[os.uname().machine]))
    page.write(struct.pack("<i", descriptor) + b"/proc/self/maps\0")
    address = ctypes.addressof(ctypes.c_char.from_buffer(page))
    # Once the handler returns, the instruction faults again and ends the process.
    action = struct.pack("<Q128xI12x", address, _SIGINFO | _RESET_HANDLER)
    ctypes.CDLL(None).sigaction(signal.SIGILL, action, None)
    return page


def _main(folder: Path) -> None:
    def note_programs(event: str, arguments: object) -> None:
        if event in _STARTS_A_PROGRAM:
            (folder / "programs").touch()

    if hasattr(sys, "addaudithook"):
        sys.addaudithook(note_programs)
    source = (folder / "code").read_bytes()
    (folder / "started").touch()
    try:
        exec(compile(source, "<code>", "exec"), {"__name__": "__main__"})
    except Exception as error:
        text = "".join(traceback.format_exception_only(type(error), error))
        (folder / "exception").write_bytes(text.encode(errors="replace"))
        traceback.print_exc()
        sys.exit(1)
    finally:
        (folder / "maps").write_bytes(Path("/proc/self/maps").read_bytes())


if __name__ == "__main__":
    _folder = Path(sys.argv[1])
    # The page must outlast the interpreter, as libraries run code at exit.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_watch_for_faults(_folder / "fault")))
    sys.path[0] = ""
    sys.argv[:] = ["-c"]
    _main(_folder)
