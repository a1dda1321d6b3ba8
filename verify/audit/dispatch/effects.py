"""What each step of a function does to the values that describe the CPU, and to pointers."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from simdwheel.verify.audit.dispatch import values
from simdwheel.verify.audit.dispatch.blocks import Block
from simdwheel.verify.audit.dispatch.values import (
    ABSOLUTE,
    ANY,
    FIRST_ARGUMENT,
    NUMBER,
    STACK,
    UNKNOWN,
    Cell,
    Summary,
    Value,
)
from simdwheel.verify.binary.cfg.graph import Graph
from simdwheel.verify.binary.decode import steps
from simdwheel.verify.binary.decode.steps import FLAGS, Convention, Memory, Step

# For the leaves of cpuid that list features, which register holds a word of them.
_WORDS = {1: (2, values.LEAF_1), 7: (1, values.LEAF_7), 0x80000001: (2, values.EXTENDED_LEAF)}
_REALIGNMENT = 1 << 24

State = dict[int | Cell, Value]


class Knowledge(Protocol):
    """What has been learnt from other functions."""

    def variable(self, address: int, size: int) -> Value | None:
        """What a global variable holds, if that is about the CPU."""

    def leads_to_cpu(self, address: int) -> bool:
        """Whether the object at an address has such a field."""

    def summary(self, node: int) -> Summary | None:
        """What calling a function tells."""

    def takes(self, node: int, number: int) -> bool:
        """Whether a function reads one of the argument registers."""

    def works(self, block: Block) -> bool:
        """Whether a block calls something that has nothing to do with describing the CPU."""


class Use(NamedTuple):
    """A pointer that is called, stored or passed on."""

    block: int
    targets: frozenset[int]
    chosen: int
    left_over: bool
    """Whether it was only seen in a register at a call or a return."""


@dataclass
class Findings:
    """What one function does with the CPU's description."""

    choices: dict[int, int] = field(default_factory=dict)
    """The blocks whose last step goes by the CPU, with the rank of that check."""
    uses: set[Use] = field(default_factory=set)
    lookups: set[int] = field(default_factory=set)
    """The tables that are indexed by something about the CPU."""
    cells: dict[Cell, int] = field(default_factory=dict)
    results: list[Value] = field(default_factory=list)
    passes: set[tuple[int, int]] = field(default_factory=set)
    """The functions that are handed something about the CPU, and in which argument."""
    compared: set[int] = field(default_factory=set)
    """The addresses with which something is compared, which does not lead to them."""
    escapes: bool = False
    """Whether something about the CPU is stored in an object that is not a global variable."""


