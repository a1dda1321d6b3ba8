"""What a call does to a state: all that its callee does if it is followed, and else the worst."""

import re
from functools import partial
from typing import Any

from simdwheel.verify.audit.evaluation import library, memory
from simdwheel.verify.audit.evaluation.following import follows, is_told
from simdwheel.verify.audit.evaluation.machine import Machine, overlap
from simdwheel.verify.audit.evaluation.paths import join
from simdwheel.verify.audit.evaluation.state import Effects, State
from simdwheel.verify.audit.evaluation.values import (
    ALL,
    OPAQUE,
    Value,
    cases,
    crowded,
    is_opaque,
    merge,
    of_cases,
)

_MOST_STACK_ARGUMENTS = 16
_UNKNOWN_CALL = -1
"""Among clobbers: it made a call that was not followed."""
_UNKNOWN_POP = 0x400
# cmp rcx, [cookie]; jne fail; and then rol rcx, 16 on x86-64, or ret on i686.
_COOKIE_CHECK = re.compile(
    rb"(?s)\x48\x3b\x0d.{4}\xf2?\x75.\x48\xc1\xc1\x10|\x3b\x0d.{4}\xf2?\x75.[\xf2\xf3]?\xc3"
)


def _arguments(
    machine: Machine,
    state: State,
    top: int,
    nodes: list[int | None],
    tail: bool,
    inner: bool = False,
) -> dict[int, Value]:
    """The known arguments by their registers, and by negative numbers for those on the stack.

    With `inner`, the callee is entered past its start, where it may take any answer.
    """
    evaluator, convention, word = (
        machine.evaluator,
        machine.evaluator.convention,
        machine.space.image.word,
    )
    given = {it: state.registers[it] for it in convention.arguments if it in state.registers}
    if tail and None not in nodes:  # Assembly jumps on with an answer in any register.
        given |= {
            k: v
            for k, v in state.registers.items()
            if k in evaluator.general and k not in convention.preserved and machine.lanes.about(v)
        }
    given = {
        slot: value
        for slot, value in given.items()
        if value is not None and slot not in state.spent
    }
    pointers = frozenset([slot for slot, value in given.items() if machine.points(value)])
    answers = frozenset([slot for slot, it in given.items() if type(it) is not int]) - pointers
    for slots, cautious in ((pointers, True), (answers, False)):
        if slots and (cautious or not inner) and None not in nodes:
            for slot in slots.difference(
                *(
                    evaluator.takes(node, slots, cautious or not machine.space.graph.is_code[node])
                    for node in nodes
                )
            ):
                del given[slot]
    for at in range(_MOST_STACK_ARGUMENTS):
        pointer = top + convention.shadow + at * word
        cell = next((it for it in state.memory.get(pointer >> 3, ()) if it[0] == pointer), None)
        if cell is None:
            break
        if cell[2] is not None:
            given[-1 - at] = cell[2]
    return given


def _after(machine: Machine, state: State, *, leaf: bool = False) -> None:
    """A compiler that knows its callee may keep a value in any register, so what matters stays.

    After a `leaf`, which made no call that was not followed, so do constants.
    """
    kept = machine.evaluator.kept
    state.registers = {
        slot: value
        for slot, value in state.registers.items()
        if slot in kept
        or (
            slot in machine.evaluator.general
            and (leaf or machine.points(value) or not isinstance(value, int))
        )
    }
    state.spent = frozenset(state.registers.keys() - kept)


