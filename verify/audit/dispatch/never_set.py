"""Finds the flags that nothing sets, and whose first value keeps every CPU from a kernel.

A program may link a library's kernels and its flag, and leave out the code that asks the CPU.
"""

from itertools import islice

import numpy as np

from simdwheel.verify.audit.evaluation.evaluator import Evaluator
from simdwheel.verify.binary.arrays import Bools
from simdwheel.verify.binary.cfg.accesses import Touch
from simdwheel.verify.binary.features import RUNGS

_LARGEST_KERNEL, _MOST_TRIALS, _BUDGET = 2048, 8, 3_000
_SMALL_OBJECT, _FLAG = 64, 4


def _may_be_set(evaluator: Evaluator, address: int) -> bool:
    graph = evaluator.graph
    start = graph.span(node := graph.node_at(address))[0]
    # Without symbols, an object seems to run on to the next address that is taken.
    within_reach = graph.image.name_at(start) or address - start < _SMALL_OBJECT
    return bool(
        # A member that is set through a pointer mostly starts as zero.
        not evaluator.space.stored(address, _FLAG)
        or node in evaluator.variables.exported
        or graph.pointer_at(address) is not None
        or (within_reach and len(graph.incoming.of(node)))
        or len(graph.writers_of(address, address + _FLAG))
    )


def _is_idle(evaluator: Evaluator, node: int) -> bool:
    """Whether no CPU gets to a function's code above the baseline."""
    # It is tried as it would be evaluated if it did read an answer, and nothing of that is kept.
    before, evaluator.aware[node] = evaluator.aware[node], True
    effects = evaluator.visit(node, _BUDGET)
    evaluator.aware[node] = before
    evaluator.forget()
    return effects is not None and not effects.runs


def assume(evaluator: Evaluator, live: Bools) -> None:
    """Fill in `Variables.never_set`, and have the readers of each such flag evaluated."""
    graph, assumed = evaluator.graph, evaluator.variables.never_set
    kernels = graph.work & ~np.uint64(evaluator.lanes.common | RUNGS) != 0
    kernels &= live & (graph.sizes <= _LARGEST_KERNEL) & ~evaluator.aware
    reads = kernels[graph.touchers] & (graph.touches == Touch.READ)
    readers = dict(zip(graph.touched[reads].tolist(), graph.touchers[reads].tolist(), strict=True))
    unset = (it for it in readers if not _may_be_set(evaluator, it))
    for address in islice(unset, _MOST_TRIALS):
        if not _is_idle(evaluator, readers[address]):
            assumed.add(pointer := evaluator.space.pointer(address))
            if not _is_idle(evaluator, readers[address]):
                assumed.remove(pointer)
                continue
        evaluator.aware[graph.users(address, address + 1, Touch.READ)] = True
