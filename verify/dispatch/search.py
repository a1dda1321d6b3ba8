"""Looks, for each feature, for a way from an entry to an instruction that nothing could guard."""

from dataclasses import dataclass

import numpy as np

from simdwheel.verify.dispatch.checks import Checks
from simdwheel.verify.dispatch.exposure import Exposure
from simdwheel.verify.dispatch.graph import Graph, Needs
from simdwheel.verify.dispatch.guesses import guess
from simdwheel.verify.formats.image import Ints, distinct, ints
from simdwheel.verify.masks import RUNGS, union

# A dispatch stands right above its kernels, or above a wrapper or two.
_NEAR = 3


@dataclass(frozen=True)
class Fork:
    """A function in which a flag keeps some needs from being met."""

    node: int
    hides: int
    in_sight: bool
    """Whether it hands the versions to a function that checks the CPU."""


def _shallow(graph: Graph, passes: Needs, own: Needs) -> Needs:
    """What each node needs within a few calls."""
    needs, frontier = own.copy(), np.flatnonzero(own)
    for _ in range(_NEAR):
        edges = graph.incoming.of_all(frontier)
        masks = passes[edges] & needs[graph.targets[edges]]
        news = masks & ~needs[graph.sources[edges]] != 0
        np.bitwise_or.at(needs, graph.sources[edges[news]], masks[news])
        frontier = distinct(graph.sources[edges[news]])
    return needs


class Search:
    """Follows the edges that no proven check guards. Near an instruction, it looks for a fork."""

    def __init__(self, exposure: Exposure, checks: Checks) -> None:
        self.graph, self._exposure, self._checks = exposure.graph, exposure, checks
        self.passes, self.own = exposure.passes()
        self._shallow = _shallow(self.graph, self.passes, self.own)
        self._examined: set[int] = set()
        self.open_passes, self.open_own = self.passes.copy(), self.own.copy()
        """`passes` and `own`, less what the forks found so far hide."""
        self.forks: list[Fork] = []
        self.guarded = dict(exposure.guarded)

    def _examine(self, node: int) -> None:
        graph, shallow = self.graph, self._shallow
        self._examined.add(node)
        if not (guessed := guess(graph, node, self._checks, self._exposure.masks, shallow)):
            return
        function, in_sight = guessed
        function.need(shallow)
        found, blocks = function.passes()
        edges = graph.outgoing.of(node)
        hidden = self.passes[edges] & shallow[graph.targets[edges]] & ~function.by_edge(found)
        hidden_own = int(self.own[node]) & ~union(blocks)
        if hides := (int(np.bitwise_or.reduce(hidden)) | hidden_own) & ~RUNGS:
            self.open_passes[edges] &= ~hidden
            self.open_own[node] &= ~np.uint64(hidden_own)
            self.forks.append(Fork(node, hides, in_sight))
            self.guarded[node] = function

    def _flood(self, reached: Needs, frontier: Ints, wanted: np.uint64) -> Ints:
        """Carry `reached` one step on, and return the nodes at which it grew."""
        graph = self.graph
        edges = graph.outgoing.of_all(frontier)
        masks = self.open_passes[edges] & reached[graph.sources[edges]] & wanted
        news = masks & ~reached[graph.targets[edges]] != 0
        targets = graph.targets[edges[news]]
        np.bitwise_or.at(reached, targets, masks[news])
        return distinct(targets)

    def open_needs(self, roots: Ints, wanted: int) -> int:
        """The features, of those `wanted`, that are met on some way from `roots`."""
        graph, reached = self.graph, np.zeros(len(self.graph), np.uint64)
        reached[roots] = self._exposure.needs[roots]
        wanted &= int(np.bitwise_or.reduce(reached[roots])) & ~RUNGS
        found, frontier, near = 0, roots, list[int]()
        while (left := np.uint64(wanted & ~found)) and (len(frontier) or near):
            if not len(frontier):
                # The deepest goes first, as one open way settles a feature.
                if not reached[node := near.pop()] & left:
                    continue
                if node not in self._examined and self._shallow[node] & reached[node] & left:
                    self._examine(node)
                found |= int(self.open_own[node] & reached[node]) & wanted
                frontier = self._flood(reached, ints([node]), left)
                continue
            close = graph.is_code[frontier] & (self._shallow[frontier] & reached[frontier] & left != 0)
            order = np.argsort(self.own[frontier[close]] & left != 0, kind="stable")
            near += frontier[close][order].tolist()
            frontier = self._flood(reached, frontier[~close], left)
        return found
