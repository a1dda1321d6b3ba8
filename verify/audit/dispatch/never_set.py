"""Finds the flags that nothing sets, and whose first value keeps every CPU from a kernel.

A program may link a library's kernels and its flag, and leave out the code that asks the CPU.
"""

import numpy as np

from simdwheel.verify.audit.evaluation.evaluator import Evaluator
from simdwheel.verify.binary.arrays import Bools
from simdwheel.verify.binary.cfg.accesses import WIDEST_ACCESS, Touch
from simdwheel.verify.binary.decode.pcode import STORE, lift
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
        or len(graph.users(address, address + _FLAG, Touch.WRITE))
    )


def _is_overlapped(evaluator: Evaluator, address: int) -> bool:
    """Whether a store to a variable before an address may reach it."""
    arch, first = evaluator.graph.image.arch, address - WIDEST_ACCESS
    for node in evaluator.graph.users(first, address, Touch.WRITE).tolist():
        function = evaluator.function(node)
        ends = [
            target + op[6][0] + op[6][2]
            for start in function.order
            for _, _, flow, form, target in function.block(start).instructions
            if target is not None and first <= target < address
            if (lifted := lift(arch, form, flow))
            for op in lifted.ops
            if op[0] == STORE
        ]
        if not ends or max(ends) > address:
            return True
    return False


def _is_idle(evaluator: Evaluator, node: int) -> bool:
    """Whether no CPU gets to a function's code above the baseline."""
    effects = evaluator.visit(node, _BUDGET)
    return effects is not None and not effects.runs


def assume(evaluator: Evaluator, live: Bools) -> None:
    """Fill in `Variables.never_set`, and have the readers of each such flag evaluated."""
    graph, assumed = evaluator.graph, evaluator.variables.never_set
    kernels = graph.work & ~np.uint64(evaluator.lanes.common | RUNGS) != 0
    kernels &= live & (graph.sizes <= _LARGEST_KERNEL) & ~evaluator.aware
    reads = kernels[graph.touchers] & (graph.touches == Touch.READ)
    readers = dict(zip(graph.touched[reads].tolist(), graph.touchers[reads].tolist(), strict=True))
    unset = [it for it in readers if not _may_be_set(evaluator, it)]
    for address in unset[:_MOST_TRIALS]:
        if not (_is_overlapped(evaluator, address) or _is_idle(evaluator, readers[address])):
            assumed.add(pointer := evaluator.space.pointer(address))
            if _is_idle(evaluator, readers[address]):
                evaluator.aware[graph.users(address, address + 1, Touch.READ)] = True
            else:
                assumed.remove(pointer)
