"""Sets of CPU features as 64-bit masks, so that whole call graphs can be handled as arrays."""

from collections.abc import Iterable
from functools import cache, reduce
from operator import or_

from simdwheel.levels import LADDERS, Level, known_features, level_needed

# The low bits say "needs at least rung 1", "at least rung 2" and so on. With them, two masks
# that share no feature still compare by level.
RUNGS = 0b1111


class Masks:
    """The bit of each feature of one ladder."""

    def __init__(self, arch: str) -> None:
        self.arch = arch
        self.ladder = LADDERS[arch]
        first = RUNGS.bit_length()
        self.bits = {name: 1 << (first + at) for at, name in enumerate(known_features(arch))}
        self._above = [self.of(self.ladder[-1].features - it.features) for it in self.ladder]

    def of(self, features: Iterable[str]) -> int:
        """The mask of some features."""
        names = set(features)
        rungs = (1 << level_needed(self.arch, names).rank) - 1
        return rungs | sum(self.bits[name] for name in names)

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

    def above(self, mask: int, rung: int) -> int:
        """The part of a mask for which a check of one rung does not vouch."""
        return mask & self._above[rung] if rank(mask) > rung else 0

    def label(self, mask: int) -> str:
        """What an instruction is counted as: its level, or `other` if it lies on none."""
        return self.level(mask).name if rank(mask) or not mask else "other"


def union(masks: Iterable[int]) -> int:
    """What a CPU needs if it must take every one of some ways."""
    return reduce(or_, masks, 0)


def rank(mask: int) -> int:
    """The rung that a mask needs."""
    return (mask & RUNGS).bit_length()


def cheaper(first: int, second: int) -> int:
    """What a CPU needs if it may take either of two ways."""
    if rank(first) == rank(second):
        shared = first & second
        # Two ways of one level that share nothing still need something of that level.
        return shared if shared & ~RUNGS or not shared else min(first, second)
    return first if rank(first) < rank(second) else second


@cache
def masks_for(arch: str) -> Masks:
    """The masks of a ladder."""
    return Masks(arch)
