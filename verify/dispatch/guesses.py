"""Recognises a dispatch by its shape, where the flag could not be traced to the CPU.

Libraries keep the answer in an object, or hand it down through many calls. What is left to see is
a test of a flag, with a version of some work on either side.
"""

from simdwheel.verify.decode import steps
from simdwheel.verify.decode.steps import FLAGS, Memory, Step
from simdwheel.verify.decode.sweep import ADDRESS
from simdwheel.verify.dispatch.blocks import meeting_points, reachable
from simdwheel.verify.dispatch.checks import Checks
from simdwheel.verify.dispatch.flow import Flow, State
from simdwheel.verify.dispatch.graph import Graph, Needs
from simdwheel.verify.dispatch.guards import AWAY, Guarded
from simdwheel.verify.dispatch.values import ANY, STACK, UNKNOWN, Value
from simdwheel.verify.masks import Masks, rank

_GUESS = ANY + 1
_LARGEST_CHOICE = 16
# A fallback is private to its dispatch, unlike what reports errors or frees memory.
_MOST_CALLERS = 8
_LARGEST_FUNCTION = 1 << 15


def _is_flag_test(step: Step) -> bool:
    if step.constant is None or len(step.reads) + (step.memory is not None) != 1:
        return False
    if step.op == steps.MASK:
        # A run of low bits is a test of length or alignment.
        return step.constant < 2 or step.constant & (step.constant + 1) != 0
    if step.writes == (FLAGS,):
        return step.flaglike and (0 <= step.constant <= _LARGEST_CHOICE)
    return step.op == steps.SHIFT or abs(step.constant) <= _LARGEST_CHOICE


class _Guess(Flow):
    """Takes every argument and field for a flag, until it is used as something else."""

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
        return Value(_GUESS) if memory.index is None or value.cpu else value

    def _decide(self, at: int, rank: int, meeting: int, asks: bool) -> None:
        super()._decide(at, rank, meeting, False)

    def compute(self, state: State, step: Step, address: int) -> None:
        super().compute(state, step, address)
        # A jump table adds its entry to its address.
        adds = step.constant is None and step.writes != (FLAGS,) and self._is_switch()
        if not _is_flag_test(step) and not adds:
            for register in step.writes:
                if state[register].cpu == _GUESS:
                    state[register] = UNKNOWN

    def _is_switch(self) -> bool:
        block = self.blocks[self._block]
        return block.last.op == steps.JUMP and block.last.constant is None

    def update(self, state: State, step: Step, address: int) -> None:
        state[FLAGS] = UNKNOWN

    def branch(self, state: State, step: Step, address: int) -> None:
        block = self.blocks[self._block]
        one_bit = len(block.steps) > 1 and block.steps[-2][1].op == steps.MASK
        if step.flaglike or one_bit or state.get(step.reads[0], UNKNOWN).cpu < _GUESS:
            super().branch(state, step, address)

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


def _does_work(function: Guarded, at: int, way: int, meeting: int) -> bool:
    graph, blocks = function.graph, function.blocks
    if way == AWAY:
        return _is_version(graph, function.away[at])
    region = reachable(blocks, [way], meeting)
    if at in region:
        region = reachable(blocks, [way], at) - reachable(blocks, [meeting] * (meeting >= 0), at)
    nodes = {it for block in region for option, _ in function.options[block] for it in option}
    nodes |= {function.away[block] for block in region & function.away.keys()}
    if any(_is_version(graph, node) for node in nodes):
        return True
    return any(
        block in reachable(blocks, [it], meeting)
        for block in region
        for it in blocks[block].after
        if it <= block and it in region and not blocks[it].stuck
    )


def _is_a_ladder(nodes: tuple[int, ...], needs: Needs) -> bool:
    """Whether some nodes look like versions by level, and not like unrelated operations."""
    ranks = [rank(int(needs[node])) for node in nodes]
    return len(set(ranks)) > 2 or (len(set(ranks)) == 2 and 3 * ranks.count(min(ranks)) <= 2 * len(ranks))


def _offer_together(function: Guarded, checks: Checks, needs: Needs) -> bool:
    """Make one choice of the versions that a block hands to a function that checks the CPU."""
    graph, edges = function.graph, function.graph.outgoing.of(function.node)
    taken = set(graph.targets[edges[graph.kinds[edges] == ADDRESS]].tolist())
    found = False
    for options in function.options:
        singles = {nodes[0] for nodes, check in options if len(nodes) == 1 and not check}
        versions = tuple(it for it in singles & taken if _is_version(graph, it) or needs[it])
        if len(versions) > 1 and any(map(checks.leads_to_check, singles - taken)):
            options -= {((it,), 0) for it in versions}
            options.add((versions, ANY))
            found = True
    return found


def guess(graph: Graph, node: int, checks: Checks, masks: Masks, needs: Needs) -> tuple[Guarded, bool] | None:
    """A function with its likely dispatches as choices, and whether a CPU check is in sight."""
    if graph.sizes[node] > _LARGEST_FUNCTION or not (blocks := checks.blocks(node)):
        return None
    found = _Guess(graph, blocks, checks.lifter.convention, checks).run(frozenset(), asks=False, parses=False)
    sure = checks.findings(node) if checks.aware[node] else None
    guessed = found.choices.keys() - (sure.choices if sure else ())
    found.choices |= sure.choices if sure else {}
    found.lookups = {
        table
        for table in found.lookups
        if (sure and table in sure.lookups)
        or _is_a_ladder(tuple(graph.successors(graph.node_at(table))), needs)
    }
    function = Guarded(graph, node, blocks, found, masks)
    meets = meeting_points(blocks) if guessed else {}
    function.rule_out(lambda at, way: _does_work(function, at, way, meets.get(at, -1)), guessed)
    return function, _offer_together(function, checks, needs)
