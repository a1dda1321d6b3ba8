"""What a register or a variable holds, in each lane. A set of lanes is a mask.

A value is None if it is unknown, an int if all lanes agree on it, and otherwise a `Split`.
"""

from collections.abc import Iterable
from functools import cache
from itertools import pairwise

from simdwheel.verify.binary.decode.operations import Operation, operation

ALL = -1
WORD = (1 << 64) - 1
Case = tuple[int, int, int]
"""Some lanes, the bits that they may hold, and the bits that are unknown."""
_CHOICES = 12
_LOW_BITS_ONLY = frozenset({"ADD", "SUB", "MULT", "2COMP"})
_MOVES_BITS = frozenset({"LEFT", "RIGHT", "SRIGHT", "SEXT", "EXTRACT"})


class Split:
    """A value by cases. Lanes that share several cases may hold any of them. Equal ones are one."""

    __slots__ = ("cases", "exact", "highest", "opaque")

    def __init__(self, cases: tuple[Case, ...], opaque: bool) -> None:
        self.cases, self.opaque = cases, opaque
        """Opaque: what is undecided about it may depend on the CPU, and not only on the input."""
        self.exact = not any(unknown for _, _, unknown in cases)
        self.highest = max((bits for _, bits, unknown in cases if not unknown), default=0)


Value = int | Split | None
_split = cache(Split)
_UNKNOWN = ((ALL, 0, WORD),)
OPAQUE = _split(_UNKNOWN, True)


def cases(value: Value) -> tuple[Case, ...]:
    """Any value, by cases."""
    return (
        _UNKNOWN if value is None else ((ALL, value, 0),) if isinstance(value, int) else value.cases
    )


def is_opaque(value: Value) -> bool:
    """See `Split.opaque`."""
    return isinstance(value, Split) and value.opaque


def of_cases(found: Iterable[Case], opaque: bool = False, mask: int = WORD) -> Value:
    """The simplest value with some cases, whose bits lie within `mask`."""
    lanes_of: dict[tuple[int, int], int] = {}
    seen = shared = 0
    for lanes, bits, unknown in found:
        if lanes:
            key = (0, WORD) if unknown & mask == mask else (bits & ~unknown, unknown)
            lanes_of[key] = lanes_of.get(key, 0) | lanes
    if len(lanes_of) <= 1:
        bits, unknown = next(iter(lanes_of), (0, WORD))
        if unknown == WORD:
            return OPAQUE if opaque else None
        return _split(((ALL, bits, unknown),), opaque) if unknown else bits
    for (_, unknown), lanes in lanes_of.items():
        shared |= seen & lanes | unknown
        seen |= lanes
    listed = tuple((lanes, *key) for key, lanes in sorted(lanes_of.items()))
    return _split(listed, opaque and shared != 0)


@cache
def blurred(value: Value) -> Value:
    """With one case for each lane: the bits on which its cases agree."""
    if not isinstance(value, Split):
        return value
    groups: list[Case] = []
    for lanes, bits, unknown in value.cases:
        rest, before, groups = lanes, groups, []
        for held, old, unsure in before:
            both = held & lanes, bits, unknown | unsure | bits ^ old
            groups += [it for it in (both, (held & ~lanes, old, unsure)) if it[0]]
            rest &= ~held
        groups += [(rest, bits, unknown)] if rest else []
    alike = len({lanes for lanes, _, _ in value.cases}) == 1
    return of_cases(groups, value.opaque or not alike)


def crowded(value: Value) -> bool:
    """Whether a lane has more cases than are worth keeping apart."""
    return type(value) is Split and len(value.cases) > _CHOICES and _crowds_a_lane(value)


@cache
def _crowds_a_lane(value: Split) -> bool:
    counts = [ALL] + [0] * (_CHOICES + 1)
    for lanes, _, _ in value.cases:
        counts[1:] = [more | fewer & lanes for fewer, more in pairwise(counts)]
    return counts[-1] != 0


@cache
def merge(a: Value, lanes_a: int, b: Value, lanes_b: int, opaque: bool = False) -> Value:
    """`a` in some lanes and `b` in others, or either where they overlap."""
    found = [(lanes & lanes_a, bits, unknown) for lanes, bits, unknown in cases(a)]
    found += [(lanes & lanes_b, bits, unknown) for lanes, bits, unknown in cases(b)]
    return of_cases(found, opaque or bool((lanes_a and is_opaque(a)) or (lanes_b and is_opaque(b))))


