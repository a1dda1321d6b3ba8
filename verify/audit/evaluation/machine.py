"""Evaluates P-code on a state, and notes each pointer and each answer that gets away.

Whatever gets away counts as used in the lanes that let it go. That keeps an evaluation safe
however little of a value it can follow.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from simdwheel.verify.audit.evaluation import memory
from simdwheel.verify.audit.evaluation.memory import Cell, Reader
from simdwheel.verify.audit.evaluation.state import NOWHERE, UNSET, Effects, Field, State
from simdwheel.verify.audit.evaluation.values import (
    ALL,
    OPAQUE,
    Split,
    Value,
    blurred,
    calculate,
    cases,
    crowded,
    is_opaque,
    merge,
    of_cases,
    repeated,
)
from simdwheel.verify.binary.decode.operations import Operation
from simdwheel.verify.binary.decode.pcode import CALC, COPY, HAVOC, LOAD, STORE, TEMPORARY, Op
from simdwheel.verify.binary.features import union

if TYPE_CHECKING:
    from simdwheel.verify.audit.evaluation.evaluator import Evaluator

_LARGEST_FLAG, _ARGUMENTS, _SMALL_OBJECT = 0xFFFF, 256, 32


class Machine:
    """One call's view of memory. `outer` reads its caller's, whose arguments lie at `above`."""

    def __init__(
        self, evaluator: "Evaluator", frame: int, outer: Reader, above: int | None
    ) -> None:
        self.evaluator, self.space, self.lanes = evaluator, evaluator.space, evaluator.lanes
        self.frame, self._outer, self.above = frame, outer, above
        self.own_words = range(
            frame >> self.space.frame_bits << self.space.frame_bits >> 3, frame >> 3
        )
        self.effects = Effects(frame)
        self.sensed = 0
        """How many operations have met an answer."""
        self.tables: list[tuple[int, int]] = []
        """Where each read with an unknown index began, and its size."""
        self.row: int | None = None
        """Which row such a read is to take, while the cases of a switch are tried."""

    def same_frame(self, a: int, b: int) -> bool:
        """Whether two pointers lead into one frame."""
        return a >> self.space.frame_bits == b >> self.space.frame_bits

    def outside(self, pointer: int) -> int | None:
        """A pointer as the caller knows it. None if it leads into this call's own frame."""
        return self.in_caller(self.frame, self.above, pointer)

    def in_caller(self, frame: int, above: int | None, pointer: int) -> int | None:
        """The same, for any call with that frame, whose arguments lie at `above`."""
        if not self.same_frame(pointer, frame):
            return pointer
        return None if pointer < frame or above is None else pointer - frame + above

    def ask_caller(self, pointer: int, size: int) -> Value:
        """What was at a pointer before this call."""
        if (pointer, size) not in self.effects.reads:
            if (there := self.outside(pointer)) is None:
                return None
            self.effects.reads[pointer, size] = self._outer(there, size)
        return self.effects.reads[pointer, size]

    def read(self, state: State, pointer: int, size: int) -> Value:
        """What is at a known pointer."""
        if size <= 0:
            return self.ask_caller(pointer, size)
        if pointer < self.space.stack:
            fixed, value = self.space.constant(pointer, size)
            if fixed:
                return value
        elif not self.frame <= pointer < self.frame + _ARGUMENTS and any(
            it <= pointer and self.same_frame(it, pointer) for it in state.exposed
        ):
            return memory.load(state.memory, pointer, size, state.lanes, lambda *_: None)
        return memory.load(state.memory, pointer, size, state.lanes, self.ask_caller)

    def points(self, value: Value) -> bool:
        """Whether any case of a value is a pointer into a frame, or to something that matters."""
        if value is None or (value if isinstance(value, int) else value.highest) < self.space.floor:
            return False
        return self.evaluator.matters(value)

    def lose(self, state: State, value: Value, field: Field = NOWHERE, lanes: int = 0) -> None:
        """Note that an answer got away."""
        if isinstance(value, Split) and not self.lanes.about(value):
            return
        self.effects.lost_about |= self.lanes.about(merge(value, lanes or state.lanes, None, 0))
        held = merge(
            value,
            lanes or state.lanes,
            self.effects.lost.get(field),
            ALL * (field in self.effects.lost),
        )
        self.effects.lost[field] = blurred(held) if crowded(held) else held

    def release(
        self, state: State, value: Value, lanes: int = ALL, *, offered: bool = False
    ) -> None:
        """Let the pointers among the cases of a value get away."""
        if not self.points(value):
            return
        pointers = self.effects.pointers
        for held, bits, unknown in cases(value):
            if unknown or not held & lanes & state.lanes:
                continue
            if self.space.on_stack(bits):
                self.expose(state, bits, offered=offered)
            elif (node := self.space.node(bits)) is not None:
                taken = state.lanes & lanes & held
                doubted = overlap(value) if is_opaque(value) else 0
                pointers[node] = pointers.get(node, 0) | taken | state.ways(taken & ~doubted)
                self.effects.offers.update([node] * offered)

    def give(
        self,
        state: State,
        value: Value,
        lanes: int = ALL,
        field: Field = NOWHERE,
        *,
        offered: bool = False,
    ) -> None:
        """Let a value get away, whether it is a pointer or an answer."""
        if value is None:
            return
        if self.points(value):
            self.release(state, value, lanes, offered=offered)
        elif self.lanes.varies(value, state.lanes):
            self.lose(state, value, field)
        if isinstance(value, int) and value >= self.space.floor:
            for answer in self.evaluator.variables.near(value):
                self.lose(state, answer)

    def frame_cells(self, state: State, pointer: int) -> list[Cell]:
        """The cells of a frame that hold anything known, from a pointer up."""
        first, last = pointer >> 3, (pointer | (1 << self.space.frame_bits) - 1) >> 3
        return [
            it
            for word, cells in state.memory.items()
            if first <= word <= last
            for it in cells
            if it[2] is not None and it[2] is not OPAQUE and it[0] + it[1] > pointer
        ]

    def expose(self, state: State, pointer: int, *, offered: bool = False) -> None:
        """Let other code read and write a frame, from a pointer up."""
        others = [it for it in state.exposed if self.same_frame(it, pointer)]
        if not others or pointer < others[0]:
            state.exposed = state.exposed.difference(others) | {pointer}
        elif not state.dirty:
            return
        found = self.frame_cells(state, pointer)
        for start, size, value, _, _ in found:
            varies = self.lanes.varies(value, state.lanes) and not self.points(value)
            if varies:
                self.lose(state, value)
            # An answer that lies well past the pointer is taken for a spilled register. So is the
            # address of one.
            aims = (
                isinstance(value, int)
                and not self.points(value)
                and self.evaluator.variables.near(value)
            )
            if not (varies or aims) or start < pointer + _SMALL_OBJECT:
                memory.store(state.memory, (start, size, OPAQUE if varies else None, ALL, 0))
        dirty, state.dirty = state.dirty, False
        for _, _, value, written, _ in found:
            self.release(state, value, written, offered=offered)
        state.dirty = dirty

    def disturb(self, state: State) -> None:
        """Let other code use the frames that got away."""
        if state.dirty:
            for pointer in state.exposed:
                self.expose(state, pointer)
            state.dirty = False

    def _calculate(self, state: State, op: Operation, a: Value, b: Value, out: int) -> Value:
        if (
            op.name == "SUB"
            and out >= TEMPORARY
            and None in (a, b)
            and isinstance(known := a or b, int)
            and self.points(known)
        ):
            return None if self.space.on_stack(known) else self.field(known, 0)
        split = type(a) is Split or type(b) is Split
        self.sensed += split and bool(self.lanes.about(a) or self.lanes.about(b))
        result = calculate(op, a, b) if split or op.absorbs else None
        if split and crowded(result):
            result = blurred(result)
        exact = type(result) is int or (type(result) is Split and result.exact)
        if not exact and not op.compares and not (op.name == "SUB" and out >= TEMPORARY):
            for value, other in ((a, b), (b, a))[: 1 if op.name == "SUB" else 2]:
                if self.points(value):
                    vague = union(lanes for lanes, _, unknown in cases(result) if unknown)
                    self.release(state, value, vague, offered=self.lanes.varies(other, state.lanes))
        return result

    def _addresses(
        self, state: State, base: Value, index: Value, scale: int, offset: int
    ) -> tuple[Value, int | None]:
        """Where an access goes; and the table, if it is one at an unknown row, which gets away."""
        add, times, mask = self.evaluator.add, self.evaluator.times, self.evaluator.add.mask
        steps = calculate(times, index, scale & mask) if scale else 0
        found, table = calculate(add, calculate(add, base, steps), offset & mask), None
        found = blurred(found) if crowded(found) else found
        if vague := state.lanes & union(lanes for lanes, _, unknown in cases(found) if unknown):
            for known, other in ((base, index), (steps, base), (0, base))[: 3 if scale else 1]:
                start = calculate(add, known, offset & mask)
                # An offset may lead back from a table among the code, into the function before it.
                if offset and self.space.is_code(known) and self.space.is_code(start):
                    start = known if self.space.nodes(start) != self.space.nodes(known) else start
                # Which row an opaque index picks may well depend on the CPU.
                seen = (
                    replace(state, sure=0, always=0)
                    if is_opaque(other) and self.space.nodes(start)
                    else state
                )
                self.release(seen, start, vague, offered=self.lanes.varies(other, state.lanes))
                if isinstance(start, int) and self.space.address(start) is not None:
                    table = start if table is None else table
        return found, table

    def _load(self, state: State, base: Value, index: Value, detail: tuple[int, int, int]) -> Value:
        size, scale, offset = detail
        if base is None and not scale:
            if self.space.node(offset & self.evaluator.add.mask) is None:
                return self.field(offset, size)
            base, scale = 0, 1  # Code at a fixed address names a table by its displacement.
            index = None
        where, table = self._addresses(state, base, index, scale, offset)
        if table is not None:
            self.tables.append((table, size))
            if self.row is not None:
                return self.read(state, table + self.row * size, size)
            if self.evaluator.variables.near(table, _SMALL_OBJECT):
                return OPAQUE
        if where is None or isinstance(where, int):
            return where and self.read(state, where, size)
        found, opaque = [], where.opaque
        for lanes, pointer, unknown in where.cases:
            if lanes & state.lanes and (unknown or pointer >= self.space.floor):
                value = None if unknown else self.read(state, pointer, size)
                found += [(lanes & held, *rest) for held, *rest in cases(value)]
                opaque = opaque or is_opaque(value)
        return of_cases(found, opaque)  # type: ignore[arg-type]

    def field(self, offset: int, size: int) -> Value:
        """What a member of an unknown object is taken to hold. A negative size asks for that."""
        self.effects.members.add((offset, size))
        return self.ask_caller(offset, -size) if self.evaluator.variables.fields else None

    def write(
        self, state: State, where: Value, size: int, value: Value, field: Field = NOWHERE
    ) -> None:
        """Store a value at any pointer."""
        single = isinstance(where, int)
        # Memory is kept by aligned words, and half a pointer would not be known for one.
        if self.points(value) and any((it[1] & 7) + size > 8 for it in cases(where)):
            self.release(state, value)
            value = None
        for lanes, pointer, unknown in cases(where):
            if not lanes & state.lanes:
                continue
            if not unknown and not self.space.constant(pointer, 1)[0]:
                others = 0 if single else ~lanes | overlap(where)
                memory.overlay(state.memory, (pointer, size, value, lanes, others))
                state.dirty = True
                continue
            self.disturb(state)
            flag = isinstance(value, int) and value <= _LARGEST_FLAG and field != NOWHERE
            if flag and self.lanes.about_lanes(state.lanes, self.evaluator.variables.accepted):
                self.lose(state, merge(value, state.lanes, UNSET, ~state.lanes), field, ALL)
            self.give(state, value, lanes, field)

    def fill(self, state: State, pointer: Value, size: Value, byte: Value) -> None:
        """Overwrite the tracked variables in a range that is too long to evaluate word by word."""
        if not isinstance(pointer, int) or (node := self.space.node(pointer)) is None:
            return
        end = (
            pointer + size
            if isinstance(size, int)
            else self.space.pointer(self.space.graph.span(node)[1])
        )
        for start, length, *_ in [
            it for cells in self.evaluator.variables.tracked.values() for it in cells
        ]:
            if pointer <= start < end:
                value = repeated(byte, length) if isinstance(byte, int) else None
                self.write(state, start, length, value)

    def havoc(self, state: State, inputs: Iterable[Value]) -> Value:
        """The result of some operation on some values."""
        result = None
        for value in inputs:
            if value is not None:
                self.release(state, value)
                result = OPAQUE if self.lanes.varies(value, state.lanes) else result
        return result

    def run(self, state: State, ops: Sequence[Op]) -> None:
        """Evaluate ops that do not branch."""
        registers, mask = state.registers, self.evaluator.add.mask
        get, floor = registers.get, self.space.floor
        for kind, out, first, constant, second, other, detail in ops:
            a = get(first, constant)
            if kind == CALC:
                b = get(second, other)
                if type(a) is int and type(b) is int:
                    registers[out] = detail.exact(a, b)
                elif a is None and (
                    b is None or (type(b) is int and b < floor and not detail.absorbs)
                ):
                    registers[out] = None
                else:
                    registers[out] = self._calculate(state, detail, a, b, out)
            elif kind == COPY:
                registers[out] = a
            elif kind == HAVOC:
                registers[out] = self.havoc(state, map(get, detail))
            elif kind in (LOAD, STORE):
                b = get(second, other)
                size, scale, offset = detail
                known = a + b * scale + offset & mask if type(a) is int and type(b) is int else None
                if kind == LOAD:
                    value = (
                        self._load(state, a, b, detail)
                        if known is None
                        else self.read(state, known, size)
                    )
                    registers[out] = value
                elif (
                    known is not None
                    and self.same_frame(known, self.frame)
                    and (known & 7) + size <= 8
                ):
                    memory.store(state.memory, (known, size, value := get(out), ALL, 0))
                    state.dirty = state.dirty or value is not None
                elif known is None and (scale or a is not None):
                    self.write(
                        state, self._addresses(state, a, b, scale, offset)[0], size, get(out)
                    )
                else:
                    self.write(state, known, size, get(out), (offset, size))


def overlap(value: Value) -> int:
    """The lanes that have more than one case."""
    seen = shared = 0
    for lanes, _, _ in cases(value):
        shared |= seen & lanes
        seen |= lanes
    return shared
