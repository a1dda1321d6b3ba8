"""Looks, for each feature, for a way from an entry to an instruction that nothing could guard."""

from dataclasses import dataclass, replace

import numpy as np

from simdwheel.verify.audit.dispatch.exposure import LARGEST_ASSEMBLY, Exposure
from simdwheel.verify.audit.dispatch.guesses import guess
from simdwheel.verify.binary.arrays import Ints, distinct, ints
from simdwheel.verify.binary.cfg.graph import Graph, Needs
from simdwheel.verify.binary.features import RUNGS, union

# A dispatch stands right above its kernels, or above a wrapper or two.
_NEAR = 3
_MOST_FORKS = 8


@dataclass(frozen=True)
class Fork:
    """A function in which a flag keeps some needs from being met."""

    node: int
    hides: int
    in_sight: bool
    """Whether it hands the versions to a function that checks the CPU."""


def _shallow(graph: Graph, passes: Needs, own: Needs) -> list[Needs]:
    """What each node needs within no calls, one call, and so on."""
    layers, frontier = [own], np.flatnonzero(own)
    for _ in range(_NEAR):
        layers.append(needs := layers[-1].copy())
        edges = graph.incoming.of_all(frontier)
        masks = passes[edges] & needs[graph.targets[edges]]
        news = masks & ~needs[graph.sources[edges]] != 0
        np.bitwise_or.at(needs, graph.sources[edges[news]], masks[news])
        frontier = distinct(graph.sources[edges[news]])
    return layers


class Search:
    """Follows the edges that no proven check guards. Near an instruction, it looks for a fork."""

    def __init__(self, exposure: Exposure) -> None:
        self.graph, self._exposure = exposure.graph, exposure
        self.passes, self.own = exposure.passes()
        # A fallback may seem to share a kernel's needs, through forks that are yet to be found.
        self.passes[exposure.offers.kernels(self.passes, self.own)] = 0
        self._layers = _shallow(self.graph, self.passes, self.own)
        self._shallow = self._layers[-1]
        self._examined: set[int] = set()
        self.open_passes, self.open_own = self.passes.copy(), self.own.copy()
        """`passes` and `own`, less what the forks found so far hide."""
        self.forks: list[Fork] = []
        self._reached = np.zeros(len(self.graph), np.uint64)
        self.guarded = dict(exposure.guarded)

    def _may_fork(self, node: int, wanted: int) -> bool:
        """A compiler builds a whole function for one CPU, so only assembly forks within itself."""
        own = int(self.graph.own[node]) if self.graph.sizes[node] > LARGEST_ASSEMBLY else 0
        return node not in self._examined and int(self._shallow[node]) & wanted & ~own != 0

    def _is_common(self, node: int) -> bool:
        """Whether a kernel has so many callers that their flags must be about something else."""
        graph = self.graph
        if not graph.own[node]:
            return False
        return len(distinct(graph.sources[graph.calls(graph.incoming.of(node))])) > _MOST_FORKS

    def _examine(self, node: int) -> None:
        graph, shallow = self.graph, self._shallow
        self._examined.add(node)
        if not (guessed := guess(self._exposure, node, shallow)):
            return
        function, in_sight = guessed
        edges = graph.outgoing.of(node)
        plain = ~self._exposure.offers.includes[edges]
        targets, hidden = graph.targets[edges], np.zeros(len(edges), np.uint64)
        seen, hidden_own = hidden.copy(), 0
        if not in_sight:
            plain &= ~np.isin(targets, [it for it in set(targets.tolist()) if self._is_common(it)])
        # The nearest kernels are judged first, as a fallback may lead on to forks of its own.
        for depth, layer in enumerate(self._layers):
            if (new := self.passes[edges] * plain & layer[targets] & ~seen).any() or not depth:
                function.need(layer)
                found, blocks = function.passes()
                hidden |= new & ~function.by_edge(found)
                hidden_own |= 0 if depth else int(self.own[node]) & ~union(blocks)
                seen |= new
        if hidden.any() or hidden_own:
            # What a kernel calls may need more than the kernel itself.
            whole = (hidden == seen) & (hidden != 0)
            hidden[whole] = self.passes[edges[whole]]
            self.open_passes[edges] &= ~hidden
            self.open_own[node] &= ~np.uint64(hidden_own)
            self.guarded[node] = function
            used = np.isin(targets, list(function.leads_to()))
            hides = int(np.bitwise_or.reduce(hidden[used] & seen[used])) | hidden_own
            self.forks.append(Fork(node, hides & ~RUNGS, in_sight))

    def finds_a_fork(self, path: list[int], feature: int) -> bool:
        """Examine the functions on a path that `open_needs` had no reason to look at."""
        known = len(self.forks)
        for node in path:
            if self.graph.is_code[node] and self._may_fork(node, feature):
                self._examine(node)
        return len(self.forks) > known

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
                if self._may_fork(node, int(reached[node] & left)):
                    self._examine(node)
                found |= int(self.open_own[node] & reached[node]) & wanted
                frontier = self._flood(reached, ints([node]), left)
                continue
            close = graph.is_code[frontier] & (
                self._shallow[frontier] & reached[frontier] & left != 0
            )
            order = np.lexsort(
                (-graph.sizes[frontier[close]], self.own[frontier[close]] & left != 0)
            )
            near += frontier[close][order].tolist()
            frontier = self._flood(reached, frontier[~close], left)
        self._reached |= reached
        return found

    def deciding_forks(self) -> list[Fork]:
        """The forks, each hiding only the features that no check before it has ruled out."""
        return [replace(it, hides=it.hides & int(self._reached[it.node])) for it in self.forks]
