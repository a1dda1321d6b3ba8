"""What writable variables hold. Those that describe the CPU hold what their writers put there."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from simdwheel.verify.audit.evaluation.lanes import Lanes
from simdwheel.verify.audit.evaluation.library import UNMODELLED
from simdwheel.verify.audit.evaluation.memory import Cell, Memory, pieces, store
from simdwheel.verify.audit.evaluation.space import Space
from simdwheel.verify.audit.evaluation.state import Field
from simdwheel.verify.audit.evaluation.values import (
    ALL,
    OPAQUE,
    WORD,
    Split,
    Value,
    blurred,
    cases,
    crowded,
    insert,
    is_opaque,
    merge,
    of_cases,
)
from simdwheel.verify.binary.cfg.accesses import Touch
from simdwheel.verify.binary.cfg.graph import IMPORTS

_MOST_CHANGES, _LARGEST_FLAG = 15, 3
_LARGEST_DESCRIPTION = 512


class _Writer(NamedTuple):
    """All that matters about a function that writes a variable."""

    cpus: int
    loads: bool
    asks: bool
    overrides: bool | None
    """None while any writer may run."""


_Write = tuple[_Writer, tuple[Cell, ...]]


class Variables:
    """A variable is tracked once something that depends on the CPU is written to it."""

    def __init__(self, space: Space, lanes: Lanes, loaders: set[int]) -> None:
        self.space, self.graph, self.lanes, self.loaders = space, space.graph, lanes, loaders
        self.tracked: Memory = {}
        """What each holds once set. A cell's last part is the lanes in which loading sets it."""
        self.fields: dict[Field, Value] = {}
        """What members of unknown objects are taken to hold. Under a function's address and no
        size: how such a member differs from that address."""
        self.overrides: set[int] | None = None
        """If set, these writers are taken never to run, nor any that stores an unknown."""
        self.trusts_an_aim = False
        """Whether a pointer to the answers was taken to stay, though some code may change it."""
        self.never_set: set[int] = set()
        """The flags that are taken to keep the value in the file."""
        self.contested: set[int] = set()
        """The checks and flags that another binary defines otherwise. Their values are opaque."""
        self.first: set[int] = set()
        """The writers that are taken to run before any function that only reads what they set."""
        self.asking: set[int] = set()
        """The functions that ask the CPU or the system themselves."""
        self.near_asking: set[int] = set()
        """Those, and the small functions that were seen to call them."""
        self.accepted = lanes.every
        """The lanes of the CPUs on which loading can succeed."""
        self.reach: dict[int, int] = {}
        """The CPUs that call each writer, where that is not all of them."""
        self._writes: dict[int, dict[_Write, set[int]]] = defaultdict(dict)
        """For each word, who writes what. Thousands of functions may set one up alike."""
        self._owned: dict[int, dict[int, _Write]] = defaultdict(dict)
        self._changes: Counter[int] = Counter()
        self._flags: set[int] = set()
        self._words: list[int] = []
        self.exported = set(self.graph.nodes_at(self.graph.image.exports.values()).tolist())
        self._plain = cache(self._untracked)

    def _untracked(self, pointer: int, size: int) -> Value:
        """A pointer that the loader wrote stays, unless code names its place to write there."""
        graph, address = self.graph, self.space.address(pointer)
        if address is None:
            return None
        node = graph.node_at(address)
        if address >= IMPORTS:
            return OPAQUE if graph.imports.get(node) in UNMODELLED else None
        initial = self.space.stored(address, size)
        written = len(graph.writers_of(address, address + size))
        if graph.pointer_at(address) is not None:
            return merge(initial, ALL, None, ALL) if written else initial
        known = len(graph.incoming.of(node)) or node in self.exported
        return None if written or known else initial

    def read(self, root: int, pointer: int, size: int) -> Value:
        """What a function finds in a variable, when it is called from outside the evaluation."""
        if size <= 0:
            return self.fields.get((pointer, -size))
        cells = self.tracked.get(pointer >> 3, ()) + self.tracked.get((pointer >> 3) + 1, ())
        whole: Value = 0
        for start, length, value, tracked, loaded in pieces(cells, pointer, pointer + size):
            if tracked and self.contested and self.space.node(start) in self.contested:
                part: Value = OPAQUE
            elif tracked:
                writers = self._writers(start, length)
                unset = self.lanes.early if all(map(self.first.isdisjoint, writers)) else 0
                unset |= self.lanes.cold if any(root in it for it in writers) else 0
                unset &= ALL if root in self.loaders else ~loaded
                part = merge(
                    self.space.stored(start - self.space.origin, length), unset, value, ~unset
                )
            elif start in self.never_set:
                part = self.space.stored(start - self.space.origin, length)
            else:
                part = self._plain(start, length)
                if isinstance(part, Split) and (aim := self._aim(start, length)):
                    part, self.trusts_an_aim = aim, True
            if length == size:
                return part
            whole = insert(whole, start - pointer, length, part)
        return whole

    def _aim(self, pointer: int, size: int) -> int | None:
        """The answers at which the loader aimed a pointer, if it did."""
        address = self.space.address(pointer)
        if address is None or self.graph.pointer_at(address) is None:
            return None
        aim = self.space.stored(address, size)
        return aim if isinstance(aim, int) and any(map(self.lanes.about, self.near(aim))) else None

    def _writer(self, root: int) -> _Writer:
        loads = root in self.loaders
        if (cpus := self.reach.get(root)) is None:
            # Until its callers are known, a function that is called directly counts for no CPU.
            called = len(self.graph.calls(self.graph.incoming.of(root)))
            cpus = 0 if called and not loads else self.lanes.all
        overrides = None if self.overrides is None else root in self.overrides
        return _Writer(cpus, loads, root in self.near_asking, overrides)

    def _writers(self, start: int, size: int) -> list[set[int]]:
        return [
            roots
            for (_, cells), roots in self._writes[start >> 3].items()
            if any(it[3] for it in pieces(cells, start, start + size))
        ]

    def _note(self, root: int, word: int, write: _Write) -> bool:
        """Replace what a function writes to a word. Returns whether that is news."""
        writes, old = self._writes[word], self._owned[root].get(word)
        if old == write:
            return False
        news = write not in writes
        writes.setdefault(write, set()).add(root)
        self._owned[root][word] = write
        if old:
            writes[old].remove(root)
            if not writes[old]:
                del writes[old]
                return True
        return news

    def near(self, pointer: int, at_least: int = 0) -> list[Value]:
        """The tracked values that code can get at from a pointer to an object of some size."""
        at = bisect_left(self._words, pointer >> 3)
        if at == len(self._words) or (self._words[at] << 3) - pointer > _LARGEST_DESCRIPTION:
            return []
        end = (
            self.graph.span(self.graph.node_at(pointer - self.space.origin))[1] + self.space.origin
        )
        end = max(end, pointer + at_least)
        words = self._words[
            at : bisect_left(self._words, min(end, pointer + _LARGEST_DESCRIPTION) + 7 >> 3)
        ]
        return [it[2] for word in words for it in self.tracked[word] if pointer <= it[0] < end]

    def writers(self) -> set[int]:
        """The functions that were seen to write tracked variables."""
        return set().union(*(it for word in self.tracked for it in self._writes[word].values()))

    def sets(self, root: int) -> list[int]:
        """The addresses of the tracked words that a function was seen to write."""
        return [
            (word << 3) - self.space.origin for word in self._owned[root] if word in self.tracked
        ]

    def publish(
        self, root: int, memory: Memory, read: Container[tuple[int, int]] = ()
    ) -> Iterator[Cell]:
        """Take what a function leaves behind, and yield the tracked cells that this changes."""
        addresses = ((word, self.space.address(word << 3)) for word in memory)
        words = {word for word, address in addresses if address is not None and address < IMPORTS}
        writer = self._writer(root)
        for word in sorted(words):
            if self._note(root, word, (writer, memory[word])):
                yield from self._refresh(word)
        # A flag that is tested and then set to a constant tells whether the others are set.
        for start, size, value, _, _ in (
            (it for word in words for it in memory[word]) if self.sets(root) else ()
        ):
            if (
                isinstance(value, int)
                and 0 < value <= _LARGEST_FLAG
                and (start, size) in read
                and start not in self._flags
            ):
                self._flags.add(start)
                yield from self._refresh(start >> 3)

    def adopt(self, cell: Cell) -> None:
        """Track a variable of another library."""
        if cell[0] >> 3 not in self.tracked:
            insort(self._words, cell[0] >> 3)
        store(self.tracked, cell)

    def give_up(self, root: int) -> Iterator[Cell]:
        """Like `publish`, for a function that was not evaluated, and may write what it names."""
        graph, memory = self.graph, Memory()
        own = graph.touching.of(root)
        own = own[graph.touches[own] == Touch.WRITE]
        for address, size in zip(
            graph.touched[own].tolist(), graph.written[own].tolist(), strict=True
        ):
            for at in range(0, size, 8):
                store(memory, (self.space.pointer(address + at), min(size, 8), None, ALL, ALL))
        return self.publish(root, memory)

    def refresh(self) -> Iterator[Cell]:
        """The same, after a change to `reach` or `overrides`."""
        words = set()
        for root, owned in self._owned.items():
            writer = self._writer(root)
            changed = [(word, cells) for word, (old, cells) in owned.items() if old != writer]
            words |= {word for word, cells in changed if self._note(root, word, (writer, cells))}
        for word in sorted(words & self.tracked.keys()):
            for cell in self.tracked[word]:
                self._changes[cell[0]] = 0
            yield from self._refresh(word)

    def _refresh(self, word: int) -> Iterator[Cell]:
        lanes, old, writes = self.lanes, self.tracked.get(word, ()), self._writes[word]
        bounds = sorted(
            {
                at
                for cells in (old, *(it for _, it in writes))
                for it in cells
                for at in (it[0], it[0] + it[1])
            }
        )
        new = []
        for start, end in pairwise(bounds):
            parts = [(writer, next(pieces(cells, start, end))) for writer, cells in writes]
            parts = [it for it in parts if it[1][3] & ~lanes.early]
            telling = start in self._flags or any(self._tells(*it) for it in parts)
            if telling or next(pieces(old, start, end))[3]:
                new.append(self._combined(start, end - start, parts))
        for at, cell in enumerate(new):
            self._changes[cell[0]] += cell not in old
            if self._changes[cell[0]] > _MOST_CHANGES:
                new[at] = (*cell[:2], OPAQUE, ALL, 0)
            elif self._changes[cell[0]] > _MOST_CHANGES // 3 and not self.space.nodes(cell[2]):
                new[at] = (*cell[:2], blurred(cell[2]), *cell[3:])
        if tuple(new) != old:
            if not old:
                insort(self._words, word)
            self.tracked[word] = tuple(new)
            yield from (it for it in new if it not in old)

    def _tells(self, writer: _Writer, cell: Cell) -> bool:
        """Whether what is written, or the fact that it is, depends on the CPU."""
        lanes, value = self.lanes, cell[2]
        if is_opaque(value) and writer.asks:
            return True
        if value is None or value is OPAQUE:
            return False
        wrote = lanes.of(lanes.cpus_of(cell[3] & ~lanes.early) & writer.cpus)
        about = lanes.about(value) or (writer.asks and lanes.about_known(value))
        return bool(about or lanes.about_lanes(wrote, self.accepted))

    def _combined(self, start: int, size: int, parts: list[tuple[_Writer, Cell]]) -> Cell:
        lanes, found, written, loaded = self.lanes, [], 0, 0
        for (cpus, loads, _, overrides), (_, _, value, wrote, kept) in parts:
            if overrides is not None and (value is None or overrides):
                continue
            overridable = overrides is not None and not kept and lanes.about_known(value)
            for held, bits, unknown in (
                it for it in cases(value) if not overridable or it[2] != WORD
            ):
                found.append(
                    (lanes.of(lanes.cpus_of(held & wrote & ~lanes.early) & cpus), bits, unknown)
                )
                written |= found[-1][0]
            if loads:
                loaded |= lanes.of(lanes.cpus_of(wrote & ~kept & lanes.cold))
        initial = self.space.stored(start - self.space.origin, size)
        value = merge(of_cases(found, True), written, initial, lanes.every & ~written)
        return start, size, blurred(value) if crowded(value) else value, ALL, loaded
