"""What one call has written, by aligned words. Whatever it has not written shows through."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

from simdwheel.verify.audit.evaluation.values import ALL, Value, extract, insert, merge

Cell = tuple[int, int, Value, int, int]
"""An address, a size, a value, the lanes that may have written it, and those that may not have."""
Memory = dict[int, tuple[Cell, ...]]
Reader = Callable[[int, int], Value]
Merger = Callable[[Value, int, Value, int], Value]


def _part(cell: Cell, start: int, end: int) -> Cell:
    address, size, value, written, kept = cell
    if (address, size) == (start, end - start):
        return cell
    return start, end - start, extract(value, start - address, end - start), written, kept


def pieces(cells: tuple[Cell, ...], start: int, end: int) -> Iterator[Cell]:
    """Cells that cover a range exactly. Those for its gaps were written in no lane."""
    for cell in cells:
        if cell[0] == start and cell[1] == end - start:
            yield cell
            return
        if cell[0] < end and start < cell[0] + cell[1]:
            first, last = max(cell[0], start), min(cell[0] + cell[1], end)
            if start < first:
                yield start, first - start, None, 0, ALL
            yield _part(cell, first, last)
            start = last
    if start < end:
        yield start, end - start, None, 0, ALL


def load(memory: Memory, address: int, size: int, lanes: int, outer: Reader) -> Value:
    """Up to a word. `outer` reads what was there before."""
    cells = memory.get(address >> 3, ())
    if (address & 7) + size > 8:
        cells += memory.get((address >> 3) + 1, ())
    if not cells:
        return outer(address, size)
    if (cell := cells[0])[0] == address and cell[1] == size and not cell[4] & lanes:
        return cell[2]
    whole: Value = 0
    for start, length, value, written, kept in pieces(cells, address, address + size):
        part = value
        if kept & lanes:
            part = outer(start, length)
            if written & lanes:
                # Whether it was written may rest on a flag that goes with it.
                part = merge(value, written & lanes, part, kept & lanes, part is not None)
        if length == size:
            return part
        whole = insert(whole, start - address, length, part)
    return whole


def store(memory: Memory, cell: Cell) -> None:
    """Replace up to a word."""
    start, end = cell[0], cell[0] + cell[1]
    word = start >> 3
    if end > (limit := word + 1 << 3):
        store(memory, _part(cell, start, limit))
        store(memory, _part(cell, limit, end))
    elif cell[1] == 8 or (old := memory.get(word)) is None:
        memory[word] = (cell,)
    else:
        around = (*pieces(old, word << 3, start), cell, *pieces(old, end, limit))
        memory[word] = tuple(it for it in around if it[3])


def overlay(memory: Memory, cell: Cell) -> None:
    """Store a cell, but keep what is there in the lanes that may not have written it."""
    start, size, _, written, kept = cell
    if not kept:
        return store(memory, cell)
    there = memory.get(start >> 3, ()) + memory.get((start >> 3) + 1, ())
    for first, length, old, was_written, was_kept in pieces(there, start, start + size):
        value = merge(_part(cell, first, first + length)[2], written, old, was_written & kept)
        store(memory, (first, length, value, written | was_written & kept, was_kept & kept))
    return None


def _aligned(a: tuple[Cell, ...], b: tuple[Cell, ...]) -> Iterable[tuple[Cell, Cell]]:
    """The cells of a word on two paths, cut so that they pair up."""
    if not a or not b:
        gaps = [(it[0], it[1], None, 0, ALL) for it in a or b]
        return zip(a or gaps, b or gaps, strict=True)
    if [it[:2] for it in a] == [it[:2] for it in b]:
        return zip(a, b, strict=True)
    bounds = sorted({at for cell in a + b for at in (cell[0], cell[0] + cell[1])})
    return [(next(pieces(a, *it)), next(pieces(b, *it))) for it in pairwise(bounds)]


def _joined(
    a: tuple[Cell, ...], lanes_a: int, b: tuple[Cell, ...], lanes_b: int, merger: Merger
) -> Iterator[Cell]:
    for x, y in _aligned(a, b):
        if x == y:
            yield x
        else:
            wrote_a, wrote_b = x[3] & lanes_a, y[3] & lanes_b
            value = x[2] if x[2] == y[2] else merger(x[2], wrote_a, y[2], wrote_b)
            kept = x[4] & lanes_a | y[4] & lanes_b
            yield x[0], x[1], value, wrote_a | wrote_b if kept else ALL, kept


def join(a: Memory, lanes_a: int, b: Memory, lanes_b: int, merger: Merger, own: range) -> Memory:
    """The memory where two paths meet. Under the words in `own`, nothing shows through."""
    both = a.copy()
    if a == b:
        return both
    for word in [word for word, it in a.items() if b.get(word) != it] + [*b.keys() - a.keys()]:
        x, y = a.get(word, ()), b.get(word, ())
        if len(x) == len(y) == 1 and x[0][:2] == y[0][:2] and not x[0][4] | y[0][4]:
            cells: tuple[Cell, ...] = (
                (*x[0][:2], merger(x[0][2], lanes_a, y[0][2], lanes_b), ALL, 0),
            )
        elif word in own and not (x and y) and not [it for it in x or y if it[2] is not None]:
            cells = ()
        else:
            cells = tuple([it for it in _joined(x, lanes_a, y, lanes_b, merger) if it[3]])
        if cells:
            both[word] = cells
        else:
            both.pop(word, None)
    return both
