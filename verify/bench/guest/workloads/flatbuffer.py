"""Just enough of a FlatBuffers writer for a TensorFlow Lite model, to need no package for it.

A table is a dict by field number. Its values are `Inline` scalars, tables, lists of tables,
or `Vector`s.
"""

import struct
from typing import Any, Dict, List, NamedTuple

# Weights are read in place by vector loads.
_ALIGNMENT = 16


class Inline(NamedTuple):
    """A number of at most four bytes, with its `struct` code."""

    code: str
    value: float


class Vector(NamedTuple):
    """Packed items, and how many they are."""

    length: int
    data: bytes


def _pad(out: bytearray, alignment: int, before: int = 0) -> int:
    out.extend(bytes(-(len(out) + before) % alignment))
    return len(out)


def _link(out: bytearray, slot: int, value: Any) -> None:
    """Offsets only point forward, so a child is written after the slot that refers to it."""
    struct.pack_into("<I", out, slot, _write(out, value) - slot)


def _table(out: bytearray, fields: Dict[int, Any]) -> int:
    count = max(fields, default=-1) + 1
    slots = {number: 4 + 4 * index for index, number in enumerate(fields)}
    vtable = _pad(out, 2)
    places = [slots.get(number, 0) for number in range(count)]
    out.extend(struct.pack(f"<{count + 2}H", 4 + 2 * count, 4 + 4 * len(fields), *places))
    start = _pad(out, 4)
    out.extend(struct.pack("<i", start - vtable) + bytes(4 * len(fields)))
    for number, value in fields.items():
        if isinstance(value, Inline):
            struct.pack_into("<" + value.code, out, start + slots[number], value.value)
        else:
            _link(out, start + slots[number], value)
    return start


def _tables(out: bytearray, tables: List[Any]) -> int:
    start = _pad(out, 4)
    out.extend(struct.pack("<I", len(tables)) + bytes(4 * len(tables)))
    for index, table in enumerate(tables):
        _link(out, start + 4 + 4 * index, table)
    return start


def _write(out: bytearray, value: Any) -> int:
    if isinstance(value, Vector):
        start = _pad(out, _ALIGNMENT, before=4)
        # The zero ends a string, and does no harm after other vectors.
        out.extend(struct.pack("<I", value.length) + value.data + b"\0")
        return start
    return _table(out, value) if isinstance(value, dict) else _tables(out, value)


def serialise(root: Dict[int, Any], identifier: bytes) -> bytes:
    """A whole buffer."""
    out = bytearray(bytes(4) + identifier)
    _link(out, 0, root)
    return bytes(out)
