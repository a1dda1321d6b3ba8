"""Carries the needs of instructions back along the call graph, as far as no check stops them."""

import numpy as np

from simdwheel.verify.audit.dispatch.checks import Checks
from simdwheel.verify.audit.dispatch.effects import Findings
from simdwheel.verify.audit.dispatch.guards import Guarded
from simdwheel.verify.audit.dispatch.offers import Offers
from simdwheel.verify.binary.arrays import Bools, Ints, distinct, ints
from simdwheel.verify.binary.cfg.graph import Graph, Needs
from simdwheel.verify.binary.features import Masks, union

_RAISERS = ("PyErr_SetString", "PyErr_Format", "PyErr_SetObject")
LARGEST_ASSEMBLY = 2048
# With fewer references, two functions could have one shape by chance.
_FEWEST_CALLEES = 6


def _built_for_avx(graph: Graph, masks: Masks) -> Bools:
    """The large functions that use AVX from their start and no SSE, so that no check helps them."""
    found = (graph.own & np.uint64(masks.bits.get("avx", 0)) != 0) & (graph.vector_counts == 0)
    nodes = np.flatnonzero(found & (graph.sizes > LARGEST_ASSEMBLY))
    starts = graph.bounds[nodes]
    early = graph.extended[graph.extended.searchsorted(starts)] - starts < graph.sizes[nodes] // 8
    result = np.zeros(len(graph), bool)
    result[nodes[early]] = True
    return result


class Exposure:
    """For each node, the features without which a CPU may fault on entering it."""

    def __init__(
        self, checks: Checks, masks: Masks, own: Needs, loading: Bools, among: Bools
    ) -> None:
        """Only the nodes `among` some are analysed, which must include all that they lead to.

        A function that is `loading` the module has no fallback in raising an error.
        """
        graph, own = checks.graph, own * among
        self.graph, self.checks, self.masks = graph, checks, masks
        self.guarded: dict[int, Guarded] = {}
        self._models: dict[tuple[object, ...], int] = {}
        self._outcomes: dict[tuple[int, bytes], tuple[int, Needs, int]] = {}
        self._own, self.loading = own, loading
        self._careful: Bools = checks.aware & graph.is_code & ~_built_for_avx(graph, masks)
        self._closed = ~among
        self._closed[checks.beside_checks()] = True
        self._raisers = {node for node, name in graph.imports.items() if name in _RAISERS}
        self.offers = Offers(graph, checks.aware)
        self.needs: Needs = np.where(self._careful, np.uint64(0), own)
        first = np.flatnonzero(self._careful & (own != 0))
        self._spread(np.flatnonzero(self.needs), set(first.tolist()))

    def plain_edges(self, node: int) -> Ints:
        """The edges of a function, less those of its offers."""
        edges = self.graph.outgoing.of(node)
        return edges.compress(~self.offers.includes[edges])

    def as_blocks(self, node: int, found: Findings) -> Guarded:
        """A function with the choices that were `found` in it."""
        blocks = self.checks.blocks(node)
        function = Guarded(self.graph, node, blocks, self.plain_edges(node), found, self.masks)
        if self.loading[node]:
            refusals = function.refusals(self._raisers)
            function.rule_out(lambda at, way: way not in refusals, function.choices)
        # The argument may be a length that the CPU decided, and short lengths skip vector loops.
        if self.graph.own[node] and self.checks.is_only_told(node):
            function.expose_own()
        return function

    def _callees(self, node: int) -> Ints:
        """What a function refers to, and then the entries of the tables among that."""
        graph = self.graph
        targets = graph.targets[graph.outgoing.of(node)]
        tables = targets[~graph.is_code[targets]]
        return np.concatenate([targets, graph.targets[graph.outgoing.of_all(tables)]])

    def _model_of(self, node: int) -> int:
        """The first function of the same shape. Generated dispatchers come in thousands."""
        graph, edges = self.graph, self.graph.outgoing.of(node)
        callees = self._callees(node).tolist()
        checks = tuple(filter(self.checks.tells, callees))
        if not checks or len(callees) < _FEWEST_CALLEES or self._own[node] or self.loading[node]:
            return node
        start, end = graph.span(node)
        places = (graph.sites[edges] - start).tobytes(), graph.kinds[edges].tobytes()
        firsts = {it: at for at, it in enumerate(callees)}
        shape = end - start, *places, tuple(map(firsts.get, callees)), checks
        return self._models.setdefault(shape, node)

    def _analyse(self, node: int) -> None:
        if (model := self._model_of(node)) == node:
            found = self.checks.findings(node)
            if found.choices or found.lookups or any(it.chosen for it in found.uses):
                self.guarded[node] = self.as_blocks(node, found)
        if model in self.guarded:
            self.guarded[node] = self.guarded[model]
        else:
            self._careful[node] = False

    def _outcome(self, node: int) -> tuple[int, Needs, int]:
        """What a guarded function needs: in all, through each edge, and for its own code."""
        function, costs = self.guarded[node], self.needs[self._callees(node)]
        key = function.node, costs.tobytes()
        if key not in self._outcomes:
            # The model is judged with this function's callees in the place of its own.
            theirs = self._callees(function.node)
            before, self.needs[theirs] = self.needs[theirs], costs
            need, (found, blocks) = function.need(self.needs), function.passes()
            self._outcomes[key] = need, function.by_edge(found), union(blocks)
            self.needs[theirs] = before
        return self._outcomes[key]

    def _need_of(self, node: int) -> int:
        if node not in self.guarded:
            self._analyse(node)
        if node in self.guarded:
            return self._outcome(node)[0]
        targets = self.graph.targets[self.plain_edges(node)]
        return int(np.bitwise_or.reduce(self.needs[targets]) | self._own[node])

    def _spread(self, frontier: Ints, pending: set[int]) -> None:
        graph, needs = self.graph, self.needs
        while len(frontier) or pending:
            while len(frontier):
                edges = graph.incoming.of_all(frontier)
                sources, masks = graph.sources[edges], needs[graph.targets[edges]]
                news = (masks & ~needs[sources] != 0) & ~self._closed[sources]
                news &= ~self.offers.includes[edges]
                pending.update(sources[news & self._careful[sources]].tolist())
                news &= ~self._careful[sources]
                np.bitwise_or.at(needs, sources[news], masks[news])
                frontier = distinct(sources[news])
            sources, masks = graph.sources[self.offers.edges], self.offers.needs(needs)
            news = (masks & ~needs[sources] != 0) & ~self._closed[sources]
            np.bitwise_or.at(needs, sources[news], masks[news])
            changed = sources[news].tolist()
            for node in sorted(pending):
                if (need := self._need_of(node)) & ~int(needs[node]):
                    needs[node] |= np.uint64(need)
                    changed.append(node)
            frontier, pending = distinct(ints(changed)), set()

    def passes(self) -> tuple[Needs, Needs]:
        """The needs that travel back along each edge, and those that each node itself adds."""
        graph = self.graph
        passes, own = self.needs[graph.targets] & self.needs[graph.sources], self._own & self.needs
        for node in self.guarded:
            if self.needs[node]:
                _, by_edge, by_itself = self._outcome(node)
                passes[graph.outgoing.of(node)] &= by_edge
                own[node] &= np.uint64(by_itself)
        passes[self.offers.edges] = self.offers.needs(self.needs)
        return passes, own
