"""Splits a state where a condition does, and joins states where their paths meet."""

from functools import cache

from simdwheel.verify.audit.evaluation import memory
from simdwheel.verify.audit.evaluation.code import Stretch
from simdwheel.verify.audit.evaluation.machine import Machine
from simdwheel.verify.audit.evaluation.state import State
from simdwheel.verify.audit.evaluation.values import (
    ALL,
    OPAQUE,
    WORD,
    Split,
    Value,
    blurred,
    calculate,
    cases,
    crowded,
    insert,
    is_opaque,
    merge,
    of_cases,
    outcomes,
)
from simdwheel.verify.binary.decode.pcode import (
    CALC,
    COPY,
    IF,
    LOAD,
    RESULT,
    STORE,
    TEMPORARY,
    Op,
    slots,
)

_MOST_REPEATS = 400
_MOST_POINTERS = 8


def fork(machine: Machine, state: State, condition: Value) -> tuple[State | None, State | None]:
    """The state where a condition holds, and where it does not. It uses up `state`."""
    yes, no = outcomes(condition)
    if not no & state.lanes or not yes & state.lanes:
        return (state, None) if yes & state.lanes else (None, state)
    state.always &= ~(yes & no)
    # Beside an answer, an unknown may be a constant from a block that was left out.
    forgotten = machine.effects.skimmed and machine.lanes.varies(condition, state.lanes)
    state.sure &= ~(yes & no) if forgotten or is_opaque(condition) else -1
    taken = state.copy(yes)
    state.lanes, state.sure, state.always = state.lanes & no, state.sure & no, state.always & no
    return taken, state


def _outcome(subject: int, ops: tuple[Op, ...], value: Value) -> Value:
    held: dict[int, Value] = {subject: value}
    for kind, out, first, constant, second, other, detail in ops:
        a = held.get(first, constant)
        held[out] = a if kind == COPY else calculate(detail, a, held.get(second, other))
    return held.get(RESULT)


@cache
def narrowed(subject: int, ops: tuple[Op, ...], value: Value, taken: bool) -> Value:
    """What a register can hold on one side of a branch that tests it."""
    found = []
    size = next((op[6].bits // 8 for op in ops if op[0] == CALC and op[6].compares), 8)
    masks = any(op[0] == CALC and op[6].name in ("AND", "RIGHT") for op in ops)
    constants = {it for op in ops for it in (op[3], op[5]) if it is not None}
    for lanes, bits, unknown in cases(value):
        case = of_cases([(ALL, bits, unknown)])
        # If a constant goes this way, and its neighbours and the extremes do not, it is the value.
        for constant in constants if unknown and not masks else ():
            others = (
                it & WORD for it in (constant + 1, constant - 1, constant ^ 1 << 8 * size - 1)
            )
            if _outcome(subject, ops, constant) == taken and all(
                _outcome(subject, ops, it) == (not taken) for it in others
            ):
                case = constant if size == 8 else insert(case, 0, size, constant)
        if outcomes(_outcome(subject, ops, case))[not taken]:
            found.append((lanes, *cases(case)[0][1:]))
    return of_cases(found, is_opaque(value))


def join(machine: Machine, a: State, b: State, *, widen: int = 0) -> State:
    """Both states as one. `widen` makes the bits that change unknown, or at 2 whole values."""
    lanes = a.lanes | b.lanes
    opaque = bool(a.lanes & b.lanes & ~(a.sure & b.sure))
    both = State({}, {}, lanes, a.sure | b.sure, a.always | b.always, a.exposed | b.exposed)
    both.spent = a.spent
    if a.spent != b.spent:
        both.spent = a.spent & b.spent | {
            it for it in a.spent ^ b.spent if (b if it in a.spent else a).registers.get(it) is None
        }
    both.dirty = a.dirty or b.dirty or a.exposed != b.exposed
    released: list[Value] = []

    def merger(x: Value, lanes_x: int, y: Value, lanes_y: int) -> Value:
        plain = (x is None or y is None) and type(x) is not Split and type(y) is not Split
        if plain and lanes_x == lanes_y and not machine.points(x or y):
            return None
        value = merge(x, lanes_x, y, lanes_y, opaque)
        if not crowded(value) and not (
            widen and cases(merge(value, lanes_x, None, 0)) != cases(merge(x, lanes_x, None, 0))
        ):
            return value
        if machine.points(value):
            if len(cases(value)) <= _MOST_POINTERS and machine.evaluator.are_functions(value):
                return value
            released.append(value)
        if not machine.lanes.varies(value, lanes):
            return None
        return (
            OPAQUE if widen > 1 or (is_opaque(value) and machine.points(value)) else blurred(value)
        )

    stack = machine.evaluator.convention.stack
    for slot in a.registers.keys() | b.registers.keys():
        if (x := a.registers.get(slot)) != (y := b.registers.get(slot)):
            if slot == stack and isinstance(x, int) and isinstance(y, int):
                x = x if widen else min(x, y)
            else:
                x = None if slot in both.spent and widen else merger(x, a.lanes, y, b.lanes)
        if x is not None:
            both.registers[slot] = x
    both.memory = memory.join(a.memory, a.lanes, b.memory, b.lanes, merger, machine.own_words)
    for value in released:
        machine.release(both, value, offered=machine.lanes.varies(value, lanes))
    return both


def _repeat_a_store(machine: Machine, state: State, ops: list[Op]) -> dict[int, Value]:
    """Do a long rep stos or rep movs at once. Returns the registers that are then known."""
    widths, arch = [op[6][0] for op in ops if op[0] == STORE], machine.space.image.arch
    if not widths or arch == "aarch64":
        return {}
    value, count, place = slots(arch, "EAX ECX EDI")
    start, times = state.registers.get(place), state.registers.get(count)
    size = times * widths[0] if isinstance(times, int) else None
    zeroes = state.registers.get(value) == 0 and not any(op[0] == LOAD for op in ops)
    machine.fill(state, start, size, 0 if zeroes else None)
    return {place: start + size} if size and isinstance(start, int) else {}


def run_branching(machine: Machine, state: State, stretch: Stretch) -> State:
    """One instruction that branches within itself, such as cmov, csel, bsf or rep movs."""
    ops, before = stretch.ops, state.copy(-1)
    loops = any(op[0] == IF and op[6] <= at for at, op in enumerate(ops))
    pending, done = [(0, state)], []
    for _ in range(_MOST_REPEATS):
        first, state = pending.pop()
        last = next((at for at in range(first, len(ops)) if ops[at][0] == IF), len(ops))
        machine.run(state, ops[first:last])
        if last == len(ops):
            done.append(state)
        else:
            sides = fork(machine, state, state.registers.get(ops[last][2], ops[last][3]))
            if loops and sides[0] and sides[1] and sides[0].lanes & sides[1].lanes:
                break
            pending += [
                (at, it) for at, it in zip((ops[last][6], last + 1), sides, strict=True) if it
            ]
        if not pending:
            for other in done[:-1]:
                for it in (state, other):
                    it.registers = {k: v for k, v in it.registers.items() if k < TEMPORARY}
                state = join(machine, state, other)
            state.sure, state.always = before.sure, before.always
            if not any(op[0] == STORE for op in ops):
                sources = stretch.reads - stretch.writes
                state.spent |= {it for it in sources if machine.points(state.registers.get(it))}
            return state
    result = machine.havoc(before, [before.registers.get(it) for it in stretch.reads])
    after = _repeat_a_store(machine, before, ops) if loops else {}
    before.registers.update(dict.fromkeys(stretch.writes, result) | after)
    return before
