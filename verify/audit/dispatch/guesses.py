"""Recognises a dispatch by its shape, where the flag could not be traced to the CPU.

Libraries keep the answer in an object, or hand it down through many calls. What is left to see is
a test of a flag, with a version of some work on either side.
"""

from collections.abc import Iterable

import numpy as np

from simdwheel.verify.audit.dispatch.blocks import Block, meeting_points, reachable
from simdwheel.verify.audit.dispatch.checks import Checks
from simdwheel.verify.audit.dispatch.effects import State
from simdwheel.verify.audit.dispatch.exposure import Exposure
from simdwheel.verify.audit.dispatch.flow import Flow
from simdwheel.verify.audit.dispatch.guards import AWAY, Guarded
from simdwheel.verify.audit.dispatch.values import ABSOLUTE, ANY, STACK, UNKNOWN, Value
from simdwheel.verify.binary.cfg.graph import Graph, Needs
from simdwheel.verify.binary.decode import steps
from simdwheel.verify.binary.decode.steps import FLAGS, Memory, Step
from simdwheel.verify.binary.decode.sweep import Ref
from simdwheel.verify.binary.features import rank

_NOTHING = 0
_GUESS = ANY + 1
_LARGEST_CHOICE = 16
# An enumeration may give each of its values a bit.
_BITS = (32, 64, 128)
# A fallback is private to its dispatch, unlike what reports errors or frees memory.
_MOST_CALLERS = 8
_LARGEST_GETTER = 128
_STEPS_OF_WORK = 64
_LARGEST_FUNCTION = 1 << 15


def _is_flag_test(step: Step) -> bool:
    if step.constant is None or len(step.reads) + (step.memory is not None) != 1:
        return False
    if step.op == steps.MASK:
        # A run of low bits is a test of length or alignment.
        return step.constant < 2 or step.constant & (step.constant + 1) != 0
    if step.writes == (FLAGS,):
        return step.flaglike and (0 <= step.constant <= _LARGEST_CHOICE or step.constant in _BITS)
    return step.op == steps.SHIFT or abs(step.constant) <= _LARGEST_CHOICE


class _Guess(Flow):
    """Takes every argument and field for a flag, until it is used as something else."""

    _mask: int | None = -1

    def _entry(self, informed: frozenset[int]) -> State:
        entry: State = dict.fromkeys(self.convention.general, Value(_GUESS))
        for place, value in super()._entry(informed).items():
            entry[place] = value if value.origin == STACK else value._replace(cpu=_GUESS)
        return entry

    def _load(self, state: State, memory: Memory, address: int) -> Value:
        value, pointer = super()._load(state, memory, address), self._pointer(state, memory)
        local = pointer.origin == STACK and pointer.offset < 0
        if value.targets or local or 0 < value.cpu < _GUESS:
            return value
        return Value(_GUESS) if memory.scaled is None or value.cpu else value

    def compute(self, state: State, step: Step, address: int) -> None:
        inputs = self._inputs(state, step, address) if step.writes == (FLAGS,) else []
        super().compute(state, step, address)
        all_set = step.writes == (FLAGS,) and step.constant == self._mask
        self._mask = step.constant if step.op == steps.MASK else -1
        if any(
            it.origin == ABSOLUTE and self.graph.own[self.graph.node_at(it.offset)] for it in inputs
        ):
            # It asks whether an earlier dispatch chose this version.
            state[FLAGS] = Value(_GUESS)
        elif not _is_flag_test(step) and not all_set:
            for register in step.writes:
                if state[register].cpu == _GUESS:
                    state[register] = UNKNOWN

    def jump(self, state: State, step: Step, address: int) -> None:
        super().jump(state, step, address)
        if step.constant is None and len(self.blocks[self._block].after) > 1:
            self.found.choices.setdefault(self._block, _GUESS)

    def update(self, state: State, step: Step, address: int) -> None:
        state[FLAGS] = UNKNOWN

    def branch(self, state: State, step: Step, address: int) -> None:
        block = self.blocks[self._block]
        one_bit = len(block.steps) > 1 and block.steps[-2][1].op == steps.MASK
        if step.flaglike or one_bit or state.get(step.reads[0], UNKNOWN).cpu < _GUESS:
            super().branch(state, step, address)

    def call(self, state: State, step: Step, address: int) -> None:
        super().call(state, step, address)
        result, graph = self.convention.results[0], self.graph
        if step.constant is not None and not state[result].cpu:
            callee = graph.node_at(step.constant)
            if graph.is_code[callee] and graph.sizes[callee] <= _LARGEST_GETTER:
                state[result] = Value(_GUESS)

    def _tells(self, state: State, value: Value) -> bool:
        return value.cpu != _GUESS and super()._tells(state, value)

    def _put(self, state: State, pointer: Value, size: int, value: Value) -> None:
        if pointer.origin == STACK:
            super()._put(state, pointer, size, value)
        else:
            self._use(value)


