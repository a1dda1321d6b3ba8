"""Sets of CPU features as 64-bit masks, so that whole call graphs can be handled as arrays."""

from collections.abc import Iterable
from functools import cache, reduce
from operator import or_

from simdwheel.levels import LADDERS, Level, known_features, level_needed

# The low bits say "needs at least rung 1", "at least rung 2" and so on. With them, two masks
# that share no feature still compare by level.
RUNGS = 0b1111
IDLE = 1 << 63
"""Marks, in a sweep, the vector instructions that only copy, zero or compute on one number."""


class Masks:
    """The bit of each feature of one ladder."""

    def __init__(self, arch: str) -> None:
        self.arch = arch
        self.ladder = LADDERS[arch]
        first = RUNGS.bit_length()
        self.bits = {name: 1 << (first + at) for at, name in enumerate(known_features(arch))}

    def of(self, features: Iterable[str]) -> int:
        """The mask of some features."""
        names = set(features)
        rungs = (1 << level_needed(self.arch, names).rank) - 1
        return rungs | sum(self.bits[name] for name in names)

    def whole(self, mask: int) -> int:
        """A mask with the rungs that its features need."""
        return self.of(self.features(mask))

    def features(self, mask: int) -> tuple[str, ...]:
        """The names in a mask, from the bottom of the ladder."""
        return tuple(name for name, bit in self.bits.items() if mask & bit)

    def level(self, mask: int) -> Level:
        """The level that a mask needs."""
        return self.ladder[rank(mask)]

    def levels(self, mask: int) -> tuple[str, ...]:
        """The levels above the baseline that the features of a mask belong to."""
        ranks = {level_needed(self.arch, [name]).rank for name in self.features(mask)}
        return tuple(self.ladder[at].name for at in sorted(ranks) if at)

    def label(self, mask: int) -> str:
        """What an instruction is counted as: its level, or `other` if it lies on none."""
        return self.level(mask).name if rank(mask) or not mask else "other"


def union(masks: Iterable[int]) -> int:
    """All the bits of some masks."""
    return reduce(or_, masks, 0)


def rank(mask: int) -> int:
    """The rung that a mask needs."""
    return (mask & RUNGS).bit_length()


@cache
def masks_for(arch: str) -> Masks:
    """The masks of a ladder."""
    return Masks(arch)
