"""The little that the ledger must know of object files, static libraries and binaries."""

import hashlib
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

_ARCHIVE, _THIN_ARCHIVE = b"!<arch>\n", b"!<thin>\n"
_HEADER_BYTES = 60
# An ELF note: name size 4, any content size, type NT_GNU_BUILD_ID. Stripping keeps it.
_BUILD_ID = re.compile(rb"\x04\0\0\0[\x08\x10\x14]\0\0\0\x03\0\0\0GNU\0(.{8})", re.DOTALL)
_CHUNK = 1 << 20


def members(archive: Path) -> Iterator[tuple[str, str]]:
    """The name and the sha256 of each object in a static library."""
    with archive.open("rb") as file:
        magic, long_names = file.read(len(_ARCHIVE)), b""
        while magic in (_ARCHIVE, _THIN_ARCHIVE):
            header = file.read(_HEADER_BYTES)
            if len(header) < _HEADER_BYTES or not header[48:58].strip().isdigit():
                return
            name, size = header[:16].rstrip(), int(header[48:58])
            is_table = name in (b"/", b"//", b"/SYM64/")
            data = file.read(size + size % 2)[:size] if is_table or magic == _ARCHIVE else None
            if name == b"//":
                long_names = data or b""
            if is_table:
                continue
            if long := re.match(rb"/(\d+)", name):
                name = re.split(rb"/\n|\0", long_names[int(long[1]) :], maxsplit=1)[0]
            text = name.rstrip(b"/").decode(errors="replace")
            if data is None:
                path = archive.parent / text
                data = path.read_bytes() if path.is_file() else b""
            yield Path(text).name, hashlib.sha256(data).hexdigest()


def build_id(file: IO[bytes]) -> bytes | None:
    """The start of the identifier that the linker gave a binary, if it gave one."""
    window = b""
    while chunk := file.read(_CHUNK):
        window = window[-32:] + chunk
        if found := _BUILD_ID.search(window):
            return found[1]
    return None


def binaries_in(wheel: Path) -> dict[str, bytes | None]:
    """The linked ELF and PE files in a wheel, with their build ids."""
    found = {}
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            with archive.open(member) as file:
                head = file.read(64)
                is_elf = head[:4] == b"\x7fELF" and head[16:18] in (b"\2\0", b"\3\0")
                if is_elf or (head[:2] == b"MZ" and b"\0" in head):
                    found[member.filename] = build_id(file) if is_elf else None
    return found
