"""Follows, through one function, the values that describe the CPU and the pointers that they pick.

Memory is a set of cells, each an origin and an offset. The origin is what a pointer was derived
from: an absolute address, the stack, an argument, or the result of one instruction.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import NamedTuple, Protocol

from simdwheel.verify.decode import steps
from simdwheel.verify.decode.steps import FLAGS, Convention, Memory, Step
from simdwheel.verify.dispatch.blocks import Block, meeting_points, reachable
from simdwheel.verify.dispatch.graph import Graph

ABSOLUTE, STACK, NUMBER = 0, -1, -2
FIRST_ARGUMENT = -100
_FEATURE_LEAVES = (1, 7, 0x80000001)
_MOST_ALTERNATIVES = 64
_ROUNDS = 3

Cell = tuple[int, int]


class Value(NamedTuple):
    """What is known of a register or a cell."""

    cpu: bool = False
    """Whether it depends on the CPU's features."""
    origin: int | None = None
    offset: int = 0
    targets: frozenset[int] = frozenset()
    """The addresses that it may be. 0 stands for anything else."""
    chosen: bool = False
    """Whether the CPU decided which of `targets` it is."""


UNKNOWN, CPU = Value(), Value(True)
State = dict[int | Cell, Value]


@dataclass(frozen=True)
class Summary:
    """What a call to a function tells its caller about the CPU."""

    result: Value = UNKNOWN
    fills: frozenset[Cell] = frozenset()
    """The cells that it sets, as the number of an argument and an offset from it."""


class Knowledge(Protocol):
    """What has been learnt from other functions."""

    def describes_cpu(self, address: int, size: int) -> bool:
        """Whether a global variable holds something about the CPU."""

    def leads_to_cpu(self, address: int) -> bool:
        """Whether the object at an address has a field that does."""

    def summary(self, node: int) -> Summary | None:
        """What calling a function tells."""


@dataclass
class Findings:
    """What one function does with the CPU's description."""

    choices: set[int] = field(default_factory=set)
    """The blocks whose last step goes by the CPU."""
    uses: set[tuple[int, frozenset[int], bool, bool]] = field(default_factory=set)
    """Where pointers are put to use: the block, the targets, whether the CPU chose among them,
    and whether they were only left in a register at a call or a return."""
    lookups: set[int] = field(default_factory=set)
    """The tables that are indexed by something about the CPU."""
    cells: set[Cell] = field(default_factory=set)
    results: list[Value] = field(default_factory=list)
    passes: set[tuple[int, int]] = field(default_factory=set)
    """The functions that are handed something about the CPU, and in which argument."""
    escapes: bool = False
    """Whether something about the CPU is stored where it cannot be followed."""


def _address(address: int, cpu: bool = False) -> Value:
    return Value(cpu, ABSOLUTE, address, frozenset({address}))


def _merge(first: Value, second: Value, by_cpu: bool) -> Value:
    """A value that is one of two. `by_cpu` says that the CPU decides which."""
    if first == second:
        return first
    cpu = first.cpu or second.cpu
    same = first[1:3] == second[1:3]
    origin, offset = first[1:3] if same else (None, 0)
    if first.targets or second.targets:
        targets = (first.targets or {0}) | (second.targets or {0})
        if len(targets) > _MOST_ALTERNATIVES:
            targets = first.targets
        chosen = first.chosen or second.chosen or (by_cpu and not same)
        return Value(cpu, origin, offset, frozenset(targets), chosen)
    return Value(cpu or (by_cpu and not same and NUMBER in (first.origin, second.origin)), origin, offset)


