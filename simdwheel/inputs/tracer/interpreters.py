"""Finds the files that the kernel opens by itself when it runs a program."""

import os
import struct
from contextlib import suppress

_LONGEST_PATH = 4096
_ELF64, _PT_INTERP = b"\x7fELF\x02", 3
_ELF_HEADER = struct.Struct("=32xQ14xHH")  # e_phoff, e_phentsize and e_phnum.
_PROGRAM_HEADER = struct.Struct("=I4xQ16xQ")  # p_type, p_offset and p_filesz.


def interpreter_of(program: bytes) -> bytes:
    """What the kernel opens to run a file: the path in its `#!` line, or its ELF loader."""
    if not os.path.isfile(program):
        return b""
    with suppress(OSError, IndexError, struct.error), open(program, "rb") as file:
        start = file.read(_LONGEST_PATH)
        if start.startswith(b"#!"):
            return start[2:].partition(b"\n")[0].partition(b"\0")[0].split()[0]
        if start.startswith(_ELF64):
            table, size, count = _ELF_HEADER.unpack_from(start)
            for index in range(count):
                file.seek(table + index * size)
                kind, offset, length = _PROGRAM_HEADER.unpack(file.read(_PROGRAM_HEADER.size))
                if kind == _PT_INTERP:
                    file.seek(offset)
                    return file.read(min(length, _LONGEST_PATH)).partition(b"\0")[0]
    return b""
