"""What the analysis of a function knows about a value.

A value that describes the CPU has a rank: the highest rung for which it may vouch. A test of the
AVX bit has the rank of `avx`, and so cannot guard AVX2 code. Where the bit is lost, it is `ANY`.
"""

from dataclasses import dataclass
from typing import NamedTuple

ANY = 4

# Origins. A positive one is the address of the instruction that produced a pointer.
ABSOLUTE, STACK, NUMBER = 0, -1, -2
FIRST_ARGUMENT = -100
LEAF_1, LEAF_7, EXTENDED_LEAF, SAVED_STATE, LIBGCC = range(-10, -15, -1)

# For each word of feature bits, those that vouch for rungs 1, 2 and 3. The rest may for any.
_BITS = {
    LEAF_1: ((0, 1, 9, 13, 19, 20, 23, 25), (26, 27, 28), (12, 22, 29)),
    LEAF_7: ((29,), (), (3, 5, 8, 18, 19)),
    EXTENDED_LEAF: ((6,), (11, 16), (5, 21)),
    SAVED_STATE: ((), (0, 1, 2), ()),
    LIBGCC: ((0, 1, 2, 3, 4, 5, 6, 7, 8, 11, 18, 19), (9, 12, 13), (10, 14, 16, 17)),
}
_RANKS = {
    word: {bit: rank for rank, bits in enumerate(ranks, 1) for bit in bits}
    for word, ranks in _BITS.items()
}
_MOST_ALTERNATIVES = 64

Cell = tuple[int, int]
"""A place in memory: an origin, and an offset from it."""


class Value(NamedTuple):
    """What is known of a register or a cell."""

    cpu: int = 0
    """Its rank, if it depends on the CPU's features."""
    origin: int | None = None
    offset: int = 0
    """From the origin. For a word of feature bits, how far it has been shifted right."""
    targets: frozenset[int] = frozenset()
    """The addresses that it may be. 0 stands for anything else."""
    chosen: int = 0
    """The rank of the check, if any, that decided which of `targets` it is."""


UNKNOWN = Value()


@dataclass(frozen=True)
class Summary:
    """What a call to a function tells its caller about the CPU."""

    result: Value = UNKNOWN
    fills: frozenset[Cell] = frozenset()
    """The cells that it sets, as the number of an argument and an offset from it."""


def address(place: int, cpu: int = 0) -> Value:
    """A pointer to a place in the binary."""
    return Value(cpu, ABSOLUTE, place, frozenset({place}))


def is_word(value: Value) -> bool:
    """Whether each bit of a value stands for a known feature."""
    return value.origin in _RANKS


def masked(value: Value, mask: int) -> int:
    """The rank of some bits of a value."""
    if value.origin not in _RANKS:
        return value.cpu
    ranks, mask = _RANKS[value.origin], mask << value.offset
    return max((ranks.get(bit, ANY) for bit in range(32) if mask >> bit & 1), default=ANY)


def merge(first: Value, second: Value, check: int, telling: int) -> Value:
    """A value that is one of two, by a check of rank `check` for pointers, or else `telling`."""
    if first == second:
        return first
    cpu = max(first.cpu, second.cpu)
    same = first[1:3] == second[1:3]
    origin, offset = first[1:3] if same else (None, 0)
    check, telling = (0, 0) if same else (check, telling)
    if first.targets or second.targets:
        targets = (first.targets or {0}) | (second.targets or {0})
        if len(targets) > _MOST_ALTERNATIVES:
            targets = first.targets
        chosen = max(first.chosen, second.chosen, check)
        return Value(cpu, origin, offset, frozenset(targets), chosen)
    return Value(
        max(cpu, telling) if NUMBER in (first.origin, second.origin) else cpu, origin, offset
    )
