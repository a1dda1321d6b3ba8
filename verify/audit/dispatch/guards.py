"""What one function needs of a CPU, given that each of its checks leaves a way for older ones."""

from collections.abc import Callable, Iterable
from functools import reduce

import numpy as np

from simdwheel.verify.audit.dispatch.blocks import Block, reachable
from simdwheel.verify.audit.dispatch.effects import Findings, Use
from simdwheel.verify.audit.dispatch.values import ANY
from simdwheel.verify.binary.arrays import Ints
from simdwheel.verify.binary.cfg.graph import Graph, Needs
from simdwheel.verify.binary.decode import steps
from simdwheel.verify.binary.decode.sweep import Ref
from simdwheel.verify.binary.features import Masks, cheaper, rank, union

Option = tuple[tuple[int, ...], int]
"""Nodes that a block leads to, and the rank of the check that picks just one of them, or 0."""

# The way of a conditional jump into another function.
AWAY = -1
# This node needs nothing, and stands for an alternative that is not known.
_UNKNOWN_NODE = 0


def _telling_uses(uses: set[Use]) -> list[Use]:
    """Without those in which an early pass over a join saw only some of the alternatives."""
    by_block: dict[int, list[Use]] = {}
    for use in uses:
        by_block.setdefault(use.block, []).append(use)
    return [
        use
        for use in uses
        if not any(
            other.targets >= use.targets
            and (other.targets, other.chosen) != use[1:3]
            and other.chosen >= use.chosen
            for other in by_block[use.block]
        )
    ]


