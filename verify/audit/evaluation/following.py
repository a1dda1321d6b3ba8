"""Decides which calls are evaluated along with their caller."""

from typing import TYPE_CHECKING

from simdwheel.verify.audit.evaluation.machine import Machine
from simdwheel.verify.audit.evaluation.state import State
from simdwheel.verify.audit.evaluation.values import Value

if TYPE_CHECKING:
    from simdwheel.verify.audit.evaluation.evaluator import Evaluator

_DEEPEST, _DEEPEST_ASIDE = 12, 4
_TINY, _SMALL, MODEST, LARGE = 32, 256, 1024, 32768
_LARGEST_LEVEL = 16


def is_told(
    evaluator: "Evaluator", state: State, node: int | None, given: dict[int, Value]
) -> bool:
    """Whether only some CPUs hand a small constant to a function above kernels, as a level."""
    if (
        node is None
        or not evaluator.watched[node]
        or evaluator.graph.work[node]
        or not evaluator.graph.is_code[node]
    ):
        return False
    small = any(isinstance(it, int) and it < _LARGEST_LEVEL for it in given.values())
    return small and evaluator.lanes.about_lanes(state.lanes, evaluator.variables.accepted) != 0


def follows(machine: Machine, state: State, node: int, entry: int, given: dict[int, Value]) -> bool:
    """Whether a call is worth evaluating. One that is not stays safe, but tells less."""
    evaluator = machine.evaluator
    graph, lanes, depth = evaluator.graph, evaluator.lanes, len(evaluator.active)
    if (
        not graph.is_code[node]
        or node in evaluator.resolvers
        or evaluator.active.count(node) > (node in evaluator.variables.asking)
        or depth > _DEEPEST
        or evaluator.is_spent(node)
    ):
        return False
    first, last = graph.span(node)
    if last - first <= _TINY and depth <= _DEEPEST_ASIDE and not evaluator.watched[node]:
        return True
    if (
        node in evaluator.answering
        or node in evaluator.wrappers
        or (entry != first and evaluator.watched[node])
    ):
        return True
    if node in evaluator.gates:
        return False
    aside = MODEST if depth <= _DEEPEST_ASIDE and evaluator.is_asking() else _SMALL
    if last - first > (LARGE if evaluator.watched[node] else aside):
        return False
    if aside == MODEST and last - first <= _SMALL and not evaluator.watched[node]:
        return True
    if last - first <= 4 * MODEST and is_told(evaluator, state, node, given):
        return True
    if graph.work[node]:
        # What a member is taken to hold may be another's, and is no reason to enter a kernel.
        return not evaluator.variables.fields and any(map(lanes.about, given.values()))
    for value in given.values():
        if isinstance(value, int) and evaluator.space.on_stack(value):
            held = [it[2] for it in machine.frame_cells(state, value)[:32]] or [
                machine.read(state, value, 4)
            ]
            informed = any(map(lanes.about, held))
        elif isinstance(value, int):
            informed = value >= evaluator.space.floor and bool(evaluator.variables.near(value))
        else:
            informed = bool(lanes.about(value))
        if informed or (evaluator.aware[node] and machine.points(value)):
            return True
    if last - first > _SMALL or graph.own[node]:
        return False
    return (
        bool(graph.writers[node])
        and lanes.about_lanes(state.lanes, evaluator.variables.accepted) != 0
    )
