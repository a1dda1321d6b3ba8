"""Finds the calls that hand several versions of some work to a function that picks by the CPU.

A large library makes thousands of them, so they are found from the graph alone.
"""

import numpy as np

from simdwheel.verify.binary.arrays import Bools, Ints, distinct
from simdwheel.verify.binary.cfg.graph import Graph, Needs
from simdwheel.verify.binary.decode.sweep import Ref
from simdwheel.verify.binary.features import RUNGS

# A chooser does little else, and so do the functions between it and the check. The size allows
# for unoptimised code.
_LARGEST_CHOOSER, _CALLS_TO_THE_CHECK = 1024, 4
# The arguments of a call are set up within this many bytes before it.
_SET_UP = 96
_LARGEST_POINTER = 16


def _choosers(graph: Graph, aware: Bools) -> Ints:
    small = graph.is_code & (graph.sizes <= _LARGEST_CHOOSER)
    found = aware.copy()
    frontier = np.flatnonzero(aware)
    for _ in range(_CALLS_TO_THE_CHECK):
        callers = graph.sources[graph.calls(graph.incoming.of_all(frontier))]
        frontier = distinct(callers[small[callers] & ~found[callers]])
        found[frontier] = True
    return np.flatnonzero(found & small)


class Offers:
    """Groups of edges, of each of which a CPU follows just one."""

    def __init__(self, graph: Graph, aware: Bools) -> None:
        calls = graph.calls(graph.incoming.of_all(_choosers(graph, aware)))
        edges = graph.outgoing.of_all(distinct(graph.sources[calls]))
        edges = edges[np.argsort(graph.sites[edges])]
        is_version = graph.is_code.copy()
        is_version[graph.sources[graph.is_code[graph.targets]]] = True
        is_version &= graph.is_code | (graph.sizes <= _LARGEST_POINTER)
        every_call = graph.calls(edges)
        taken = edges[(graph.kinds[edges] == Ref.ADDRESS) & is_version[graph.targets[edges]]]
        following = graph.sites[every_call].searchsorted(graph.sites[taken])
        call = every_call.take(following, mode="clip")
        gap = graph.sites[call] - graph.sites[taken]
        keep = np.isin(call, calls) & (gap > 0) & (gap <= _SET_UP)
        keep &= graph.sources[call] == graph.sources[taken]
        # A variable that holds a version may be read long before the call, so those of one
        # function make one group, under a number that no call has.
        held = ~graph.is_code[graph.targets[taken]]
        call[held] = len(graph.sources) + graph.sources[taken[held]]
        order = np.flatnonzero(keep | held)
        order = order[np.argsort(call[order], kind="stable")]
        taken, call = taken[order], call[order]
        firsts = np.flatnonzero(np.diff(call, prepend=-1))
        versions = graph.targets[taken]
        several = np.minimum.reduceat(versions, firsts) != np.maximum.reduceat(versions, firsts)
        keep = np.repeat(several, np.diff(firsts, append=len(call)))
        self.graph = graph
        self.edges: Ints = taken[keep]
        self.includes: Bools = np.zeros(len(graph.sources), bool)
        self.includes[self.edges] = True
        self._firsts = np.flatnonzero(np.diff(call[keep], prepend=-1))
        self._counts = np.diff(self._firsts, append=len(self.edges))

    def needs(self, needs: Needs) -> Needs:
        """For each of `edges`, what every version in its group needs."""
        shared = np.bitwise_and.reduceat(needs[self.graph.targets[self.edges]], self._firsts)
        return np.repeat(shared, self._counts)

    def kernels(self, passes: Needs, own: Needs) -> Ints:
        """Those of `edges` that are no fallback, which is the version farthest from any need."""
        graph, distances = self.graph, np.full(len(self.graph), len(self.graph))
        frontier, distance = np.flatnonzero(own & np.uint64(RUNGS)), 0
        while len(frontier) and len(self.edges):
            distances[frontier], distance = distance, distance + 1
            edges = graph.incoming.of_all(frontier)
            sources = graph.sources[edges[passes[edges] & np.uint64(RUNGS) != 0]]
            frontier = distinct(sources[distances[sources] > distance])
        found = distances[graph.targets[self.edges]]
        farthest = np.repeat(np.maximum.reduceat(found, self._firsts), self._counts)
        return self.edges.compress(found < farthest)
