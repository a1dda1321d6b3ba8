"""Follows the references between functions that pass through small tables of pointers."""

from simdwheel.verify.binary.arrays import Ints, distinct, ints, joined
from simdwheel.verify.binary.cfg.graph import Graph

_LARGEST = 512


def _small_tables(graph: Graph, nodes: Ints) -> Ints:
    return distinct(nodes[~graph.is_code[nodes] & (graph.sizes[nodes] <= _LARGEST)])


def callers_of(graph: Graph, node: int) -> Ints:
    """The functions that refer to a node, or to a small table that leads to it."""
    found = [graph.sources[graph.incoming.of(node)]]
    for _ in range(2):
        found.append(graph.sources[graph.incoming.of_all(_small_tables(graph, found[-1]))])
    nodes = distinct(joined(found))
    return nodes.compress(graph.is_code[nodes])


def looked_up_by(graph: Graph, node: int) -> list[int]:
    """What the small tables hold whose address a function takes."""
    tables = _small_tables(graph, graph.targets[graph.addresses(ints([node]))])
    return graph.targets[graph.addresses(tables)].tolist()  # type: ignore[no-any-return]
