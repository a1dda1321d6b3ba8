"""Reduces AArch64 instructions to steps, by their group of encodings."""

from functools import lru_cache

import numpy as np

from simdwheel.verify.binary.decode import steps
from simdwheel.verify.binary.decode.steps import FLAGS, Convention, Listing, Memory, Step
from simdwheel.verify.binary.formats.image import Image

# Register 31 is the stack pointer in addresses and the zero register elsewhere.
_STACK, _ZERO, _FIRST_VECTOR = 31, 32, 64
_NOTHING = (Step(steps.NOTHING),)


def _signed(word: int, low: int, width: int) -> int:
    sign = 1 << (width - 1)
    return ((word >> low & (2 * sign - 1)) ^ sign) - sign


def _register(word: int, low: int) -> int:
    number = word >> low & 31
    return _ZERO if number == 31 else number


def _written(word: int, *, flags: bool = False) -> tuple[int, ...]:
    return (() if word & 31 == 31 else (word & 31,)) + (FLAGS,) * flags


def _placed(word: int, address: int) -> Step | None:
    """The step of an instruction whose meaning depends on where it is."""
    if word & 0x7C000000 == 0x14000000:
        op = steps.CALL if word >> 31 else steps.JUMP
        return Step(op, constant=address + 4 * _signed(word, 0, 26))
    if word & 0xFF000000 == 0x54000000:
        target = address + 4 * _signed(word, 5, 19)
        return Step(steps.BRANCH, (), (FLAGS,), None, target, word & 0xE == 0)
    if word & 0x7C000000 == 0x34000000:
        target = address + 4 * _signed(word, 5, 14 if word >> 25 & 1 else 19)
        return Step(steps.BRANCH, (), (_register(word, 0),), None, target, word >> 31 == 0)
    if word & 0x1F000000 == 0x10000000:
        offset = _signed(word, 5, 19) << 2 | word >> 29 & 3
        if word >> 31:
            return Step(steps.MOVE, _written(word), constant=(address & ~0xFFF) + (offset << 12))
        return Step(steps.LEA, _written(word), (), Memory(None, None, address + offset))
    if word & 0x3F000000 == 0x18000000:
        literal = Memory(None, None, address + 4 * _signed(word, 5, 19))
        return Step(steps.MOVE, _written(word), (), literal)
    return None


def _immediate(word: int) -> Step:
    source = _register(word, 5)
    if word & 0x1F800000 == 0x11000000:
        amount = (word >> 10 & 0xFFF) << 12 * (word >> 22 & 1)
        if word >> 29 & 1:
            return Step(
                steps.COMPUTE, _written(word, flags=True), (source,), None, amount, word >> 31 == 0
            )
        offset = -amount if word >> 30 & 1 else amount
        return Step(steps.LEA, (word & 31,), (), Memory(word >> 5 & 31, None, offset))
    if word & 0x1F800000 == 0x12800000:
        value, kind = (word >> 5 & 0xFFFF) << 16 * (word >> 21 & 3), word >> 29 & 3
        if kind == 3:
            return Step(steps.COMPUTE, _written(word), _written(word))
        return Step(steps.MOVE, _written(word), constant=value if kind else ~value)
    inserts = word & 0x7F800000 == 0x33000000
    flags = word & 0x7F800000 == 0x72000000
    reads = (source, _register(word, 0)) if inserts else (source,)
    if word & 0x1F80FC00 == 0x12000000 and word >> 29 & 3 not in (1, 2):
        return Step(steps.MASK, _written(word, flags=flags), reads, None, 1 << (-(word >> 16) & 31))
    return Step(steps.COMPUTE, _written(word, flags=flags), reads)


def _registers(word: int) -> Step:
    reads = (_register(word, 5), _register(word, 16))
    if word & 0x7FE0FFE0 == 0x2A0003E0:
        if reads[1] == _ZERO:
            return Step(steps.MOVE, _written(word), constant=0)
        return Step(steps.MOVE, _written(word), reads[1:])
    if word & 0x1FE00000 == 0x1A800000:
        return Step(steps.SELECT, _written(word), reads)
    if word & 0x1FE00000 == 0x1A400000:
        return Step(steps.COMPUTE, (FLAGS,), (FLAGS, *reads[: 1 if word & 0x800 else 2]))
    flags = word & 0x3F000000 == 0x2B000000 or word & 0x7F000000 == 0x6A000000
    one_source = word & 0x5FE00000 == 0x5AC00000
    return Step(steps.COMPUTE, _written(word, flags=flags), reads[: 1 if one_source else 2])