def _unfollowed(machine: Machine, state: State, given: dict[int, Value], node: int | None) -> State:
    evaluator, convention = machine.evaluator, machine.evaluator.convention
    is_given_an_answer = any(
        machine.lanes.varies(it, state.lanes) and not machine.points(it) for it in given.values()
    )
    # The versions that a picker holds may only be lying in the registers of arguments.
    in_a_picker = not evaluator.pickers.isdisjoint(evaluator.active)
    chooses = is_given_an_answer or in_a_picker or (node is not None and evaluator.aware[node])
    if is_told(evaluator, state, node, given):
        machine.lose(state, of_cases([(state.lanes, 1, 0), (~state.lanes, 0, 0)]), lanes=ALL)
    ways = state.sure, state.always
    if in_a_picker or node in evaluator.pickers:
        state.sure = state.always = 0
    for value in given.values():
        machine.give(state, value, offered=bool(chooses))
    state.sure, state.always = ways
    machine.disturb(state)
    # It may turn the answer into another, such as an index, and hand that back through a pointer.
    for value in given.values() if is_given_an_answer else ():
        if isinstance(value, int) and machine.space.on_stack(value):
            machine.write(state, value, 4, OPAQUE)
    for slot in convention.results:
        state.registers.pop(slot, None)
    machine.effects.clobbers.update((_UNKNOWN_CALL, *convention.results))
    _after(machine, state)
    if node in evaluator.answering and evaluator.is_spent(node):
        state.registers[convention.results[0]] = OPAQUE
        state.spent -= {convention.results[0]}
    return state


def add_arguments(
    into: dict[int, tuple[dict[int, Value], int]], node: int, given: dict[int, Value], lanes: int
) -> None:
    """Note what one call hands a function. An argument is known only if each call knows it."""
    if lanes:
        old, others = into.get(node, (given, lanes))
        merged = {it: merge(old[it], others, given[it], lanes) for it in old.keys() & given.keys()}
        into[node] = (
            {slot: it for slot, it in merged.items() if it is not None and not crowded(it)},
            others | lanes,
        )


def _absorb(into: Effects, found: Effects, ways: int) -> None:
    """Add what a callee does, for the ways on which it is called."""
    tables: list[tuple[dict[Any, int], dict[Any, int]]] = [
        (into.calls, found.calls),
        (into.pointers, found.pointers),
        (into.runs, found.runs),
        (into.followed, found.followed),
    ]
    for mine, theirs in tables:
        for key, held in theirs.items():
            if held & ways:
                mine[key] = mine.get(key, 0) | held & ways
    for field, value in found.lost.items():
        into.lost[field] = merge(value, ALL, into.lost[field], ALL) if field in into.lost else value
    for node, (given, lanes) in found.arguments.items():
        add_arguments(into.arguments, node, given, lanes & ways)
    into.answers |= found.answers
    into.lost_about |= found.lost_about
    into.members |= found.members
    into.offers |= found.offers
    into.skimmed |= found.skimmed
    into.checks |= found.checks
    into.clobbers |= found.clobbers


def follow(
    machine: Machine, state: State, node: int, entry: int, given: dict[int, Value], top: int | None
) -> State | None:
    """The state after a call that is evaluated. None if it never returns."""
    evaluator, convention = machine.evaluator, machine.evaluator.convention
    registers = {slot: value for slot, value in given.items() if slot >= 0}
    found = evaluator.evaluate(
        node, entry, registers, state.lanes, partial(machine.read, state), top
    )
    _absorb(machine.effects, found, state.ways())
    machine.effects.followed[node] = machine.effects.followed.get(node, 0) | state.ways()
    machine.sensed += bool(found.checks)
    if (after := found.exit) is None:
        return None
    if machine.lanes.varies(result := after.registers.get(convention.results[0]), after.lanes):
        machine.effects.answers[node] = result
    outside = partial(machine.in_caller, found.frame, top)
    if _UNKNOWN_CALL in found.clobbers:
        machine.disturb(state)
    for pointer in map(outside, after.exposed):
        if pointer is not None:
            machine.expose(state, pointer)
    state.dirty = state.dirty or bool(after.memory)
    for cell in (it for cells in after.memory.values() for it in cells):
        if (pointer := outside(cell[0])) is not None:
            memory.overlay(state.memory, (pointer, *cell[1:]))
    state.lanes, state.sure = after.lanes, state.sure & after.sure
    state.always &= after.lanes
    _after(machine, state, leaf=_UNKNOWN_CALL not in found.clobbers)
    for slot in found.clobbers - evaluator.kept:
        state.registers.pop(slot, None)
        if slot in after.registers and slot in (*convention.results, *evaluator.vector_results):
            state.registers[slot] = after.registers[slot]
            # The second register of a result is mostly a leftover.
            meant = slot == convention.results[0] or machine.points(after.registers[slot])
            state.spent = state.spent - {slot} if meant else state.spent | {slot}
    return state


