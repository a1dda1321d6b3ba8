"""Who can reach whom: the functions and objects of a binary, and the references between them."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from simdwheel.verify.binary.arrays import Bools, Bytes, Ints, distinct, ints, joined
from simdwheel.verify.binary.cfg.accesses import WIDEST_STORE, Touch
from simdwheel.verify.binary.decode.sweep import Ref
from simdwheel.verify.binary.formats.image import Image

Needs = NDArray[np.uint64]

# Each import is a node at a made-up address from here on, with room for the fields of a variable.
IMPORTS, IMPORT_SIZE = 1 << 62, 1 << 16


class Index:
    """For each node, the edges at one end of which it stands."""

    def __init__(self, nodes: Ints, count: int) -> None:
        packed = np.sort(nodes << 32 | np.arange(len(nodes)))
        self.edges: Ints = packed & 0xFFFFFFFF
        self.first: Ints = joined([ints([0]), np.bincount(nodes, minlength=count).cumsum()])

    def of(self, node: int) -> Ints:
        """The edges of one node."""
        return self.edges[self.first[node] : self.first[node + 1]]

    def of_all(self, nodes: Ints) -> Ints:
        """The edges of many nodes."""
        counts = self.first[nodes + 1] - self.first[nodes]
        shifts = np.repeat(self.first[nodes] - (counts.cumsum() - counts), counts)
        found: Ints = self.edges[shifts + np.arange(len(shifts))]
        return found


@dataclass
class Graph:
    """Node `n` spans `bounds[n]` to `bounds[n + 1]`. An edge is a call, a jump or an address."""

    image: Image
    bounds: Ints
    is_code: Bools
    imports: dict[int, str]
    aliases: Ints
    """For a stub, the node to which it jumps; for any other node, itself."""
    sources: Ints
    targets: Ints
    sites: Ints
    kinds: Bytes
    side_entries: dict[int, set[tuple[int, int]]]
    """For a function that is entered past its start: each such address, and the node that does."""
    slots: Ints
    pointers: Ints
    """With `slots`, every stored pointer, those to imports included."""
    touched: Ints
    touchers: Ints
    """With `touched`, the functions that use each writable address, sorted by address."""
    touches: Bytes
    """How each does: it takes the address, and so may reach what follows, or reads, or writes."""
    written: Bytes
    """The most bytes that each may write."""
    extended: Ints
    classes: Bytes
    class_masks: Needs
    own: Needs
    """What the instructions of each node need."""
    work: Needs
    """The same, of the instructions that do more than copy, zero or compute on one number."""
    vector_counts: Ints
    probes: Ints
    returns: Bools

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @cached_property
    def outgoing(self) -> Index:
        """Edges by their source."""
        return Index(self.sources, len(self))

    @cached_property
    def incoming(self) -> Index:
        """Edges by their target."""
        return Index(self.targets, len(self))

    @cached_property
    def touching(self) -> Index:
        """The uses of writable addresses, by their function."""
        return Index(self.touchers, len(self))

    @cached_property
    def sizes(self) -> Ints:
        """The size of each node, in bytes."""
        return np.diff(self.bounds)

    @cached_property
    def extended_counts(self) -> Ints:
        """How many instructions above the baseline each node holds."""
        return np.diff(self.extended.searchsorted(self.bounds))

    @cached_property
    def writers(self) -> Bools:
        """For each node, whether it names a variable to write it."""
        found = np.zeros(len(self), bool)
        found[self.touchers[self.touches == Touch.WRITE]] = True
        return found

    def nodes_at(self, addresses: Iterable[int]) -> Ints:
        """The nodes that hold some addresses, past any stubs."""
        return self.aliases[np.searchsorted(self.bounds[:-1], ints(addresses), "right") - 1]

    def node_at(self, address: int) -> int:
        """The node that holds an address, past any stub."""
        after = int(self.bounds.searchsorted(address, "right"))
        return int(self.aliases[min(after, len(self)) - 1])

    def span(self, node: int) -> tuple[int, int]:
        """A node's first address, and the one after its last."""
        return int(self.bounds[node]), int(self.bounds[node + 1])

    def pointer_at(self, slot: int) -> int | None:
        """Where the pointer at an address leads."""
        at = self.slots.searchsorted(slot)
        return int(self.pointers[at]) if at < len(self.slots) and self.slots[at] == slot else None

    def instructions(self, start: int, end: int) -> tuple[Ints, Needs]:
        """The addresses and needs of the instructions above the baseline in a range."""
        found = slice(*self.extended.searchsorted((start, end)))
        return self.extended[found], self.class_masks[self.classes[found]]

    def callers(self, nodes: Ints) -> Ints:
        """The functions that call or jump to any of some nodes."""
        return distinct(self.sources[self.calls(self.incoming.of_all(nodes))])

    def users(self, start: int, end: int, touch: Touch) -> Ints:
        """The functions that use a range of writable addresses in one way."""
        found = slice(*self.touched.searchsorted((start, end)))
        return distinct(self.touchers[found][self.touches[found] == touch])

    def writers_of(self, start: int, end: int) -> Ints:
        """The functions with a store that may cover any byte of a range."""
        found = slice(*self.touched.searchsorted((start - WIDEST_STORE, end)))
        sizes = self.written[found]
        return distinct(self.touchers[found][(sizes > 0) & (self.touched[found] + sizes > start)])

    def spelling(self, pattern: bytes) -> list[int]:
        """The nodes of data in which a pattern is found. It is faster if it begins with text."""
        return [
            self.node_at(it.address + match.start())
            for it in self.image.sections
            if not it.code
            for match in re.finditer(pattern, self.image.view(it.address, it.stored))
        ]

    def calls(self, edges: Ints) -> Ints:
        """Those of some edges that are calls or jumps."""
        return edges.compress(self.kinds[edges] != Ref.ADDRESS)

    def addresses(self, nodes: Ints) -> Ints:
        """The edges by which some nodes take or hold an address."""
        edges = self.outgoing.of_all(nodes)
        return edges.compress(self.kinds[edges] == Ref.ADDRESS)

    def leads_to(self, nodes: Ints) -> Bools:
        """For each node, whether any of some nodes can be reached from it."""
        found = np.zeros(len(self), bool)
        while len(nodes):
            found[nodes] = True
            nodes = self.sources[self.incoming.of_all(nodes)]
            nodes = distinct(nodes[~found[nodes]])
        return found

    def reach(self, roots: Ints, follow: Callable[[Ints], Ints] | None = None) -> Ints:
        """For each node, the one before it on a shortest path from `roots`, or -1.

        A root is its own predecessor. `follow` picks, from some edges, those that may be taken.
        """
        parents = np.full(len(self), -1, np.int64)
        parents[roots] = frontier = roots
        while len(frontier):
            edges = self.outgoing.of_all(frontier)
            edges = edges[parents[self.targets[edges]] < 0]
            edges = follow(edges) if follow else edges
            parents[self.targets[edges]] = self.sources[edges]
            frontier = distinct(self.targets[edges])
        return parents