def _compared(op: Operation, a: int, lost_a: int, b: int, lost_b: int) -> tuple[int, int]:
    if op.name.endswith("EQUAL") and "LESS" not in op.name:
        return (op.exact(0, 1), 0) if (a ^ b) & ~(lost_a | lost_b) else (0, 1)
    # With the sign bits known, each of the others rises or falls with its operands.
    if op.name.startswith("S") and (lost_a | lost_b) >> (op.bits - 1):
        return (0, 0) if op.name in ("SCARRY", "SBORROW") and not b | lost_b else (0, 1)
    corners = {op.exact(x, y) for x in (a, a | lost_a) for y in (b, b | lost_b)}
    return (corners.pop(), 0) if len(corners) == 1 else (0, 1)


def _partly(op: Operation, a: int, lost_a: int, b: int, lost_b: int) -> tuple[int, int]:
    """An operation's bits and unknown bits, where some of those of its operands are unknown."""
    name = op.name.removeprefix("BOOL_")
    if name in ("AND", "OR", "INSERT") or (name in _MOVES_BITS and not lost_b):
        least = op.exact(a, b)
        return least, op.exact(a | lost_a, b | lost_b) & ~least
    if name in ("XOR", "NEGATE"):
        return op.exact(a, b), lost_a | lost_b
    if op.compares:
        return _compared(op, a, lost_a, b, lost_b)
    if name == "MULT" and not (a | lost_a and b | lost_b):
        return 0, 0
    if name == "ADD" and not (a | lost_a) & (b | lost_b):
        return a | b, lost_a | lost_b
    lost = lost_a | lost_b
    return (op.exact(a, b), -(lost & -lost) & op.mask) if name in _LOW_BITS_ONLY else (0, op.mask)


@cache
def calculate(op: Operation, a: Value, b: Value) -> Value:
    """An operation on any two values."""
    wide = op.mask if op.name == "INSERT" else WORD if op.name == "EXTRACT" else op.input_mask
    wide, narrow = (1, 1) if op.name.startswith("BOOL") else (wide, op.input_mask)
    found = []
    for lanes_a, x, lost_x in cases(a):
        for lanes_b, y, lost_y in cases(b):
            if lanes := lanes_a & lanes_b:
                partial = lost_x & wide or lost_y & narrow
                bits = _partly(op, x, lost_x & wide, y, lost_y & narrow) if partial else None
                found.append((lanes, *(bits or (op.exact(x, y), 0))))
    varies = any(len({lanes for lanes, _, _ in cases(it)}) > 1 for it in (a, b))
    # Only bitwise operations keep the input's share of a value apart from the CPU's.
    mixes = varies and not op.absorbs and (None in (a, b) or op.name not in _MOVES_BITS)
    mixes = mixes and not all(isinstance(it, int) or (it and it.exact) for it in (a, b))
    return of_cases(found, mixes or is_opaque(a) or is_opaque(b), op.mask)


def _word_operation(name: str, size: int, shift: int, a: Value, b: Value) -> Value:
    op = operation(name, size, size if name == "EXTRACT" else 8, 8 * shift)
    return calculate(op, a, b) if op else None


def repeated(byte: int, size: int) -> int:
    """What memset leaves in some bytes."""
    return int.from_bytes(bytes([byte & 255]) * size)


def extract(value: Value, offset: int, size: int) -> Value:
    """Some bytes of a value."""
    return value and _word_operation("EXTRACT", size, offset, value, 0)


def insert(value: Value, offset: int, size: int, part: Value) -> Value:
    """A value with some bytes replaced."""
    return _word_operation("INSERT", size, offset, value, part)


@cache
def outcomes(condition: Value) -> tuple[int, int]:
    """The lanes in which a condition may hold, and those in which it may not."""
    yes = no = 0
    for lanes, bits, unknown in cases(condition):
        yes |= lanes if bits | unknown else 0
        no |= 0 if bits else lanes
    return yes, no


def forget() -> None:
    """Free what was remembered of one binary."""
    for remembered in (_split, blurred, _crowds_a_lane, merge, calculate, outcomes):
        remembered.cache_clear()
