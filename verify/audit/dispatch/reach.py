"""Which CPUs reach each node: by evaluated edges where there are any, and else by the graph's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from simdwheel.verify.audit.dispatch.checks import Checks
from simdwheel.verify.audit.evaluation.lanes import MAY, SURE, both
from simdwheel.verify.audit.evaluation.state import WIDTH, Effects
from simdwheel.verify.binary.arrays import Bools, Ints, among, distinct, ints, joined
from simdwheel.verify.binary.cfg.graph import Index, Needs
from simdwheel.verify.binary.decode.sweep import Ref

NONE, EVERYONE = np.uint64(0), np.uint64(MAY)
CALL, ALWAYS, POINTER, OFFER = range(4)
"""Kinds of edge. ALWAYS is a call on every path, for some CPU. See `Effects.offers` for OFFER."""


def for_each(needs: Needs, function: Callable[[int], int]) -> Needs:
    """A function of each of many sets of features, of which few differ."""
    kinds, index = np.unique(needs, return_inverse=True)
    return np.array([function(it) for it in kinds.tolist()], np.uint64)[index]


@dataclass
class Sites:
    """Ranges of code that need something, each with the node by which it is entered."""

    nodes: Ints
    starts: Ints
    ends: Ints
    needs: Needs
    masks: Needs
    always: Needs
    """The CPUs that run it whenever they enter its node, as far as is known."""
    homes: Ints
    """The node in which it lies, which is another where a call was followed."""


class Ways:
    """The edges that lead to what is `wanted`, as they stand after the evaluations so far."""

    def __init__(self, checks: Checks, own: Needs, work: Needs) -> None:
        self.checks, self.graph, self.lanes = checks, checks.graph, checks.lanes
        self.own, self.work = own, work
        self._mask = cache(self._cpus)
        self._needs = cache(self._needs_of)
        self._cuts: dict[int, int] = {}
        self._rows: dict[int, tuple[Effects, list[tuple[int, ...]], list[tuple[int, ...]]]] = {}
        self._taken_in: tuple[object, ...] = ()
        """The `_inputs` of the last update."""
        self._last: tuple[Needs, Needs] | None = None
        """The roots and the result of the last `forward`, until the edges change."""
        self.want(self.graph.leads_to(np.flatnonzero(own)))

    def want(self, wanted: Bools) -> None:
        """Keep to the edges into some nodes."""
        graph, self.wanted = self.graph, wanted
        self._plain = np.flatnonzero(wanted[graph.targets])
        self._rows.clear()
        self._taken_in = ()
        self.update()

    def _cpus(self, ways: int) -> int:
        lanes = self.lanes
        return (
            lanes.cpus_of(ways & lanes.every)
            | lanes.cpus_of(ways >> WIDTH & lanes.every & ~lanes.early) << SURE
        )

    def always(self, ways: int) -> int:
        """The CPUs that some ways take somewhere on any input."""
        return self.lanes.cpus_of(ways >> 2 * WIDTH & ~self.lanes.early)

    def _needs_of(self, span: tuple[int, int]) -> int:
        return int(np.bitwise_or.reduce(self.graph.instructions(*span)[1]))

    def _edges(self, node: int, effects: Effects) -> Iterator[tuple[int, ...]]:
        graph, watched = self.graph, self.checks.evaluator.watched
        for target, ways in effects.calls.items():
            yield node, target, self._mask(ways), CALL
            yield node, target, both(self.always(ways)), ALWAYS
        for target, ways in effects.pointers.items():
            yield node, target, self._mask(ways), OFFER if target in effects.offers else POINTER
        # Only pointers to what is watched are traced. The others count wherever they are taken.
        for function, ways in effects.followed.items():
            edges = graph.outgoing.of(function)
            taken = graph.targets[edges[graph.kinds[edges] == Ref.ADDRESS]]
            for target in set(taken[self.wanted[taken] & ~watched[taken]].tolist()):
                yield node, target, self._mask(ways), POINTER

    def _inputs(self) -> tuple[object, ...]:
        """What the edges follow from. The aware functions only grow in number."""
        evaluator = self.checks.evaluator
        picking = evaluator.inscrutable & evaluator.pickers
        return np.count_nonzero(evaluator.aware), picking, dict(self.checks.visits)

    def update(self) -> None:
        """Take in the evaluations."""
        graph, visits, everyone = self.graph, self.checks.visits, both(self.lanes.all)
        if (state := self._inputs()) == self._taken_in:
            return
        self._taken_in = state
        for node, effects in visits.items():
            if effects is None:
                self._rows.pop(node, None)
            elif node not in self._rows or self._rows[node][0] is not effects:
                edges = [it for it in self._edges(node, effects) if it[2] and self.wanted[it[1]]]
                spans: list[tuple[int, ...]] = [
                    (node, *span, self._needs(span), self._mask(ways), self.always(ways))
                    for span, ways in effects.runs.items()
                ]
                self._rows[node] = effects, edges, spans
        plainly = np.full(len(graph), everyone, np.uint64)
        plainly[self.checks.evaluator.aware] = self.lanes.all
        plainly[ints(self._rows)] = 0
        plain = self._plain[plainly[graph.sources[self._plain]] != 0]
        rows = (
            np.array([it for _, edges, _ in self._rows.values() for it in edges], np.uint64)
            .reshape(-1, 4)
            .T
        )
        self.sources = joined([graph.sources[plain], rows[0].astype(np.int64)])
        self.targets = joined([graph.targets[plain], rows[1].astype(np.int64)])
        self.masks: Needs = np.concatenate([plainly[graph.sources[plain]], rows[2]])
        taken = np.where(self.checks.crowd(picking=True)[graph.sources[plain]], OFFER, POINTER)
        self.kinds = np.concatenate(
            [np.where(graph.kinds[plain] == Ref.ADDRESS, taken, CALL), rows[3].astype(np.int64)]
        )
        self._apply_cuts()
        self.outgoing, self.incoming = (
            Index(self.sources, len(graph)),
            Index(self.targets, len(graph)),
        )
        holders = np.flatnonzero((self.own != 0) & (plainly != 0))
        whole = (
            holders,
            graph.bounds[holders],
            graph.bounds[holders + 1],
            self.own[holders],
            plainly[holders],
            plainly[holders],
        )
        runs = (
            np.array([it for _, _, runs in self._rows.values() for it in runs], np.uint64)
            .reshape(-1, 6)
            .T
        )
        columns: list[Any] = [
            np.concatenate([a, b.astype(a.dtype)]) for a, b in zip(whole, runs, strict=True)
        ]
        columns.append(graph.nodes_at(columns[1]))
        self.sites = Sites(*columns)

    def cut(self, cpus: Needs) -> None:
        """Close each edge to some CPUs, for good."""
        keys = (self.sources << 32 | self.targets)[cpus != 0]
        for key, closed in zip(keys.tolist(), cpus[cpus != 0].tolist(), strict=True):
            self._cuts[key] = self._cuts.get(key, 0) | both(closed)
        self._apply_cuts()

    def _apply_cuts(self) -> None:
        self._last = None
        if self._cuts:
            keys = self.sources << 32 | self.targets
            edges = np.flatnonzero(among(keys, ints(sorted(self._cuts))))
            self.masks[edges] &= ~np.array(
                [self._cuts[it] for it in keys[edges].tolist()], np.uint64
            )

    def _spread(self, held: Needs, masks: Needs, through: Needs | None, *, back: bool) -> Needs:
        index, near, far = (
            (self.incoming, self.targets, self.sources)
            if back
            else (self.outgoing, self.sources, self.targets)
        )
        frontier = np.flatnonzero(held)
        while len(frontier):
            edges = index.of_all(frontier)
            gains = held[near[edges]] & masks[edges] & ~held[far[edges]]
            gains &= through[near[edges]] if through is not None else gains
            gainers = far[edges[gains != 0]]
            np.bitwise_or.at(held, gainers, gains[gains != 0])
            frontier = distinct(gainers)
        return held

    def forward(self, roots: Needs, masks: Needs | None = None) -> Needs:
        """The mask of each node, from those of the roots. `masks` replaces the edges' own."""
        if masks is not None:
            return self._spread(roots.copy(), masks, None, back=False)
        if self._last is None or not np.array_equal(self._last[0], roots):
            self._last = roots.copy(), self.forward(roots, self.masks)
        return self._last[1].copy()

    def backward(self, seeds: Needs, masks: Needs, through: Needs | None = None) -> Needs:
        """For each node, the CPUs that it can take to a seed, passing only nodes that let them."""
        return self._spread(seeds.copy(), masks, through, back=True)

    def by_node(self, masks: Needs) -> Needs:
        """A mask for each site, gathered at their nodes."""
        found = np.zeros(len(self.graph), np.uint64)
        np.bitwise_or.at(found, self.sites.nodes, masks)
        return found

    def path(self, roots: Needs, masks: Needs, bit: int, goals: Bools) -> list[int]:
        """A shortest way to any goal, for one bit of the masks."""
        parents, flag = np.full(len(self.graph), -1, np.int64), np.uint64(bit)
        frontier = np.flatnonzero(roots & flag)
        parents[frontier] = frontier
        while len(frontier) and not goals[frontier].any():
            edges = self.outgoing.of_all(frontier)
            edges = edges[(masks[edges] & flag != 0) & (parents[self.targets[edges]] < 0)]
            parents[self.targets[edges]] = self.sources[edges]
            frontier = distinct(self.targets[edges])
        path: list[int] = frontier[goals[frontier]][:1].tolist()
        while path and parents[path[-1]] != path[-1]:
            path.append(int(parents[path[-1]]))
        return path[::-1]