def _transfer(register: int, memory: Memory, load: bool) -> Step:
    if load:
        return Step(steps.MOVE, () if register == _ZERO else (register,), (), memory)
    if register == _ZERO:
        return Step(steps.STORE, (), (), memory, 0)
    return Step(steps.STORE, (), (register,), memory)


def _memory(word: int) -> tuple[Step, ...]:
    base, vector = word >> 5 & 31, word >> 26 & 1
    first, second = (
        _FIRST_VECTOR + (word >> low & 31) if vector else _register(word, low) for low in (0, 10)
    )
    registers, index, offset, mode = [first], None, 0, 0
    load, size = word >> 22 & 1 > 0, 1 << (word >> 30)
    if word & 0x38000000 == 0x28000000:
        size = 4 << (word >> 30 if vector else word >> 31)
        registers, offset, mode = [first, second], size * _signed(word, 15, 7), word >> 23 & 3
    elif word & 0x38000000 == 0x38000000:
        size = 16 if vector and word >> 23 & 1 else size
        load = load or (not vector and word >> 23 & 1 > 0)
        if word >> 24 & 1:
            offset = size * (word >> 10 & 0xFFF)
        elif not word >> 21 & 1:
            offset, mode = _signed(word, 12, 9), word >> 10 & 3
        elif word >> 10 & 3 == 2:
            index = _register(word, 16)
        else:
            load = True
    start = 0 if mode == 1 else offset
    moves = [
        _transfer(register, Memory(base, index, start + size * at, size), load)
        for at, register in enumerate(registers)
    ]
    if load and first == base:
        moves.reverse()
    return (*moves, *[Step(steps.LEA, (base,), (), Memory(base, None, offset))] * (mode & 1))


def _system(word: int) -> tuple[Step, ...]:
    if word & 0xFE800000 == 0xD6000000:
        op = (steps.JUMP, steps.CALL, steps.RETURN, steps.TRAP)[word >> 21 & 3]
        return (Step(op, (), () if op == steps.RETURN else (word >> 5 & 31,)),)
    if word & 0xFFF00000 == 0xD5300000:
        return (Step(steps.PROBE if word & 0xFF000 == 0x80000 else steps.COMPUTE, _written(word)),)
    return (Step(steps.TRAP),) if word & 0xFFE00000 == 0xD4200000 else _NOTHING


@lru_cache(maxsize=1 << 16)
def _steps(word: int) -> tuple[Step, ...]:
    if word & 0x1C000000 == 0x10000000:
        return (_immediate(word),)
    if word & 0x1C000000 == 0x14000000:
        return _system(word)
    if word & 0x0A000000 == 0x08000000:
        return _memory(word)
    if word & 0x0E000000 == 0x0A000000:
        return (_registers(word),)
    if word & 0x0E000000 != 0x0E000000:
        return (Step(steps.TRAP),) if word >> 16 == 0 else (Step(steps.COMPUTE),)
    target, source = _FIRST_VECTOR + (word & 31), _FIRST_VECTOR + (word >> 5 & 31)
    if word & 0x5F203C00 == 0x1E202000:
        return (Step(steps.COMPUTE, (FLAGS,)),)
    if word & 0xBFE0EC00 == 0x0E002C00 or word & 0x7F27FC00 == 0x1E260000:
        return (Step(steps.MOVE, _written(word), (source,)),)
    if word & 0xBFE0EC00 == 0x0E000C00 or word & 0x7F27FC00 == 0x1E270000:
        return (Step(steps.COMPUTE, (target,), (_register(word, 5),)),)
    return (Step(steps.COMPUTE, (target,), (source,)),)


class Lifter:
    """Reads the functions of one binary."""

    convention = Convention(
        tuple(range(8)), (0, 1), frozenset(range(19, 32)), _STACK, tuple(range(8))
    )

    def __init__(self, image: Image) -> None:
        self.image = image

    def lift(self, start: int, end: int) -> Listing:
        """The steps of the code in a range."""
        code = self.image.read(start, end - start)
        listing: Listing = []
        for index, word in enumerate(np.frombuffer(code, "<u4", len(code) // 4).tolist()):
            address = start + 4 * index
            step = _placed(word, address)
            listing += [(address, part) for part in ((step,) if step else _steps(word))]
        return listing