def _is_version(graph: Graph, node: int) -> bool:
    """Whether a node may be one version of some work: a private function, or a table of them."""
    if not graph.is_code[node]:
        return bool(graph.is_code[graph.targets[graph.outgoing.of(node)]].any())
    callers = graph.sources[graph.incoming.of(node)[: 8 * _MOST_CALLERS]]
    return bool(graph.returns[node]) and len(set(callers.tolist())) <= _MOST_CALLERS


def _has_a_loop(blocks: list[Block], region: set[int], stop: int) -> bool:
    return any(
        block in reachable(blocks, [it], stop)
        for block in region
        for it in blocks[block].after
        if it <= block and it in region
    )


def _addresses_taken(function: Guarded) -> set[int]:
    graph, edges = function.graph, function.graph.outgoing.of(function.node)
    return set(graph.targets[edges[graph.kinds[edges] == Ref.ADDRESS]].tolist())


def _does_work(function: Guarded, at: int, way: int, meeting: int) -> bool:
    graph, blocks = function.graph, function.blocks
    if way == AWAY:
        return _is_version(graph, function.away[at])
    meeting = -1 if at in function.away else meeting
    region = reachable(blocks, [way], meeting)
    if at in region:
        region = reachable(blocks, [way], at) - reachable(blocks, [meeting] * (meeting >= 0), at)
    nodes = {it for block in region for option, _ in function.options[block] for it in option}
    nodes |= {function.away[block] for block in region & function.away.keys()}
    if any(_is_version(graph, node) for node in nodes):
        return True
    size = sum(len(blocks[it].steps) for it in region if not blocks[it].stuck)
    if len(blocks[at].after) > 2 and size >= _STEPS_OF_WORK:
        return True
    return _has_a_loop(blocks, region, meeting)


def _skips_a_fast_path(function: Guarded, at: int, way: int, meeting: int) -> bool:
    """Whether a way passes over optional code by a flag in an object, and leads on to a loop."""
    blocks = function.blocks
    tests = [step for _, step in blocks[at].steps if FLAGS in step.writes]
    field = tests[-1].memory if tests else None
    if way == AWAY or meeting < 0 or not (field and field.size == 1):
        return False
    return _has_a_loop(blocks, reachable(blocks, [meeting], at), at)


def _is_a_ladder(nodes: tuple[int, ...], needs: Needs) -> bool:
    """Whether some nodes look like versions by level, and not like unrelated operations."""
    ranks = [rank(int(needs[node])) for node in nodes]
    return len(set(ranks)) > 2 or (
        len(set(ranks)) == 2 and 3 * ranks.count(min(ranks)) <= 2 * len(ranks)
    )


def _offer_together(function: Guarded, checks: Checks, needs: Needs) -> bool:
    """Make one choice of the versions that a block hands to a function that checks the CPU."""
    graph, taken = function.graph, _addresses_taken(function)
    found = False
    for options in function.options:
        singles = {nodes[0] for nodes, check in options if len(nodes) == 1 and not check}
        versions = tuple(it for it in singles & taken if _is_version(graph, it) or needs[it])
        if len(versions) > 1 and any(map(checks.leads_to_check, singles - taken)):
            options -= {((it,), 0) for it in versions}
            options.add((versions, ANY))
            found = True
    return found


