"""The rules by which dispatch is inferred, where an answer cannot be followed all the way.

Each takes a search, and gives the faults that remain. None touches a fault that is certain.
docs/analysis.md states them for users.
"""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from simdwheel.verify.audit.dispatch import entries, twins
from simdwheel.verify.audit.dispatch.entries import Entries
from simdwheel.verify.audit.dispatch.reach import ALWAYS, CALL, EVERYONE, NONE, OFFER, POINTER
from simdwheel.verify.audit.dispatch.search import Search
from simdwheel.verify.audit.evaluation.calls import add_arguments
from simdwheel.verify.audit.evaluation.lanes import MAY
from simdwheel.verify.audit.evaluation.state import NOWHERE, UNSET, WIDTH, Field
from simdwheel.verify.audit.evaluation.values import (
    ALL,
    WORD,
    Value,
    cases,
    extract,
    merge,
    of_cases,
    outcomes,
)
from simdwheel.verify.binary.arrays import Ints, distinct, ints, joined
from simdwheel.verify.binary.cfg.graph import Needs
from simdwheel.verify.binary.decode.sweep import Ref
from simdwheel.verify.binary.features import union

_MOST_CALLS_DOWN, _FOR_A_TRIAL = 7, 300


class Rules:
    """The rules, applied one upon another. Each narrows the search."""

    def __init__(self, search: Search, found: Entries, lost: int) -> None:
        self.search, self.entries, self.lost = search, found, search.lanes.at_most(lost)
        self.ways, self.checks, self.lanes = search.ways, search.checks, search.lanes
        self.variables = self.checks.variables

    def each(self) -> Iterator[tuple[str, Callable[[], bool]]]:
        """Each rule's name, and a function that applies it and tells whether it could."""
        yield "no-override", self._no_override
        yield "initialised-first", self._initialised_first
        yield "versions-offered", self._versions_offered
        yield "stored-answer", self._stored_answer
        yield "versions-offered", self._versions_offered
        yield "twin-on-a-flag", self._twin_on_a_flag
        for _ in range(2):
            yield "several-levels", self._several_levels
            yield "versions-offered", self._versions_offered

    def _settle(self) -> bool:
        self.search.settle()
        return True

    def _at_fault(self) -> list[int]:
        """The evaluated functions on the way to a fault."""
        leading = self.search.leading()
        return [it for it in self.checks.visits if leading[it]]

    def _no_override(self) -> bool:
        """Nothing calls a function that puts a value of its own in place of the CPU's answer.

        That is one that stores an unknown, or one for users alone that does not ask the CPU.
        """
        graph, visits = self.search.graph, self.checks.visits
        self.variables.overrides = {
            it
            for it in self.variables.writers() - self.variables.loaders
            if not len(graph.calls(graph.incoming.of(it))) and (found := visits.get(it))
            if not found.answers.keys() - {it} and self.variables.asking.isdisjoint(found.followed)
        }
        return self.checks.refresh() and self._settle()

    def _initialised_first(self) -> bool:
        """A function that the package calls to set a variable runs before that is read."""
        inner = self.search.roots.copy()
        inner[np.setdiff1d(self.entries.public, self.entries.own)] = 0
        reach = self.ways.forward(inner)
        self.variables.first = {it for it in self.variables.writers() if reach[it]}
        return (
            bool(self.variables.first) and self.checks.refresh(self._at_fault()) and self._settle()
        )

    def _fields(self) -> dict[Field, Value]:
        stored: dict[Field, Value] = {}
        for node, effects in self.checks.visits.items():
            for field, value in effects.lost.items() if effects and self.checks.live[node] else ():
                if (
                    field != NOWHERE
                    and self.lanes.about(value) & ~self.lanes.maker
                    and not self.checks.evaluator.space.nodes(value)
                ):
                    stored[field] = (
                        merge(value, ALL, stored[field], ALL) if field in stored else value
                    )
        # No member can equal the address of a function that this CPU never takes.
        graph, pointer = self.search.graph, self.checks.evaluator.space.pointer
        taken = distinct(graph.targets[graph.kinds == Ref.ADDRESS])
        for node in taken[graph.is_code[taken] & self.checks.evaluator.watched[taken]].tolist():
            if 0 < (cpus := int(self.search.reach[node]) & self.lanes.all) < self.lanes.all:
                lanes = self.lanes.of(cpus)
                stored[pointer(graph.span(node)[0]), 0] = of_cases(
                    [(lanes, 0, WORD), (self.lanes.every & ~lanes, 1, WORD - 1)]
                )
        # A flag that only some CPUs set is clear on the others.
        found = {}
        for field, value in stored.items():
            given = [it for it in cases(value) if it[1:] != (UNSET, 0)]
            found[field] = of_cases(
                [*given, (self.lanes.every & ~union(it[0] for it in given), 0, 0)], True
            )
        # A flag may be stored in one move with the member after it.
        halves = {(at, 4): extract(it, 0, 4) for (at, size), it in found.items() if size == 8}
        return {field: it for field, it in halves.items() if self.lanes.about(it)} | found

    def _hand_down(self) -> list[int]:
        """Give each function above a kernel what all its callers pass. Returns those with news."""
        ways, reach, evaluator = self.ways, self.search.reach, self.checks.evaluator
        changed, leading = [], self.search.leading()
        for node in evaluator.gates:
            edges, passed = ways.incoming.of(node), dict[int, tuple[dict[int, Value], int]]()
            for edge in edges[ways.masks[edges] & reach[ways.sources[edges]] != 0].tolist():
                source = int(ways.sources[edge])
                found = self.checks.visits.get(source) if ways.kinds[edge] <= ALWAYS else None
                given, lanes = (found.arguments if found else {}).get(node, ({}, self.lanes.every))
                add_arguments(passed, node, given, lanes & self.lanes.of(int(reach[source]) & MAY))
            given = {} if self.search.roots[node] else passed.get(node, ({}, 0))[0]
            if evaluator.handed.get(node, {}) != given and (
                leading[node] or node in evaluator.handed
            ):
                evaluator.handed[node] = given
                changed.append(node)
        return changed

    def _stored_answer(self) -> bool:
        """A member of an object holds the answer that was stored at that offset of some object."""
        search, ways = self.search, self.ways
        if not search.kernels(self.lost).any() or not (fields := self._fields()):
            return False
        above = search.evaluate_above(self.lost, always=False)
        self.checks.evaluator.gates = {
            it for it, found in self.checks.visits.items() if found and above[it]
        }
        before = ways.sources, ways.targets, ways.masks & search.reach[ways.sources]
        wide = ways.backward(ways.by_node(search.kernels(self.lost)), before[2])
        self.variables.fields = fields
        self.checks.evaluator.forget()
        self.checks.refresh(self._at_fault())
        for _ in range(_MOST_CALLS_DOWN):
            search.settle()
            if not self.checks.refresh(self._hand_down()):
                break
        # A member may be mistaken for another, so what leads to no kernel stays reachable.
        gates = np.isin(
            before[0],
            ints(it for it, found in self.checks.visits.items() if found and found.checks),
        )
        search.settle()
        open_ = gates & (search.reach[before[0]] != 0)
        kept = before[2] & search.reach[before[0]] & ~wide[before[1]] & EVERYONE
        search.roots = search.roots.copy()
        np.bitwise_or.at(search.roots, before[1][open_], kept[open_])
        return self._settle()

    def _ruled_out(self) -> Needs:
        """For each edge from a table, the CPUs to which a function beside it there answers no."""
        graph, ways, lanes = self.search.graph, self.ways, self.lanes
        found, word = np.zeros(len(ways.masks), np.uint64), graph.image.word
        for node in self.checks.evaluator.answering:
            result, edges = self.checks.result_of(node), graph.incoming.of(node)
            refused = lanes.all & ~lanes.cpus_of(outcomes(extract(result, 0, 4))[0] & lanes.warm)
            for edge in edges[~graph.is_code[graph.sources[edges]]].tolist() if refused else ():
                beside = (
                    graph.pointer_at(int(graph.sites[edge]) + at * word)
                    for at in (-1, 1, -2, 2, -3, 3)
                )
                nodes = (graph.node_at(it) for it in beside if it is not None)
                if (
                    version := next((it for it in nodes if self.checks.evaluator.watched[it]), None)
                ) is not None:
                    mine = ways.outgoing.of(int(graph.sources[edge]))
                    found[mine[ways.targets[mine] == version]] |= np.uint64(refused)
        return found

    def _versions_offered(self) -> bool:
        """Of versions that are handed to something that knows the CPU, it picks one that fits.

        A lower version may lead to doubts of its own, behind a further check.
        """
        deciding = self.checks.evaluator.aware & (self.ways.own == 0)
        return self._cut_offers(None) | self._cut_offers(np.where(deciding, NONE, EVERYONE))

    def _cut_offers(self, through: Needs | None) -> bool:
        search, ways, graph = self.search, self.ways, self.search.graph
        taken = ways.masks & self.search.reach[ways.sources] & EVERYONE
        faults = search.faults() & EVERYONE
        kernels = ways.by_node(search.kernels(self.checks.told | self.lost) & faults)
        wide, faulty = (ways.backward(it, taken, through) for it in (kernels, ways.by_node(faults)))
        offers = np.flatnonzero((ways.kinds == OFFER) & (wide[ways.targets] & taken != 0))

        def pointed(nodes: Ints) -> Ints:
            return distinct(graph.targets[graph.addresses(nodes)])

        def tables(nodes: Ints) -> Ints:
            data = nodes[~graph.is_code[nodes]]
            return np.flatnonzero(
                graph.reach(data, lambda it: it[~graph.is_code[graph.targets[it]]]) >= 0
            )

        @cache
        def served(source: int) -> int:
            """The CPUs that can run one of the versions that a function offers."""
            effects = self.checks.visits.get(source)
            named = pointed(ints(effects.followed if effects else [source]))
            named = (
                joined([named, pointed(tables(named))]) if (~graph.is_code[named]).any() else named
            )
            return int(np.bitwise_or.reduce(~faulty[named[graph.is_code[named]]] & EVERYONE))

        cut = np.zeros(len(taken), np.uint64)
        cut[offers] = [served(it) for it in ways.sources[offers].tolist()]
        seeds = np.zeros(len(graph), np.uint64)
        np.bitwise_or.at(seeds, ways.targets[offers], cut[offers])
        in_data = ~graph.is_code[ways.sources] & (ways.kinds == POINTER)
        offered = ways.forward(seeds, np.where(in_data, EVERYONE, NONE))
        cut = np.where(in_data, offered[ways.sources], cut) & wide[ways.targets]
        cut = np.where(graph.is_code[ways.targets], cut, NONE)
        cut |= self._ruled_out() & wide[ways.targets]
        # What is handed to a picker is a version whole, even if it only launches a kernel.
        handed = np.isin(ways.sources[offers], graph.callers(ints(self.checks.evaluator.pickers)))
        whole = np.zeros(len(graph), np.uint64)
        whole[ways.targets[offers[handed]]] = EVERYONE
        return self._cut(cut, ways.forward(whole, np.where(in_data, EVERYONE, NONE)))

    def _cut(self, cpus: Needs, whole: Needs | np.uint64 = NONE) -> bool:
        """Keep some CPUs from the tables and kernels behind some edges, but not from the rest.

        A function that only installs kernels may well run on every CPU, unless it is `whole`.
        """
        if not cpus.any():
            return False
        search, ways, is_code = self.search, self.ways, self.search.graph.is_code
        behind = search.reach & ~ways.forward(search.roots, ways.masks & ~cpus) & EVERYONE
        faulty = ways.by_node(search.faults())
        calls = np.where(ways.kinds <= ALWAYS, faulty[ways.sources] & ways.masks, NONE)
        wrapped = ways.backward(ways.by_node(search.kernels(-1)), calls) | whole
        inner = (cpus | behind[ways.sources]) & wrapped[ways.targets]
        ways.cut(np.where(is_code[ways.targets], inner, cpus) & EVERYONE)
        search.reach = ways.forward(search.roots)
        return True

    def _twin_on_a_flag(self) -> bool:
        """A flag that picks a kernel or its twin holds the answer that was lost."""
        search, ways = self.search, self.ways
        # Had a variable or a member held the answer, that would have been found.
        cut = twins.on_a_flag(search, self.lost, stored=False)
        for edge in np.flatnonzero(cut).tolist():
            cut[edge] &= ~np.uint64(self._forced(int(ways.sources[edge]), int(ways.targets[edge])))
        ways.cut(cut)
        search.reach = ways.forward(search.roots)
        return bool(cut.any())

    def _forced(self, node: int, kernel: int) -> int:
        """The CPUs that a function takes to a kernel on every path, by what some caller passes."""
        found, ways = 0, self.ways
        for caller in distinct(ways.sources[ways.incoming.of(node)]).tolist():
            passed = effects.arguments if (effects := self.checks.visits.get(caller)) else {}
            given, lanes = passed.get(node, ({}, 0))
            if given and (inside := self.checks.evaluator.visit(node, _FOR_A_TRIAL, given)):
                always = ways.always(inside.calls.get(kernel, 0) & lanes << 2 * WIDTH)
                found |= always & int(self.search.reach[caller])
        return found

    def _several_levels(self) -> bool:
        """A choice among kernels of two levels and lower code is made by the lost answer."""
        search, ways, graph = self.search, self.ways, self.search.graph
        taken, newest = (
            ways.masks & self.search.reach[ways.sources] & EVERYONE,
            np.uint64(1 << self.lanes.newest),
        )
        kernels = ways.by_node(search.kernels(self.lost) & search.faults()) & EVERYONE
        wide, ladder = ways.backward(kernels, taken), np.uint64(self.lanes.ladder)
        # Where the choice could be evaluated, the newest CPU has only one of them.
        open_ = (ways.kinds != ALWAYS) & (taken & newest != 0) & (wide[ways.targets] & taken != 0)
        deciding = self.checks.crowd()
        deciding[ints(self.checks.visits)] = True
        open_ &= (ways.kinds != CALL) | deciding[ways.sources]
        forced = ways.kinds == ALWAYS
        open_ &= ~np.isin(
            ways.sources << 32 | ways.targets, (ways.sources << 32 | ways.targets)[forced]
        )
        pairs = (
            distinct(
                ways.sources[open_] << 32 | (wide[ways.targets[open_]] & ladder).astype(np.int64)
            )
            >> 32
        )
        choosers = np.zeros(len(graph), np.uint64)
        for node in distinct(pairs[1:][pairs[1:] == pairs[:-1]]).tolist():
            edges = graph.outgoing.of(node)
            lower = graph.targets[edges][graph.targets[edges] < len(graph) - len(graph.imports)]
            if not entries.lists_methods(graph, node):
                choosers[node] = np.bitwise_or.reduce(~wide[lower] & EVERYONE)
        # A function above such a place meets kernels of several levels too, and chooses nothing.
        above = ways.backward(
            np.where(choosers != 0, EVERYONE, NONE), np.where(open_ | forced, EVERYONE, NONE)
        )
        return self._cut(
            np.where(
                open_ & (above[ways.targets] == 0),
                choosers[ways.sources] & wide[ways.targets],
                NONE,
            )
        )
