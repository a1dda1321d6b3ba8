"""Opens a binary of any format."""

import mmap
import os
from pathlib import Path

from simdwheel.verify.binary.formats import elf, macho, pe
from simdwheel.verify.binary.formats.image import Blob, FormatError, Image
from simdwheel.verify.binary.formats.magic import HEAD, format_of

_READERS = {"elf": elf.read, "pe": pe.read, "macho": macho.read}


def map_file(path: Path) -> Blob:
    """A file's bytes, paged in only as they are read."""
    with path.open("rb") as file:
        if not file.read(1):
            raise FormatError("it is empty")
        if os.name == "nt":  # Windows could not delete the file while it is mapped.
            return Blob(memoryview(path.read_bytes()))
        return Blob(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))


def release(blob: Blob) -> None:
    """Give back the pages read so far, which keeps a big library from filling the memory."""
    if isinstance(blob.view.obj, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        blob.view.obj.madvise(mmap.MADV_DONTNEED)


def parts(blob: Blob) -> list[Blob]:
    """One part for each architecture in a file."""
    return macho.slices(blob) if format_of(bytes(blob.view[:HEAD])) == "macho" else [blob]


def read_image(part: Blob, *, links_only: bool = False) -> Image:
    """Parse one of the `parts` of a file."""
    head = bytes(part.view[:HEAD])
    kind = "macho" if head.startswith(b"!<arch>") else format_of(head)
    if kind is None:
        raise FormatError("it is truncated or corrupt: it has no ELF, PE or Mach-O header")
    try:
        return _READERS[kind](part, links_only=links_only)
    except (LookupError, OverflowError) as error:
        raise FormatError("it is corrupt: a table holds an impossible value") from error
