"""Picks the instructions and functions that stand for a finding, and names them."""

from collections.abc import Callable

import numpy as np

from simdwheel.verify.audit.dispatch.guards import Guarded
from simdwheel.verify.audit.results import Evidence, FunctionCounts, Reachability
from simdwheel.verify.binary.arrays import Ints, distinct
from simdwheel.verify.binary.cfg.graph import Graph, Needs
from simdwheel.verify.binary.decode import aarch64, x86
from simdwheel.verify.binary.features import RUNGS, Masks, rank
from simdwheel.verify.binary.symbols import demangle

_FUNCTIONS_PER_LEVEL = 10
_LONGEST_PATH = 24


def name_of(graph: Graph, node: int) -> str:
    """A node's symbol, or else its address, as disassemblers name a stripped function."""
    start = graph.span(node)[0]
    name = graph.imports.get(node) or graph.image.name_at(start)
    return demangle(name) if name else f"{'sub' if graph.is_code[node] else 'data'}_{start:x}"


def path_to(graph: Graph, parents: Ints, node: int) -> list[int]:
    """The nodes from a root to one, by the predecessors that `Graph.reach` gave."""
    path = [node]
    while 0 <= parents[path[-1]] != path[-1]:
        path.append(int(parents[path[-1]]))
    return path[::-1]


def _instruction(graph: Graph, node: int, feature: int, guarded: Guarded | None) -> tuple[int, int]:
    addresses, needs = graph.instructions(*graph.span(node))
    matches = np.flatnonzero(needs & np.uint64(feature))
    if guarded:
        blocks = zip(guarded.blocks, guarded.passes()[1], strict=True)
        for block in (block for block, mask in blocks if mask & feature):
            inner = (addresses[matches] >= block.start) & (addresses[matches] < block.end)
            matches = matches[inner] if inner.any() else matches
            break
    return int(addresses[matches[0]]), int(needs[matches[0]])


def at_end_of(
    graph: Graph,
    masks: Masks,
    path: list[int],
    feature: int,
    status: Reachability,
    reason: str,
    guarded: Guarded | None = None,
) -> Evidence:
    """An instruction that needs `feature`, in the last function of a path."""
    image = graph.image
    address, mask = _instruction(graph, path[-1], feature, guarded)
    code = image.read(address, x86.LONGEST)
    arm = image.arch == "aarch64"
    text = aarch64.text_of(code) if arm else x86.text_of(code, address, 8 * image.word)
    names = [name_of(graph, node) for node in path]
    if len(names) > _LONGEST_PATH:
        names[_LONGEST_PATH // 2 : -_LONGEST_PATH // 2] = ["..."]
    level, features = masks.label(mask), masks.features(mask)
    shown = tuple(names) if len(names) > 1 or status == "required" else ()
    return Evidence(names[-1], address, text, level, features, status, shown, reason)


def nearest(
    graph: Graph,
    roots: Ints,
    passes: Needs | None,
    own: Needs,
    feature: int,
    *,
    calls: bool = False,
) -> list[int]:
    """A shortest path to a node whose `own` has a feature, along the edges that pass it."""
    bit, parents = np.uint64(feature), np.full(len(graph), -1, np.int64)
    parents[roots] = frontier = roots
    while len(frontier):
        if len(holders := frontier[own[frontier] & bit != 0]):
            return path_to(graph, parents, int(holders[0]))
        edges = graph.outgoing.of_all(frontier)
        edges = graph.calls(edges) if calls else edges
        edges = edges[parents[graph.targets[edges]] < 0]
        edges = edges if passes is None else edges[passes[edges] & bit != 0]
        parents[graph.targets[edges]] = graph.sources[edges]
        frontier = distinct(graph.targets[edges])
    return []


def leading_features(masks: Masks, mask: int) -> list[int]:
    """The bits of the features in a mask, those of the highest level first."""
    bits = [(masks.of([name]) & RUNGS, masks.bits[name]) for name in masks.features(mask)]
    return [bit for _, bit in sorted(bits, key=lambda it: -rank(it[0]))]


def counts(graph: Graph, masks: Masks) -> dict[str, int]:
    """How many vector and extension instructions each level has."""
    found = {masks.label(0): int(graph.vector_counts.sum())}
    for mask, count in zip(
        graph.class_masks.tolist(), np.bincount(graph.classes).tolist(), strict=False
    ):
        found[masks.label(mask)] = found.get(masks.label(mask), 0) + count
    return {name: found[name] for name in (*map(str, masks.ladder), "other") if found.get(name)}


def functions(
    graph: Graph, masks: Masks, status_of: Callable[[int], Reachability]
) -> tuple[FunctionCounts, ...]:
    """The functions with most instructions of each level."""
    labels = [masks.label(mask) for mask in graph.class_masks.tolist()]
    holders = np.flatnonzero(graph.own)
    firsts = np.searchsorted(graph.extended, graph.bounds[holders])
    by_label = {}
    for label in dict.fromkeys(labels) if len(holders) else ():
        belongs = np.array([it == label for it in labels])[graph.classes]
        by_label[label] = np.add.reduceat(belongs, firsts, dtype=np.int32)
    tops = [np.argsort(-it, kind="stable")[:_FUNCTIONS_PER_LEVEL] for it in by_label.values()]
    found = []
    for at in dict.fromkeys(
        it
        for top, totals in zip(tops, by_label.values(), strict=True)
        for it in top.tolist()
        if totals[it]
    ):
        node = int(holders[at])
        held = {label: int(totals[at]) for label, totals in by_label.items() if totals[at]}
        found.append(
            FunctionCounts(name_of(graph, node), graph.span(node)[0], held, status_of(node))
        )
    return tuple(sorted(found, key=lambda it: -sum(it.instructions.values())))
