"""What each opcode form of x86 needs of a CPU, from the table that `make_x86_forms` writes.

A form is an encoding less its operands. A table serves whole arrays of instructions at once, and
hosts for which iced-x86 has no wheel.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simdwheel.levels import X86
from simdwheel.verify.binary.arrays import Bools, Bytes, Ints, ints
from simdwheel.verify.binary.decode import x86_marks as marks
from simdwheel.verify.binary.features import IDLE, masks_for
from simdwheel.verify.binary.formats.image import Blob

TABLE = Path(__file__).with_name("x86_forms.npz")
PADDING = 32
"""The bytes that must follow the code, as fields are read without a check of bounds."""
INVALID, BASELINE = 0, 1
NO_VVVV = 0x100
"""Added to the class of a form with no operand in VEX's `vvvv` field, which must be all ones."""

_LEGACY = 1 << 24
_PREFIXES = (0x66, 0x67, 0xF0, 0xF2, 0xF3, *range(0x40, 0x50))
_LONGEST_OPERAND = 6


class Forms(NamedTuple):
    """The class of each form by its key, and the mask of each class."""

    classes: NDArray[np.uint16]
    masks: list[int]


@cache
def forms(bits: int) -> Forms:
    """The table for 32-bit or 64-bit code."""
    classes = np.zeros(2 * _LEGACY, np.uint16)
    with np.load(TABLE) as table:
        classes[np.cumsum(table[f"steps{bits}"])] = table[f"classes{bits}"]
        needs = [set(line.split()) for line in table["needs"].tolist()]
    masks = [masks_for(X86).of(it - {"idle"}) | IDLE * ("idle" in it) for it in needs]
    return Forms(classes, masks)


def _form(modrm: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """The parts of a ModRM byte that can change which instruction it is."""
    form: NDArray[np.uint32] = (modrm >> 3 & 7) | (modrm & 0xC0 == 0xC0) * np.uint32(8)
    return form


def _vex(code: Blob, starts: Ints) -> tuple[Ints, Bools]:
    """The keys of VEX, EVEX and XOP instructions, and whether each has an operand in `vvvv`."""
    every: NDArray[np.uint64] = np.ndarray(len(code) - 7, "<u8", code.view, 0, (1,))
    raw = every[starts]
    first = raw.astype(np.uint8)
    short, evex = first == 0xC5, first == 0x62
    head = (raw >> np.uint64(8)).astype(np.uint32)
    tail = (raw >> (np.uint8(24) - short * np.uint8(8) + evex * np.uint8(8))).astype(np.uint32)
    # The table, W, L and pp; then EVEX's length and broadcast; then which prefix it is.
    prefix = (head & 7) | (head >> 12 & 8) | (head >> 4 & 0x70)
    prefix = np.where(short, 1 | (head << 4 & 0x70), prefix)
    prefix |= evex * (0x400 | (head >> 13 & 0x380)) | (first == 0x8F) * np.uint32(0x800)
    # Only tables 1 to 3, or XOP's 8 to 10, exist. EVEX has a reserved bit, and zeroes only by mask.
    stray = ~short & ~evex & (head & 0x18 != (first == 0x8F) * 8)
    stray |= evex & ((head & 8 != 0) | (head & 0x870000 == 0x800000))
    prefix |= stray * np.uint32(0xC00)
    keys = np.asarray(prefix << 12 | (tail & 0xFF) << 4 | _form(tail >> 8), np.int64)
    return keys, np.where(short, head, head >> 8) & 0x78 != 0x78


def _legacy(code: Blob, marked: Bytes, opcodes: Ints) -> tuple[Ints, Ints]:
    """The starts and keys of instructions, from the bytes that follow their 0F."""
    starts = np.maximum(opcodes - 1, 0)
    prefixes = np.zeros(len(starts), np.int64)
    bit = np.zeros(256, np.int64)
    bit[[0x66, 0xF2, 0xF3, 0xF0]], bit[0x48:0x50] = (1, 2, 4, 16), 8
    for _ in range(4):
        longer = (starts > 0) & (marked[starts - 1] < marks.LAST)
        longer &= np.isin(code.bytes[starts - 1], _PREFIXES)
        starts -= longer
        prefixes |= bit[code.bytes[starts]] * longer
    raw = code.gather("<u4", opcodes).astype(np.uint32)
    table = (raw & 0xFF == 0x38) + 2 * (raw & 0xFF == 0x3A)
    keys = np.where(table > 0, raw >> 8, raw)
    keys = table << 12 | (keys & 0xFF) << 4 | _form(np.asarray(keys >> 8, np.uint32))
    # 3DNow! has its opcode in its last byte.
    ends = opcodes[late := raw & 0xFF == 0x0F]
    for _ in range(_LONGEST_OPERAND + 1 if len(ends) else 0):
        ends += marked.take(ends, mode="clip") < marks.LAST
    keys[late] = 3 << 12 | code.bytes[ends].astype(np.int64) << 4
    return starts, _LEGACY | prefixes << 14 | keys


def keys_of(code: Blob, marked: Bytes, vex: Ints, escaped: Ints) -> tuple[Ints, Ints, Bools]:
    """From the places marked VEX and EXTENDED: starts, keys, and whether `vvvv` is in use."""
    vex = np.maximum(vex - 1, 0)
    (keys, uses_vvvv), (starts, more) = _vex(code, vex), _legacy(code, marked, escaped)
    uses_vvvv = np.concatenate([uses_vvvv, np.zeros(len(starts), bool)])
    return np.concatenate([vex, starts]), np.concatenate([keys, more]), uses_vvvv


def classify(code: Blob, marked: Bytes, vex: Ints, escaped: Ints, bits: int) -> tuple[Ints, Bytes]:
    """The start and the class of each instruction that may lie above the baseline."""
    starts, keys, uses_vvvv = keys_of(code, marked, vex, escaped)
    classes = forms(bits).classes[keys]
    classes[uses_vvvv & (classes >= NO_VVVV)] = INVALID
    return starts, classes.astype(np.uint8)


def needs_of(instruction: bytes, bits: int = 64) -> int:
    """The features that the first instruction in some bytes needs beyond the baseline."""
    code = Blob(memoryview(instruction + bytes(PADDING)))
    marked = marks.mark(code.bytes, ints([0]), bits)
    kinds = marked[: np.argmax(marked >= marks.LAST) + 1] & (marks.LAST - 1)
    vex, escaped = (np.flatnonzero(kinds == it) for it in (marks.Mark.VEX, marks.Mark.EXTENDED))
    classes = classify(code, marked, vex, escaped, bits)[1]
    return forms(bits).masks[classes[0]] & ~IDLE if len(classes) else 0
