"""The ranges of functions, from the unwind table of an ELF file."""

import struct

import numpy as np

from simdwheel.verify.binary.arrays import Ints, distinct, ints, joined
from simdwheel.verify.binary.formats.image import Blob

_KINDS = {0x2: "<u2", 0x3: "<u4", 0x4: "<i8", 0xA: "<i2", 0xB: "<i4", 0xC: "<i8"}
_RELATIVE = 0x10


def _kind(encoding: int, word: int) -> str:
    return _KINDS.get(encoding & 0xF, f"<i{word}")


def _encoding(blob: Blob, record: int, word: int) -> int:
    """How the records that share one CIE store their addresses."""
    augmentation = blob.text(record + 9)
    if not augmentation.startswith("z"):
        return 0
    at = record + 10 + len(augmentation)
    for _ in ("code alignment", "data alignment", "return register", "length"):
        at = blob.leb128(at)[1]
    for letter in augmentation[1:]:
        if letter in "RPL":
            encoding: int = blob.unpack("B", at)[0]
            if letter == "R":
                return encoding
            at += 1 + (np.dtype(_kind(encoding, word)).itemsize if letter == "P" else 0)
    return 0


def function_ranges(
    blob: Blob, address: int, offset: int, size: int, word: int
) -> tuple[Ints, Ints]:
    """The start and end of each function in the `.eh_frame` at `offset`."""
    table = blob.part(offset, size, "the unwind table")
    length_at = struct.Struct("<I").unpack_from
    found, at = [], 0
    while at + 16 <= size and (length := length_at(table, at)[0]) and at + 4 + length <= size:
        found.append(at)
        at += 4 + length
    records = ints(found) + offset
    back = blob.gather("<u4", records + 4)
    records, parents = records[back != 0], (records + 4 - back)[back != 0]
    common = distinct(parents)
    encodings = ints(_encoding(blob, parent, word) for parent in common.tolist())
    starts, ends = [], []
    for encoding in set(encodings.tolist()):
        fields = records[encodings[np.searchsorted(common, parents)] == encoding] + 8
        kind = _kind(encoding, word)
        start = blob.gather(kind, fields)
        if encoding & 0x70 == _RELATIVE:
            start += fields - offset + address
        starts.append(start)
        ends.append(start + blob.gather(kind, fields + np.dtype(kind).itemsize))
    return joined(starts), joined(ends)