class Flow:
    """The analysis of one function."""

    def __init__(
        self, graph: Graph, blocks: list[Block], convention: Convention, known: Knowledge
    ) -> None:
        self.graph, self.blocks, self.convention, self.known = graph, blocks, convention, known
        self.found = Findings()
        self.decided: set[int] = set()
        """The blocks that run or not according to the CPU."""
        self.parses = False
        self._block = 0
        self._cells: set[Cell] = set()

    def run(self, informed: frozenset[int], *, parses: bool = False) -> Findings:
        """`informed` arguments describe the CPU. So does everything in a function that `parses`."""
        self.parses = parses
        self.decided = set(range(len(self.blocks))) if parses else set()
        entry: State = {self.convention.stack: Value(False, STACK)}
        for number, place in enumerate(self._argument_places(self.graph.image.word)):
            entry[place] = Value(number in informed, FIRST_ARGUMENT + number)
        meets: dict[int, int] = {}
        settled: set[int] = set()
        for _ in range(_ROUNDS):
            self._cells |= self.found.cells
            self.found = Findings()
            self._solve(entry)
            new = self.found.choices - settled
            if not new and self.found.cells <= self._cells:
                break
            meets = meets or (meeting_points(self.blocks) if new else {})
            for at in new:
                self.decided |= {at} | reachable(self.blocks, self.blocks[at].after, meets.get(at, -1))
            settled |= new
        return self.found

    def _argument_places(self, first_slot: int) -> list[int | Cell]:
        if self.convention.on_stack:
            return [(STACK, first_slot + 4 * number) for number in range(6)]
        return list(self.convention.arguments)

    def _solve(self, entry: State) -> None:
        states, work, queued = {0: entry}, [0], {0}
        while work:
            queued.remove(at := heappop(work))
            state, self._block = dict(states[at]), at
            for address, step in self.blocks[at].steps:
                if step.op != steps.NOTHING:
                    _HANDLERS[step.op](self, state, step, address)
            for successor in self.blocks[at].after:
                if self._join(states, successor, state) and successor not in queued:
                    queued.add(successor)
                    heappush(work, successor)

    def _join(self, states: dict[int, State], at: int, incoming: State) -> bool:
        before = self.blocks[at].before
        if (old := states.get(at)) is None or (len(before) == 1 and at):
            states[at] = incoming
            return old != incoming
        by_cpu = not self.decided.isdisjoint(before)
        merged = {}
        for place in old.keys() | incoming.keys():
            first, second = old.get(place, UNKNOWN), incoming.get(place, UNKNOWN)
            value = first if first == second else _merge(first, second, by_cpu)
            if value != UNKNOWN:
                merged[place] = value
        states[at] = merged
        return merged != old

    def _use(self, value: Value, *, left_over: bool = False) -> None:
        if value.targets:
            self.found.uses.add((self._block, value.targets, value.chosen, left_over))

    def _pointer(self, state: State, memory: Memory) -> Value:
        if memory.base is None:
            return _address(memory.offset)
        base = state.get(memory.base, UNKNOWN)
        if base.origin == NUMBER and self.graph.image.section_at(base.offset + memory.offset):
            return _address(base.offset + memory.offset, base.cpu)
        if base.origin is None:
            return base
        if base.origin == ABSOLUTE and self.graph.image.arch == "aarch64":
            return Value(base.cpu, ABSOLUTE, base.offset + memory.offset, base.targets)
        return Value(base.cpu, base.origin, base.offset + memory.offset, base.targets, base.chosen)

    def _load(self, state: State, memory: Memory, address: int) -> Value:
        pointer = self._pointer(state, memory)
        index = state.get(memory.index, UNKNOWN) if memory.index is not None else None
        if index is not None and (index.cpu or pointer.cpu):
            self.found.lookups |= pointer.targets | index.targets
        elif memory.base is not None and pointer.chosen:
            self._use(pointer)
        cpu = pointer.cpu or (index is not None and index.cpu)
        if pointer.origin == ABSOLUTE:
            target = self.graph.pointer_at(pointer.offset) if index is None else None
            cpu = cpu or self.known.describes_cpu(pointer.offset, memory.size)
            if target is not None:
                return _address(target, cpu)
        if pointer.origin is not None:
            cell = (pointer.origin, pointer.offset)
            if pointer.origin == STACK and cell in state and index is None:
                return state[cell]
            cpu = cpu or cell in self._cells
            if pointer.origin == STACK and (index is not None or memory.size > 4):
                reach = 32 if index is not None else memory.size
                near = (state.get((STACK, pointer.offset + at)) for at in range(0, reach, 4))
                cpu = cpu or any(value and value.cpu for value in near)
        return Value(cpu, address)

    def _inputs(self, state: State, step: Step, address: int) -> Iterator[Value]:
        for register in step.reads:
            yield state.get(register, UNKNOWN)
        if step.memory and step.op != steps.STORE:
            yield self._load(state, step.memory, address)

    def _holds_cpu(self, value: Value) -> bool:
        """Whether a value describes the CPU, or points to something that does."""
        if value.cpu or value.origin is None or value.origin == NUMBER:
            return value.cpu
        if value.origin == ABSOLUTE:
            return self.known.leads_to_cpu(value.offset)
        return value.origin > 0 and any(origin == value.origin for origin, _ in self._cells)

    def _put(self, state: State, pointer: Value, size: int, value: Value) -> None:
        cells = [(pointer.origin or 0, pointer.offset + at) for at in range(0, min(size, 32) or 1, 4)]
        if pointer.origin == STACK:
            for cell in cells:
                state[cell] = CPU if value.cpu else UNKNOWN
            state[cells[0]] = value
            return
        self._use(value)
        heap = value.origin is not None and value.origin > 0 and self._holds_cpu(value)
        if value.cpu or heap or (value.origin == NUMBER and self._block in self.decided):
            self.found.escapes |= value.cpu and pointer.origin != ABSOLUTE
            if pointer.origin is not None and not value.targets:
                self.found.cells.update(cells)

    def move(self, state: State, step: Step, address: int) -> None:
        if step.reads:
            value = state.get(step.reads[0], UNKNOWN)
        elif step.memory:
            value = self._load(state, step.memory, address)
        else:
            value = Value(False, NUMBER, step.constant or 0)
        for register in step.writes:
            state[register] = value

    def store(self, state: State, step: Step, address: int) -> None:
        assert step.memory
        value = state.get(step.reads[0], UNKNOWN) if step.reads else Value(False, NUMBER, step.constant or 0)
        self._put(state, self._pointer(state, step.memory), step.memory.size, value)

    def lea(self, state: State, step: Step, address: int) -> None:
        assert step.memory
        value = self._pointer(state, step.memory)
        if step.memory.index is not None:
            index = state.get(step.memory.index, UNKNOWN)
            if index.cpu:
                self.found.lookups |= value.targets
            value = Value(value.cpu or index.cpu, targets=value.targets | index.targets)
        elif value.origin == NUMBER and self._block in self.decided:
            value = CPU
        state[step.writes[0]] = value

    def compute(self, state: State, step: Step, address: int) -> None:
        inputs = list(self._inputs(state, step, address))
        cpu = any(value.cpu for value in inputs)
        if step.op == steps.COMPUTE and any(place != FLAGS for place in step.writes):
            for value in inputs:
                if cpu:
                    self.found.lookups |= value.targets
                self._use(value)
        for register in step.writes:
            # Setting a bit because of the CPU describes it, as in `if (avx) flags |= 4`.
            sets = register != FLAGS and step.constant is not None and step.op == steps.COMPUTE
            counts = sets and self._block in self.decided and inputs and inputs[0].origin == NUMBER
            state[register] = CPU if cpu or counts else UNKNOWN

    def update(self, state: State, step: Step, address: int) -> None:
        assert step.memory
        cpu = any(value.cpu for value in self._inputs(state, step, address))
        sets_bits = self._block in self.decided and (self.parses or abs(step.constant or 1) > 1)
        value = CPU if cpu or sets_bits else UNKNOWN
        self._put(state, self._pointer(state, step.memory), step.memory.size, value)
        state[FLAGS] = CPU if cpu else UNKNOWN

    def select(self, state: State, step: Step, address: int) -> None:
        first, *rest = self._inputs(state, step, address)
        by_cpu = state.get(FLAGS, UNKNOWN).cpu
        value = _merge(first, rest[0] if rest else first, by_cpu)
        for register in step.writes:
            state[register] = CPU if by_cpu and not value.targets else value

    def probe(self, state: State, step: Step, address: int) -> None:
        leaf = state.get(step.reads[0], UNKNOWN) if step.reads else UNKNOWN
        # Other leaves give the vendor, the caches or the cores, which vouch for no instruction.
        features = leaf.origin != NUMBER or leaf.offset & 0xFFFFFFFF in _FEATURE_LEAVES
        for register in step.writes:
            state[register] = CPU if features else UNKNOWN

    def _callee(self, state: State, step: Step, address: int) -> int | None:
        if step.constant is not None:
            return self.graph.node_at(step.constant)
        value = next(self._inputs(state, step, address), UNKNOWN)
        self._use(value)
        return self.graph.node_at(value.offset) if value.origin == ABSOLUTE else None

    def call(self, state: State, step: Step, address: int) -> None:
        callee = self._callee(state, step, address)
        top = state.get(self.convention.stack, UNKNOWN).offset
        places = self._argument_places(top + (0 if step.op == steps.CALL else 4))
        arguments = [state.get(place, UNKNOWN) for place in places]
        informed = False
        for number, value in enumerate(arguments):
            self._use(value, left_over=True)
            local = value.origin == STACK and state.get((STACK, value.offset), UNKNOWN).cpu
            if callee is not None and (local or self._holds_cpu(value)):
                self.found.passes.add((callee, number))
        summary = self.known.summary(callee) if callee is not None else None
        result = CPU if self.parses else Value(False, address)
        if summary:
            informed = any((callee, number) in self.found.passes for number in range(len(places)))
            if summary.result.origin == FIRST_ARGUMENT:
                result = Value(informed, address)
            elif summary.result != UNKNOWN:
                result = summary.result
            for number, offset in summary.fills:
                if (pointer := arguments[number]).origin not in (None, NUMBER):
                    self._put(state, pointer._replace(offset=pointer.offset + offset), 4, CPU)
        if self.parses:
            for pointer in arguments:
                if pointer.origin == STACK:
                    self._put(state, pointer, 4, CPU)
        self._forget(state, callee)
        state[self.convention.results[0]] = result
        if result.cpu:
            state[self.convention.results[-1]] = result

    def _forget(self, state: State, callee: int | None) -> None:
        """Drop what a call may overwrite. Compilers keep more across one to a tiny function."""
        if callee is not None and self.graph.is_code[callee] and self.graph.sizes[callee] <= 4:
            return
        preserved = self.convention.preserved
        for place in [it for it in state if isinstance(it, int) and it not in preserved]:
            del state[place]

    def jump(self, state: State, step: Step, address: int) -> None:
        block = self.blocks[self._block]
        if block.after:
            if step.constant is None and any(it.cpu for it in self._inputs(state, step, address)):
                self.found.choices.add(self._block)
            return
        self.call(state, step, address)
        self.leave(state, step, address)

    def branch(self, state: State, step: Step, address: int) -> None:
        if state.get(step.reads[0], UNKNOWN).cpu:
            self.found.choices.add(self._block)

    def leave(self, state: State, step: Step, address: int) -> None:
        value = state.get(self.convention.results[0], UNKNOWN)
        self._use(value, left_over=True)
        decided = value.origin == NUMBER and self._block in self.decided
        heap = value.origin is not None and value.origin > 0 and self._holds_cpu(value)
        self.found.results.append(CPU if decided or heap else value)

    def trap(self, state: State, step: Step, address: int) -> None:
        state.clear()


_HANDLERS = {
    steps.MOVE: Flow.move,
    steps.STORE: Flow.store,
    steps.LEA: Flow.lea,
    steps.COMPUTE: Flow.compute,
    steps.TEST: Flow.compute,
    steps.UPDATE: Flow.update,
    steps.SELECT: Flow.select,
    steps.PROBE: Flow.probe,
    steps.CALL: Flow.call,
    steps.JUMP: Flow.jump,
    steps.BRANCH: Flow.branch,
    steps.RETURN: Flow.leave,
    steps.TRAP: Flow.trap,
}
