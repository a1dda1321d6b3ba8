"""Finds the functions that are handed several versions, and give back the one for the CPU."""

from simdwheel.verify.audit.evaluation.evaluator import Evaluator
from simdwheel.verify.audit.evaluation.values import ALL, Value, cases, is_opaque, of_cases

_LOW_HALF, _FIRST_MARK = (1 << 32) - 1, 0x7100_0000_0000
_BUDGET = 8_000


def picked(evaluator: Evaluator, node: int) -> Value:
    """Which of its arguments each CPU gets back, or None if that is the same on all.

    Each argument is marked in its upper half. The lower stays unknown, and so decides no branch.
    """
    convention = evaluator.convention
    marks = {slot: _FIRST_MARK + (at << 32) for at, slot in enumerate(convention.arguments)}
    given = {slot: of_cases([(ALL, mark, _LOW_HALF)]) for slot, mark in marks.items()}
    inscrutable = evaluator.inscrutable
    evaluator.inscrutable = inscrutable - evaluator.pickers
    effects = evaluator.visit(node, _BUDGET, given)
    evaluator.inscrutable = inscrutable
    if not effects or not effects.exit:
        return None
    results = (*map(effects.exit.registers.get, convention.results), *effects.lost.values())
    for result in results:
        found = [it for it in cases(result) if it[1] in marks.values()]
        if len(found) > 1 and evaluator.lanes.varies(result, evaluator.lanes.every):
            return of_cases(found, is_opaque(result))
    return None
