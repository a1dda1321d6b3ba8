"""Sorted arrays of addresses, with which a whole binary is handled at once."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Bytes = NDArray[np.uint8]
Bools = NDArray[np.bool_]


def ints(values: Iterable[int] = ()) -> Ints:
    """An array of addresses."""
    if isinstance(values, np.ndarray):
        return values.astype(np.int64)
    return np.fromiter(values, np.int64)


def joined(parts: Iterable[NDArray[Any]]) -> Ints:
    """Several arrays of addresses as one."""
    return np.concatenate([ints(), *parts], dtype=np.int64, casting="unsafe")


def distinct(values: Ints) -> Ints:
    """Sorted, without repeats. `numpy.unique` hashes, which is many times slower here."""
    ordered = np.sort(values)
    return ordered.compress(np.diff(ordered, prepend=ordered[:1] - 1) != 0)


def among(values: Ints, ordered: Ints) -> Bools:
    """For each value, whether a sorted array holds it."""
    if not len(ordered):
        return np.zeros(len(values), bool)
    found: Bools = ordered.take(np.searchsorted(ordered, values), mode="clip") == values
    return found


def within(values: Ints, starts: Ints, ends: Ints) -> Bools:
    """For each value, whether it lies in one of some ranges, which are sorted by their starts."""
    if not len(starts):
        return np.zeros(len(values), bool)
    at = np.searchsorted(starts, values, "right") - 1
    inside: Bools = (at >= 0) & (values < np.maximum.accumulate(ends)[at])
    return inside
