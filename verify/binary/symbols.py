"""Names for places in a binary."""

import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from pycxxfilt import demangle as _demangle

from simdwheel.verify.binary.formats.image import ForeignError, FormatError, Image, NotForCpuError
from simdwheel.verify.binary.formats.reader import map_file, parts, read_image

# The demangler recurses, so a name without bound could overflow its stack.
_LONGEST_MANGLED = 4000
_LONGEST_SHOWN = 300
_RUST_ESCAPES = {
    "LT": "<",
    "GT": ">",
    "RF": "&",
    "BP": "*",
    "LP": "(",
    "RP": ")",
    "C": ",",
    "SP": "@",
}


def _unescape(match: re.Match[str]) -> str:
    return chr(int(match[2], 16)) if match[2] else _RUST_ESCAPES.get(match[1], match[0])


def demangle(name: str) -> str:
    """A C++ or Rust name as its author wrote it, cut short if it is very long."""
    if name.startswith(("_Z", "_R", "?")) and len(name) < _LONGEST_MANGLED:
        try:
            name = _demangle(name) or name
        except ValueError:
            return name[:_LONGEST_SHOWN]
        # Rust's older scheme is C++'s, with escapes and a hash.
        if hashed := re.search(r"::h[0-9a-f]{16}( \(.*\))?$", name):
            name = re.sub(r"(?<!\w)_(?=\$)", "", name[: hashed.start()]).replace("..", "::")
            name = re.sub(r"\$(u([0-7][0-9a-f])|[A-Z]+)\$", _unescape, name)
    return name if len(name) <= _LONGEST_SHOWN else name[: _LONGEST_SHOWN - 3] + "..."


@dataclass(frozen=True)
class _Table:
    image: Image
    starts: list[int]
    ends: list[int]


@lru_cache(maxsize=64)
def _table(path: Path, stamp: tuple[int, int]) -> _Table | None:
    try:
        image = read_image(parts(map_file(path))[0])
    except (OSError, ValueError, FormatError, ForeignError, NotForCpuError):
        return None
    symbols = image.symbols
    chosen = np.flatnonzero(image.inside(symbols.addresses, code=True))
    chosen = chosen[np.lexsort((symbols.sizes[chosen], symbols.addresses[chosen]))]
    starts, sizes = symbols.addresses[chosen], symbols.sizes[chosen]
    # A symbol without a size, as assemblers leave them, lasts until the next known function.
    following = np.append(image.starts, 1 << 62)[np.searchsorted(image.starts, starts, "right")]
    return _Table(image, starts.tolist(), np.where(sizes > 0, starts + sizes, following).tolist())


def _open(path: Path) -> _Table | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return _table(path, (status.st_mtime_ns, status.st_size))


def address_of(path: Path, file_offset: int) -> int | None:
    """The address that a disassembler shows for an offset in a binary."""
    table = _open(path)
    for section in table.image.sections if table else ():
        if 0 <= file_offset - section.offset < section.stored:
            return section.address + file_offset - section.offset
    return None


def function_at(path: Path, file_offset: int) -> str | None:
    """The demangled function at an offset in a binary. None where no symbol covers it."""
    table, address = _open(path), address_of(path, file_offset)
    if table is None or address is None:
        return None
    at = bisect_right(table.starts, address) - 1
    name = table.image.name_at(table.starts[at]) if at >= 0 and address < table.ends[at] else None
    return demangle(name) if name else None