class Effects:
    """Has a method for each kind of step, which changes a state and adds to `found`."""

    def __init__(
        self, graph: Graph, blocks: list[Block], convention: Convention, known: Knowledge
    ) -> None:
        self.graph, self.blocks, self.convention, self.known = graph, blocks, convention, known
        self.found = Findings()
        self._telling = [0] * len(blocks)
        """For each block, the rank of a check that decides whether it runs and leads to no work.
        Numbers there are about the CPU, and are not the status of any work."""
        self._parses = self._asks = False
        self._keeps_heap = len(blocks) < 24
        self._block = 0
        self._cells: dict[Cell, int] = {}

    def _argument_places(self, first_slot: int) -> list[int | Cell]:
        if self.convention.on_stack:
            return [(STACK, first_slot + 4 * number) for number in range(6)]
        return list(self.convention.arguments)

    def _use(self, value: Value, *, left_over: bool = False) -> None:
        if value.targets:
            self.found.uses.add(Use(self._block, value.targets, value.chosen, left_over))

    def _pointer(self, state: State, memory: Memory) -> Value:
        if memory.base is None:
            return values.address(memory.offset)
        base = state.get(memory.base, UNKNOWN)
        offset = base.offset + memory.offset
        if base.origin == NUMBER and self.graph.image.arch == "aarch64" and base.offset > 0xFFF:
            return values.address(offset, base.cpu)
        if base.origin is None or values.is_word(base):
            return Value(base.cpu, None, 0, base.targets, base.chosen)
        return Value(base.cpu, base.origin, offset, base.targets, base.chosen)

    def _local(self, state: State, offset: int, size: int) -> Value | None:
        """What a range of the stack holds."""
        value = state.get((STACK, offset))
        if value is None and offset % 4 and (whole := state.get((STACK, offset & ~3))):
            shifted = whole._replace(offset=whole.offset + 8 * (offset % 4))
            return shifted if values.is_word(whole) else Value(whole.cpu)
        if size > 4 and not (value and (value.targets or value.origin == STACK)):
            near = (state.get((STACK, offset + at), UNKNOWN).cpu for at in range(4, size, 4))
            if cpu := max(near):
                return Value(max(cpu, value.cpu if value else 0))
        return value

    def _load(self, state: State, memory: Memory, address: int) -> Value:
        pointer = self._pointer(state, memory)
        index = state.get(memory.scaled, UNKNOWN) if memory.scaled is not None else None
        cpu = max(pointer.cpu, index.cpu) if index else pointer.cpu
        if cpu:
            self.found.lookups |= pointer.targets | (index or UNKNOWN).targets
        elif memory.base is not None and pointer.origin != ABSOLUTE:
            self._use(pointer)
        if pointer.origin == ABSOLUTE:
            known = self.known.variable(pointer.offset, memory.size)
            if index is None and (target := self.graph.pointer_at(pointer.offset)) is not None:
                return values.address(target, cpu)
            if index and self.known.leads_to_cpu(pointer.offset):
                return Value(ANY)
            if known:
                return Value(ANY) if index else known
        if pointer.origin == STACK:
            if local := self._local(state, pointer.offset, 32 if index else memory.size):
                return Value(max(cpu, local.cpu), targets=local.targets) if index else local
        elif pointer.origin is not None:
            cpu = max(cpu, self._cells.get((pointer.origin, pointer.offset), 0))
        return Value(cpu, address)

    def _inputs(self, state: State, step: Step, address: int) -> list[Value]:
        inputs = [state.get(register, UNKNOWN) for register in step.reads]
        return [*inputs, self._load(state, step.memory, address)] if step.memory else inputs

    def _heap_holds_cpu(self, value: Value) -> bool:
        return (value.origin or 0) > 0 and any(it == value.origin for it, _ in self._cells)

    def _put(self, state: State, pointer: Value, size: int, value: Value) -> None:
        offsets = range(pointer.offset, pointer.offset + (min(size, 32) or 1), 4)
        if pointer.origin == STACK:
            for offset in offsets:
                if value.cpu:
                    state[STACK, offset] = Value(value.cpu)
                else:
                    state.pop((STACK, offset), None)
            if (
                value.cpu
                or value.targets
                or (value.origin or 0) < 0
                or self._heap_holds_cpu(value)
                or self._keeps_heap
            ):
                state[STACK, pointer.offset] = value
            return
        self._use(value)
        cpu = ANY if self._heap_holds_cpu(value) else value.cpu
        if cpu or value.origin == NUMBER:
            cpu = max(cpu, self._telling[self._block])
        self.found.escapes |= cpu > 0 and pointer.origin != ABSOLUTE and not values.is_word(value)
        if cpu and pointer.origin not in (None, NUMBER) and not value.targets:
            for offset in offsets:
                cell = (pointer.origin or 0, offset)
                self.found.cells[cell] = max(cpu, self.found.cells.get(cell, 0))

    def move(self, state: State, step: Step, address: int) -> None:
        if step.reads:
            value = state.get(step.reads[0], UNKNOWN)
        elif step.memory:
            value = self._load(state, step.memory, address)
        else:
            value = Value(0, NUMBER, step.constant or 0)
        for register in step.writes:
            state[register] = value

    def store(self, state: State, step: Step, address: int) -> None:
        assert step.memory
        number = Value(0, NUMBER, step.constant or 0)
        value = state.get(step.reads[0], UNKNOWN) if step.reads else number
        self._put(state, self._pointer(state, step.memory), step.memory.size, value)

    def lea(self, state: State, step: Step, address: int) -> None:
        assert step.memory
        value = self._pointer(state, step.memory)
        if step.memory.scaled is not None:
            index = state.get(step.memory.scaled, UNKNOWN)
            targets = value.targets | index.targets
            if cpu := max(value.cpu, index.cpu):
                self.found.lookups |= targets
            value = Value(cpu, targets=targets)
        elif value.origin == NUMBER and self._telling[self._block]:
            value = Value(self._telling[self._block])
        state[step.writes[0]] = value

    def compute(self, state: State, step: Step, address: int) -> None:
        inputs = self._inputs(state, step, address)
        cpu, decided = max([it.cpu for it in inputs], default=0), self._telling[self._block]
        if step.writes != (FLAGS,):
            for value in inputs:
                if cpu:
                    self.found.lookups |= value.targets
                self._use(value)
                # This is how an array is indexed where operands have no index.
                if value.origin == ABSOLUTE and self.known.leads_to_cpu(value.offset):
                    cpu = ANY
            # Setting a bit because of the CPU describes it, as in `if (avx) flags |= 4`.
            number = self._asks or (inputs and inputs[0].origin == NUMBER)
            if cpu or (step.constant is not None and number):
                cpu = max(cpu, decided)
        else:
            self.found.compared.update(*(it.targets for it in inputs))
        result = Value(cpu)
        if step.op != steps.COMPUTE and inputs and values.is_word(word := inputs[0]):
            if step.op == steps.MASK:
                result = Value(values.masked(word, step.constant or 0))
            else:
                result = word._replace(offset=min(word.offset + (step.constant or 0) % 64, 32))
        for register in step.writes:
            state[register] = result
        if step.op == steps.MASK and step.writes[:1] == (self.convention.stack,):
            # Aligning the stack moves it by an unknown amount, to below all that is known.
            state[step.writes[0]] = Value(0, STACK, inputs[0].offset - _REALIGNMENT)

    def update(self, state: State, step: Step, address: int) -> None:
        assert step.memory
        cpu = max(value.cpu for value in self._inputs(state, step, address))
        # Adding 1 is how things are counted.
        if cpu or self._parses or abs(step.constant or 1) > 1:
            cpu = max(cpu, self._telling[self._block])
        self._put(state, self._pointer(state, step.memory), step.memory.size, Value(cpu))
        state[FLAGS] = Value(cpu)

    def select(self, state: State, step: Step, address: int) -> None:
        first, *rest = self._inputs(state, step, address)
        check = state.get(FLAGS, UNKNOWN).cpu
        value = values.merge(first, rest[0] if rest else first, check, check)
        if value.chosen:
            self._use(value, left_over=True)
        for register in step.writes:
            state[register] = Value(max(check, value.cpu)) if check and not value.targets else value

    def probe(self, state: State, step: Step, address: int) -> None:
        if not step.reads:
            state.update(dict.fromkeys(step.writes, Value(ANY)))
            if len(step.writes) > 1:
                state[step.writes[0]] = Value(ANY, values.SAVED_STATE)
            return
        leaf = state.get(step.reads[0], UNKNOWN)
        at, word = _WORDS.get(leaf.offset & 0xFFFFFFFF, (0, 0)) if leaf.origin == NUMBER else (0, 0)
        # Other leaves give the vendor, the caches or the cores, which vouch for no instruction.
        result = UNKNOWN if leaf.origin == NUMBER and not word else Value(ANY)
        state.update(dict.fromkeys(step.writes, result))
        if word:
            state[step.writes[at]] = Value(ANY, word)

    def _callee(self, state: State, step: Step, address: int) -> int | None:
        if step.constant is not None:
            return self.graph.node_at(step.constant)
        value = next(iter(self._inputs(state, step, address)), UNKNOWN)
        self._use(value)
        return self.graph.node_at(value.offset) if value.origin == ABSOLUTE else None

    def _tells(self, state: State, value: Value) -> bool:
        """Whether an argument describes the CPU, or points to something that does."""
        if value.origin == STACK:
            return state.get((STACK, value.offset), UNKNOWN).cpu > 0
        if value.origin == ABSOLUTE and self.known.leads_to_cpu(value.offset):
            return True
        return value.cpu > 0 or self._heap_holds_cpu(value)

    def call(self, state: State, step: Step, address: int) -> None:
        callee = self._callee(state, step, address)
        top = state.get(self.convention.stack, UNKNOWN).offset
        places = self._argument_places(top + (0 if step.op == steps.CALL else 4))
        arguments = [state.get(place, UNKNOWN) for place in places]
        informed = False
        for number, value in enumerate(arguments):
            self._use(value, left_over=True)
            if (
                callee is not None
                and self._tells(state, value)
                and self.known.takes(callee, number)
            ):
                informed = True
                self.found.passes.add((callee, number))
            if self._parses and value.origin == STACK:
                self._put(state, value, 4, Value(ANY))
        result = Value(ANY) if self._parses else Value(0, address)
        if summary := self.known.summary(callee) if callee is not None else None:
            if summary.result.origin == FIRST_ARGUMENT:
                result = Value(ANY * (informed or self._parses), address)
            elif summary.result != UNKNOWN:
                result = summary.result
            for number, offset in summary.fills:
                pointer = arguments[number]
                self._put(state, pointer._replace(offset=pointer.offset + offset), 4, Value(ANY))
        # Compilers keep more across a call to a tiny function.
        if callee is None or not self.graph.is_code[callee] or self.graph.sizes[callee] > 4:
            preserved = self.convention.preserved
            for place in [it for it in state if isinstance(it, int) and it not in preserved]:
                del state[place]
        state[self.convention.results[0]] = result
        if result.cpu:
            state[self.convention.results[-1]] = Value(result.cpu)

    def jump(self, state: State, step: Step, address: int) -> None:
        if not self.blocks[self._block].after:
            self.call(state, step, address)
            self.leave(state, step, address)
        elif step.constant is None:
            inputs = self._inputs(state, step, address)
            if cpu := max((it.cpu for it in inputs), default=0):
                self.found.choices[self._block] = cpu

    def branch(self, state: State, step: Step, address: int) -> None:
        if cpu := state.get(step.reads[0], UNKNOWN).cpu:
            self.found.choices[self._block] = cpu

    def leave(self, state: State, step: Step, address: int) -> None:
        value, decided = state.get(self.convention.results[0], UNKNOWN), self._telling[self._block]
        self._use(value, left_over=True)
        if self._heap_holds_cpu(value):
            value = Value(ANY)
        elif decided and (value.origin == NUMBER or value.cpu) and not value.targets:
            value = Value(max(decided, value.cpu))
        self.found.results.append(value)

    def trap(self, state: State, step: Step, address: int) -> None:
        state.clear()
