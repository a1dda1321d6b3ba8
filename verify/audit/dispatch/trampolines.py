"""Finds the check behind an export that only jumps through a variable, as each of SDL's does."""

from simdwheel.verify.audit.dispatch.checks import Checks
from simdwheel.verify.audit.evaluation.memory import load
from simdwheel.verify.audit.evaluation.values import Value, cases
from simdwheel.verify.binary.cfg.accesses import Touch
from simdwheel.verify.binary.decode.flow import Flow

_LARGEST = 32


def _slot(checks: Checks, node: int) -> int | None:
    """The address of the variable through which a function leaves, if it does no more."""
    graph = checks.graph
    if not graph.is_code[node] or graph.sizes[node] > _LARGEST:
        return None
    own = graph.touching.of(node)
    read = graph.touched[own[graph.touches[own] == Touch.READ]]
    if len(read) != 1:
        return None
    first = checks.evaluator.function(node).block(graph.span(node)[0])
    return int(read[0]) if first.flow == Flow.JUMP_INDIRECT else None


def targets(checks: Checks, node: int) -> set[int | None]:
    """Where a trampoline may jump, with None for a place that is not known."""
    if (slot := _slot(checks, node)) is None:
        return set()
    graph, space, word = checks.graph, checks.evaluator.space, checks.graph.image.word
    first = graph.pointer_at(slot)
    # A stub that fills the variable in, and then jumps through it, is no other target.
    is_lazy = first is not None and graph.node_at(first) in graph.users(slot, slot + 1, Touch.READ)
    values: list[Value] = [] if is_lazy else [space.stored(slot, word)]
    for writer in graph.writers_of(slot, slot + word).tolist():
        effects, left = checks.visits.get(writer), None
        if effects and (after := effects.exit):
            left = load(after.memory, space.pointer(slot), word, after.lanes, lambda *_: 0)
        values.append(left)
    held = (it for value in values for it in cases(value) if it[1:] != (0, 0))
    return {None if unknown else space.node(bits) for _, bits, unknown in held}
