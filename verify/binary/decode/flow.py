"""Splits code into instructions, and tells where each one passes control."""

import re
from collections.abc import Iterator
from enum import IntEnum
from functools import cache

from simdwheel.verify.binary.decode import x86_marks
from simdwheel.verify.binary.decode.x86_marks import LAST, Mark


class Flow(IntEnum):
    """What follows an instruction."""

    NEXT = 0
    CALL = 1
    CALL_INDIRECT = 2
    BRANCH = 3
    JUMP = 4
    JUMP_INDIRECT = 5
    RETURN = 6
    TRAP = 7


CALLS = (Flow.CALL, Flow.CALL_INDIRECT)

Instruction = tuple[int, int, Flow, bytes, int | None]
"""Its address, the next one, its flow, its form and its target. The target is the address that it
names relative to itself. The form is its bytes with that distance zeroed, which many share."""

_PREFIXES = rb"[\x26\x2e\x36\x3e\x64-\x67\xf2\xf3]*[\x40-\x4f]?"
_X86_FLOWS = {
    Flow.CALL: rb"\xe8",
    Flow.CALL_INDIRECT: rb"\xff[\x10-\x17\x50-\x57\x90-\x97\xd0-\xd7]",
    Flow.BRANCH: rb"[\x70-\x7f\xe2\xe3]|\x0f[\x80-\x8f]",
    Flow.JUMP: rb"[\xe9\xeb]",
    Flow.JUMP_INDIRECT: rb"\xff[\x20-\x27\x60-\x67\xa0-\xa7\xe0-\xe7]",
    Flow.RETURN: rb"[\xc2\xc3]",
    Flow.TRAP: rb"[\xcc\xf4]|\x0f[\x0b\xb9]|\xcd\x29",
}
_X86_FLOW = re.compile(
    _PREFIXES + b"(?:%s)" % b"|".join(b"(%s)" % it for it in _X86_FLOWS.values())
)
# Where the distance lies, counted from the marked byte, and its size.
_DISTANCES = {
    **dict.fromkeys((Mark.CALL, Mark.JUMP_FAR, Mark.BRANCH_FAR), (1, 4)),
    **dict.fromkeys((Mark.JUMP_NEAR, Mark.BRANCH_NEAR), (1, 1)),
    **dict.fromkeys((Mark.LEA, Mark.THROUGH, *range(Mark.ACCESS, Mark.ACCESS + 5)), (0, 4)),
}
# Fixed bits, their value, the flow, and the lowest bit and width of the distance.
_ARM_FORMS = (
    (0xFC000000, 0x94000000, Flow.CALL, 0, 26),
    (0xFC000000, 0x14000000, Flow.JUMP, 0, 26),
    (0xFF000000, 0x54000000, Flow.BRANCH, 5, 19),
    (0x7E000000, 0x34000000, Flow.BRANCH, 5, 19),  # cbz
    (0x7E000000, 0x36000000, Flow.BRANCH, 5, 14),  # tbz
    (0x3B000000, 0x18000000, Flow.NEXT, 5, 19),  # ldr of a literal
    (0xFEFF0000, 0xD63F0000, Flow.CALL_INDIRECT, 0, 0),
    (0xFEFF0000, 0xD61F0000, Flow.JUMP_INDIRECT, 0, 0),
    (0xFFFF0000, 0xD65F0000, Flow.RETURN, 0, 0),
    (0xFFE0001F, 0xD4200000, Flow.TRAP, 0, 0),  # brk
    (0xFFFF0000, 0x00000000, Flow.TRAP, 0, 0),  # udf
)


@cache
def _x86_flow(form: bytes) -> Flow:
    match = _X86_FLOW.match(form)
    return list(_X86_FLOWS)[(match.lastindex or 0) - 1] if match else Flow.NEXT


@cache
def _transitions(bits: int) -> list[int]:
    table: list[int] = x86_marks.transitions(bits, False).tolist()
    return table


def _x86(code: memoryview, address: int, bits: int) -> Iterator[Instruction]:
    table, state, first, field = _transitions(bits), 0, 0, None
    for at, byte in enumerate(code):
        entry = table[state | byte]
        state = entry & 0xFF00
        if entry & 0xFF:
            if distance := _DISTANCES.get(entry & (LAST - 1)):
                field = at + distance[0] - first, distance[1]
            if entry & LAST:
                form, end, target = bytes(code[first : at + 1]), address + at + 1, None
                if field:
                    low, high = field[0], field[0] + field[1]
                    target = end + int.from_bytes(form[low:high], "little", signed=True)
                    form, field = form[:low] + bytes(field[1]) + form[high:], None
                yield address + first, end, _x86_flow(form), form, target
                first = at + 1


@cache
def _arm_form(word: int) -> tuple[Flow, bytes, int | None, int]:
    """The flow, the form, the distance, and the mask of the address from which that counts."""
    flow, field, distance, origin = Flow.NEXT, 0, None, -1
    if word & 0x1F000000 == 0x10000000:  # adr and adrp
        field, distance = (
            0x60FFFFE0,
            (((word >> 3 & 0x1FFFFC) | word >> 29 & 3) ^ 1 << 20) - (1 << 20),
        )
        distance, origin = (distance << 12, ~0xFFF) if word >> 31 else (distance, -1)
    for mask, value, kind, low, width in _ARM_FORMS:
        if word & mask == value:
            flow, field, sign = kind, ((1 << width) - 1) << low, 1 << width >> 1
            distance = 4 * (((word & field) >> low ^ sign) - sign) if width else None
    return flow, (word & ~field).to_bytes(4, "little"), distance, origin


def _arm(code: memoryview, address: int) -> Iterator[Instruction]:
    for word in code[: len(code) & ~3].cast("I"):
        flow, form, distance, origin = _arm_form(word)
        target = None if distance is None else (address & origin) + distance
        yield address, address + 4, flow, form, target
        address += 4


def instructions(arch: str, code: memoryview, address: int) -> Iterator[Instruction]:
    """The instructions of some code, one after another."""
    if arch == "aarch64":
        return _arm(code, address)
    return _x86(code, address, 32 if arch == "i686" else 64)