def _register_together(function: Guarded, needs: Needs) -> None:
    """Make one choice of several functions that each install the kernels of one kind of CPU."""
    graph = function.graph

    def installs(node: int) -> bool:
        kernels = graph.own[graph.targets[graph.outgoing.of(node)]]
        return bool(graph.is_code[node] and np.count_nonzero(kernels) > 1)

    def calls_nothing_above(node: int) -> bool:
        targets = graph.targets[graph.calls(graph.outgoing.of(node))]
        return not graph.own[node] and not graph.own[targets].any()

    others = [it for it in graph.successors(function.node) if calls_nothing_above(it)]
    installers = list(filter(installs, others))
    if len(installers) > 2 and len({rank(int(needs[it])) for it in installers}) > 1:
        together = (_NOTHING, *(it for it in others if graph.is_code[it]))
        for options in function.options:
            if singles := options & {((it,), 0) for it in together}:
                options -= singles
                options.add((together, ANY))


def _pick_from_a_list(function: Guarded, needs: Needs) -> bool:
    """Make one choice of the few versions, each of another level, whose addresses it lists."""
    graph, taken = function.graph, _addresses_taken(function)
    versions = {it for it in taken if graph.is_code[it] and (needs[it] or _is_version(graph, it))}
    ranks = [rank(int(needs[it])) for it in versions]
    if not 1 < len(set(ranks)) == len(ranks):
        return False
    for options in function.options:
        if listed := {it for it in options if versions.intersection(it[0])}:
            options -= listed
            options |= {((it,), 0) for nodes, _ in listed for it in nodes if it not in versions}
            options.add((tuple(versions), ANY))
    return True


def _walk_tables(function: Guarded, checks: Iterable[int]) -> bool:
    """With a CPU check in a loop, it goes through its tables for the entries that suit the CPU."""
    blocks, graph = function.blocks, function.graph
    if not any(at in reachable(blocks, blocks[at].after) for at in checks):
        return False
    for options in function.options:
        tables = {it for it in options if it[1] or not graph.is_code[list(it[0])].any()}
        options -= tables
        options |= {((_NOTHING, *nodes), ANY) for nodes, _ in tables}
    return True


def guess(exposure: Exposure, node: int, needs: Needs) -> tuple[Guarded, bool] | None:
    """A function with its likely dispatches as choices, and whether a CPU check is in sight."""
    graph, checks = exposure.graph, exposure.checks
    if graph.sizes[node] > _LARGEST_FUNCTION or not (blocks := checks.blocks(node)):
        return None
    found = _Guess(graph, blocks, checks.lifter.convention, checks).run(
        frozenset(), asks=False, parses=False
    )
    sure = checks.findings(node) if checks.aware[node] else None
    guessed = found.choices.keys() - (sure.choices if sure else ())
    found.choices |= sure.choices if sure else {}
    found.lookups = {
        table
        for table in found.lookups
        if (sure and table in sure.lookups)
        or _is_a_ladder(tuple(graph.successors(graph.node_at(table))), needs)
    }
    function = exposure.as_blocks(node, found)
    meets = meeting_points(blocks) if guessed else {}
    may_dispatch = checks.any and rank(int(graph.own[node])) < rank(int(needs[node]))

    def is_fallback(at: int, way: int) -> bool:
        meeting = meets.get(at, -1)
        if _does_work(function, at, way, meeting):
            return True
        return may_dispatch and _skips_a_fast_path(function, at, way, meeting)

    function.rule_out(is_fallback, guessed)
    in_sight = _offer_together(function, checks, needs)
    if may_dispatch:
        _register_together(function, needs)
    if may_dispatch and sure and not exposure.loading[node]:
        in_sight |= _pick_from_a_list(function, needs) | _walk_tables(function, sure.choices)
    return function, in_sight