def _own_address(machine: Machine, state: State, target: Value, back: int | None) -> bool:
    """Handle the two calls by which i686 code learns its own address."""
    if not isinstance(target, int) or back is None or machine.space.image.arch != "i686":
        return False
    stack = machine.evaluator.convention.stack
    body = machine.space.image.read(target - machine.space.origin, 4)
    if target == back:
        state.registers[stack] = top = state.registers[stack] - 4  # type: ignore[operator]
        memory.store(state.memory, (top, 4, back, ALL, 0))
    elif body[::2] == b"\x8b\x24" and body[3] == 0xC3:  # mov reg, [esp]; ret
        state.registers[slot := (body[1] >> 3 & 7) * 4] = back
        state.spent |= {slot}
    else:
        return False
    return True


def _checks_the_cookie(machine: Machine, target: Value) -> bool:
    """Whether a call is of MSVC's stack check, which comes after a function has set its result."""
    image = machine.space.image
    return (
        image.format == "pe"
        and isinstance(target, int)
        and bool(_COOKIE_CHECK.match(image.read(target - machine.space.origin, 16)))
    )


def call(
    machine: Machine, state: State, target: Value, back: int | None = None, *, tail: bool = False
) -> State | None:
    """The state after a call, or a jump to another function. It uses up `state`."""
    if _own_address(machine, state, target, back) or _checks_the_cookie(machine, target):
        return state
    evaluator, graph, effects = machine.evaluator, machine.space.graph, machine.effects
    stack = evaluator.convention.stack
    top: int = state.registers[stack] + evaluator.convention.pushed * tail  # type: ignore[operator]
    shared, rest, results, others = overlap(target), 0, [], list[int | None]()
    found = [it for it in cases(target) if it[0] & state.lanes]
    for lanes, pointer, unknown in found:
        node = None if unknown else machine.space.node(pointer)
        inner = (
            node is not None
            and graph.is_code[node]
            and graph.span(node)[0] < pointer - machine.space.origin < graph.span(node)[1]
        )
        given = _arguments(machine, state, top, [node], tail, bool(inner))
        side = state if len(found) == 1 else state.copy(lanes)
        side.always &= ~shared
        side.sure &= ~shared if is_opaque(target) else -1
        if node is not None:
            entry = pointer - machine.space.origin if inner else graph.span(node)[0]
            if follows(machine, side, node, entry, given):
                results.append(follow(machine, side, node, entry, given, top))
                continue
            effects.calls[node] = effects.calls.get(node, 0) | side.ways()
            if node in evaluator.gates:
                flags = {
                    k: v
                    for k, v in given.items()
                    if not machine.space.nodes(v) and not machine.points(v)
                }
                add_arguments(effects.arguments, node, flags, side.lanes)
            if not graph.returns[node]:
                continue
            modelled = library.model(machine, side, node, top) if node in graph.imports else None
            if modelled is not None:
                side = _unfollowed(machine, side, {}, None)
                side.registers[evaluator.convention.results[0]] = modelled[0]
                results.append(side)
                continue
        if len(found) == 1:
            results.append(_unfollowed(machine, state, given, node))
        else:
            rest |= lanes
            others.append(node)
    if rest:
        results.append(
            _unfollowed(
                machine, state.copy(rest), _arguments(machine, state, top, others, False), None
            )
        )
    after = None
    for result in filter(None, results):
        after = join(machine, after, result) if after else result
    if after and not tail and back is not None and evaluator.callee_may_pop(target, back):
        # Where the stack pointer is now is not known, so the frame is taken to have got away.
        machine.expose(after, top)
        after.registers[stack] = top - _UNKNOWN_POP
    return after