class Guarded:
    """A function as blocks, each with its own needs and the nodes to which it leads."""

    def __init__(
        self,
        graph: Graph,
        node: int,
        blocks: list[Block],
        edges: Ints,
        found: Findings,
        masks: Masks,
    ) -> None:
        self.graph, self.node, self.blocks, self.masks = graph, node, blocks, masks
        self.choices = dict(found.choices)
        self.dead_ends: set[tuple[int, int]] = set()
        """The ways out of a choice that are no fallback."""
        self.options: list[set[Option]] = [set() for _ in blocks]
        self.away: dict[int, int] = {}
        """For each choice with a way into another function, that function."""
        self._starts = np.array([block.start for block in blocks])
        self._own = [0] * len(blocks)
        addresses, needs = graph.instructions(*graph.span(node))
        for block, mask in set(zip(self._blocks_at(addresses), needs.tolist(), strict=True)):
            self._own[block] |= mask
        self._place_options(edges, found)
        self._costs: list[int] = []
        self._needs: Needs = graph.own

    def _blocks_at(self, addresses: Ints) -> list[int]:
        found: list[int] = (self._starts.searchsorted(addresses, "right") - 1).tolist()
        return found

    def _place_uses(self, found: Findings, taken: set[int], tables: set[int]) -> set[int]:
        """A pointer counts where it is used, since compilers take its address before the check."""
        uses = _telling_uses(found.uses)
        places = {it for use in uses for it in use.targets}
        node_of = dict(zip(places, self.graph.nodes_at(places).tolist(), strict=True))
        used = {node_of[it] for use in uses if not use.left_over for it in use.targets}
        picked = {node_of[it] for use in uses if use.chosen for it in use.targets}
        placed: set[int] = set()
        for use in uses:
            nodes = {node_of[it] for it in use.targets}
            kept = nodes & taken - tables
            if use.left_over:
                kept -= used if use.chosen else used | picked
            if kept:
                placed |= kept
                kept |= {_UNKNOWN_NODE} if kept != nodes else set()
                self.options[use.block].add((tuple(sorted(kept)), use.chosen))
        return placed

    def _place_options(self, edges: Ints, found: Findings) -> None:
        graph = self.graph
        targets, kinds = graph.targets[edges].tolist(), graph.kinds[edges].tolist()
        taken = {target for target, kind in zip(targets, kinds, strict=True) if kind == Ref.ADDRESS}
        self.tables = {it for it in graph.nodes_at(found.lookups).tolist() if not graph.is_code[it]}
        placed = self._place_uses(found, taken, self.tables)
        placed.update(graph.nodes_at(found.compared).tolist())
        for at, target, kind in zip(
            self._blocks_at(graph.sites[edges]), targets, kinds, strict=True
        ):
            last = self.blocks[at].last
            if target in self.tables:
                self.options[at].add((tuple(graph.successors(target)) or (_UNKNOWN_NODE,), ANY))
            elif (
                at in self.choices
                and last.op == steps.BRANCH
                and graph.node_at(last.constant or 0) == target
            ):
                self.away[at] = target
            elif kind != Ref.ADDRESS or target not in placed:
                self.options[at].add(((target,), 0))

    def expose_own(self) -> None:
        """Let no choice guard the function's own instructions."""
        self._own[0] = union(self._own)

    def leads_to(self) -> set[int]:
        """The nodes that it calls or puts to use, and does not just compare."""
        nodes = {it for options in self.options for option, _ in options for it in option}
        return nodes | self.tables | set(self.away.values())

    def ways(self, at: int) -> list[int]:
        """The blocks that may follow one, and `AWAY`."""
        return self.blocks[at].after + [AWAY] * (at in self.away)

    def rule_out(self, is_fallback: Callable[[int, int], bool], choices: Iterable[int]) -> None:
        """Let only some ways out of some choices count as fallbacks."""
        self.dead_ends |= {
            (at, it) for at in choices for it in self.ways(at) if not is_fallback(at, it)
        }

    def _pick(self, costs: list[int], check: int) -> int:
        every = union(costs)
        if not check or not every:
            return every
        return reduce(cheaper, costs) | self.masks.above(every, check)

    def _cost(self, at: int, way: int) -> int:
        return int(self._needs[self.away[at]]) if way == AWAY else self._costs[way]

    def _fallbacks(self, at: int) -> list[int]:
        return [it for it in self.ways(at) if (at, it) not in self.dead_ends]

    def _onward(self, at: int) -> int:
        if at in self.choices and (ways := self._fallbacks(at)):
            every = union(self._cost(at, it) for it in self.ways(at))
            cheapest = reduce(cheaper, (self._cost(at, it) for it in ways))
            return cheapest | self.masks.above(every, self.choices[at])
        return union([self._cost(at, it) for it in self.ways(at)])

    def need(self, needs: Needs) -> int:
        """What it needs, given what the other nodes do.

        Blocks that nothing leads to, such as exception handlers, count only without a choice.
        """
        self._needs, self._costs = needs, list(self._own)
        costs = self._costs
        for at, options in enumerate(self.options):
            for nodes, check in options:
                costs[at] |= self._pick([int(needs[it]) for it in nodes], check)
        if not self.choices:
            return union(costs)
        work = {it for at, cost in enumerate(costs) if cost for it in self.blocks[at].before}
        work |= self.away.keys()
        while work:
            cost = costs[at := work.pop()]
            if (new := cost | self._onward(at)) != cost:
                costs[at] = new
                work.update(self.blocks[at].before)
        return costs[0]

    def _share(self, exposed: int, costs: dict[int, int], check: int) -> dict[int, int]:
        """Hand needs to the cheapest alternative, and to the rest what the check does not cover."""
        if not check:
            return {it: exposed & cost for it, cost in costs.items()}
        cheapest = min(costs, key=lambda it: (rank(costs[it]), costs[it].bit_count()))
        above = self.masks.above(exposed, check)
        return {it: cost & (exposed if it == cheapest else above) for it, cost in costs.items()}

    def _exposure(self, passes: dict[int, int]) -> list[int]:
        """For each block, the part of the last `need` that no check keeps from it."""
        if not self.choices:
            return self._costs
        exposed = [0] * len(self.blocks)
        exposed[0], work = self._costs[0], [0]
        while work:
            onward = exposed[at := work.pop()] & self._onward(at)
            fallbacks = self._fallbacks(at) if at in self.choices else []
            costs = {it: self._cost(at, it) for it in fallbacks or self.ways(at)}
            shares = self._share(onward, costs, self.choices[at] if fallbacks else 0)
            for way, share in shares.items():
                if way == AWAY:
                    passes[self.away[at]] = passes.get(self.away[at], 0) | share
                elif share & ~exposed[way]:
                    exposed[way] |= share
                    work.append(way)
        return exposed

    def passes(self) -> tuple[dict[int, int], list[int]]:
        """The part of the last `need` that comes from each other node, and from each own block."""
        found: dict[int, int] = {}
        exposure = self._exposure(found)
        for at, exposed in enumerate(exposure):
            for nodes, check in self.options[at] if exposed else ():
                costs = {it: int(self._needs[it]) for it in nodes}
                cost = self._pick(list(costs.values()), check)
                for node, share in self._share(exposed & cost, costs, check).items():
                    found[node] = found.get(node, 0) | share
        return found, [exposed & own for exposed, own in zip(exposure, self._own, strict=True)]

    def by_edge(self, passes: dict[int, int]) -> Needs:
        """The first result of `passes`, for each of the function's edges."""
        graph = self.graph
        for table in self.tables:
            passes[table] = union(passes.get(it, 0) for it in graph.successors(table))
        targets = graph.targets[graph.outgoing.of(self.node)].tolist()
        return np.array([passes.get(target, 0) for target in targets], np.uint64)

    def refusals(self, raisers: set[int]) -> set[int]:
        """The blocks from which every way traps, or calls one of `raisers`."""
        blocks = self.blocks
        bad = {at for at, block in enumerate(blocks) if block.stuck}
        bad |= {
            at for at, options in enumerate(self.options) for it, _ in options if it[0] in raisers
        }
        work = [at for at, block in enumerate(blocks) if not block.after and at not in bad]
        good = set(work)
        while work:
            more = set(blocks[work.pop()].before) - good - bad
            good |= more
            work += more
        return reachable(blocks, [0]) - good
