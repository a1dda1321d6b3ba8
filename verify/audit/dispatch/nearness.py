"""Finds the functions that lie near code above the baseline, whose checks are worth most."""

import numpy as np

from simdwheel.verify.binary.arrays import Bools, among, distinct
from simdwheel.verify.binary.cfg.accesses import Touch
from simdwheel.verify.binary.cfg.graph import Graph

_CALLS_UP, _CALLS_DOWN = 3, 4
_MOST_SETTERS = 48


def _with_callees(graph: Graph, nodes: Bools) -> Bools:
    found, fresh = nodes.copy(), np.flatnonzero(nodes)
    for _ in range(_CALLS_DOWN):
        fresh = graph.targets[graph.calls(graph.outgoing.of_all(fresh))]
        fresh = distinct(fresh[~found[fresh]])
        found[fresh] = True
    return found


def _setters(graph: Graph, users: Bools) -> Bools:
    """The functions that may set a variable that some others use, unless very many may."""
    homes, found = graph.nodes_at(graph.touched), np.zeros(len(graph), bool)
    used = among(homes, distinct(homes[users[graph.touchers]]))
    for touch in (Touch.WRITE, Touch.ADDRESS):
        pairs = distinct((homes << 32 | graph.touchers)[used & (graph.touches == touch)])
        few = np.bincount(pairs >> 32)[pairs >> 32] <= _MOST_SETTERS
        found[pairs[few] & 0xFFFFFFFF] = True
    return found


def near(graph: Graph, holders: Bools) -> Bools:
    """The holders, the functions a few calls above them, and what those call or depend on."""
    above = holders.copy()
    for _ in range(_CALLS_UP):
        above[graph.sources[above[graph.targets]]] = True
        above[graph.sources[(above & ~graph.is_code)[graph.targets]]] = True
    helpers = _with_callees(graph, above & ~holders) | holders
    return helpers | _with_callees(graph, _setters(graph, helpers))
