"""Finds the calls at which a flag picks either a kernel or a twin that does the same work."""

from collections import defaultdict
from functools import cache, reduce
from operator import and_

import numpy as np

from simdwheel.verify.audit.dispatch.reach import CALL, NONE
from simdwheel.verify.audit.dispatch.search import Search
from simdwheel.verify.audit.evaluation.lanes import MAY, SURE
from simdwheel.verify.binary.arrays import ints
from simdwheel.verify.binary.cfg.blocks import Block, Function
from simdwheel.verify.binary.cfg.graph import Needs
from simdwheel.verify.binary.decode.flow import Flow
from simdwheel.verify.binary.decode.pcode import CALC, LANGUAGES, LOAD, lift, slots

_LARGEST_FLAG, _WIDEST_FLAG = 16, 32
_REMAINDERS = (7, 15, 31, 63)
"""The masks that test a size or an alignment."""
_SMALLEST_TWIN, _MOST_BLOCKS_UP = 48, 4


def _is_stored(block: Block, arch: str, before: int, registers: frozenset[int]) -> bool:
    """Whether what an instruction tests comes straight from memory other than the stack."""
    frame = set(slots(arch, "sp x29" if arch == "aarch64" else "ESP EBP"))
    for at in range(before, -1, -1):
        _, _, flow, form, _ = block.instructions[at]
        lifted = lift(arch, form, flow)
        if lifted and (at == before or registers & lifted.writes):
            if any(op[0] == LOAD for op in lifted.ops):
                return frame.isdisjoint(lifted.reads)
            if at != before:
                break
    return False


def _tests_a_flag(block: Block, arch: str, stored: bool) -> bool:
    """Whether a block branches on a bit, or on a narrow value that is compared with a small one.

    A variable or a member counts only with `stored`.
    """
    flags = frozenset(LANGUAGES[arch].flags)
    for at, (_, _, flow, form, _) in reversed(list(enumerate(block.instructions))):
        lifted = lift(arch, form, flow)
        if lifted and (flags & lifted.writes or (flow == Flow.BRANCH and lifted.reads - flags)):
            if not stored and _is_stored(block, arch, at, lifted.reads - flags):
                return False
            ops = [op for op in lifted.ops if op[0] == CALC]
            if masks := {op[5] for op in ops if op[6].name == "AND"} - {None}:
                return masks.isdisjoint(_REMAINDERS)
            compared = [op for op in ops if op[6].compares]
            return all(
                op[6].bits <= _WIDEST_FLAG and op[5] is not None and op[5] <= _LARGEST_FLAG
                for op in compared
            )
    return False


class _Twins:
    """The branches of one function. `checks` are those that depend on the CPU, and for each,
    whether the newest CPU may go either way. `wide` holds the CPUs that cannot run each node."""

    def __init__(
        self, function: Function, checks: dict[int, bool], wide: Needs, stored: bool
    ) -> None:
        self.function, self.checks, self.wide, self.stored = function, checks, wide, stored
        self._before: dict[int, list[Block]] = defaultdict(list)
        for block in map(function.block, function.order):
            for start in block.successors:
                self._before[start].append(block)

    def _onward(self, start: int) -> set[int]:
        """What follows an address, without going round a loop."""
        function, found = self.function, [start]
        for at in found:
            later = function.block(at).successors if function.holds(at) else ()
            found += [
                it
                for it in later
                if it not in found
                and (not function.holds(it) or function.rank(it) > function.rank(at))
            ]
        return set(found)

    def _served(self, starts: set[int], *, anyone: bool = False) -> int:
        """The CPUs for which some blocks, with the functions that they call, can be a twin."""
        graph, blocks = (
            self.function.graph,
            [self.function.block(it) for it in starts if self.function.holds(it)],
        )
        called = [it.target for it in blocks if it.flow == Flow.CALL and it.target] + [
            it for it in starts if not self.function.holds(it)
        ]
        nodes = [it for it in map(graph.node_at, called) if graph.is_code[it] and graph.returns[it]]
        own = sum(it.end - it.start for it in blocks)
        sizes = [(int(graph.sizes[it]), 0 if anyone else int(self.wide[it])) for it in nodes]
        return sum(
            1 << cpu
            for cpu in range(SURE)
            if sum(size for size, cpus in sizes if not cpus >> cpu & 1) + own >= _SMALLEST_TWIN
        )

    def picked(self, start: int, depth: int = 0) -> int:
        """The CPUs that have a twin, if the last branch on each path to an address tests a flag."""
        function, found = self.function, MAY
        if not self._before[start]:
            return MAY * (function.switches and start not in function.entries)
        for block in self._before[start]:
            if block.flow != Flow.BRANCH:
                found &= self.picked(block.start, depth + 1) if depth < _MOST_BLOCKS_UP else 0
            elif self.checks.get(
                block.instructions[-1][0],
                _tests_a_flag(block, function.graph.image.arch, self.stored),
            ):
                other = next((it for it in block.successors if it != start), start)
                beside = self._onward(other) - self._onward(start)
                # Between two kernels, the lower version may have been turned down a step before.
                before = depth < _MOST_BLOCKS_UP and self._served(beside, anyone=True)
                found &= self._served(beside) | (
                    self.picked(block.start, depth + 1) if before else 0
                )
            else:
                return 0
        return found

    def picks(self, target: int) -> int:
        """Those that have one at every call of a node. None have, if there is no such call."""
        function, found = self.function, []
        for block in map(function.block, list(function.order)):
            called = block.target if block.flow in (Flow.CALL, Flow.JUMP, Flow.BRANCH) else None
            called = (
                function.graph.pointer_at(block.target)
                if block.target and called is None and block.flow
                else called
            )
            if (
                called is not None
                and not function.holds(called)
                and function.graph.node_at(called) == target
            ):
                found.append(self.picked(called if block.flow == Flow.BRANCH else block.start))
        return reduce(and_, found) if found else 0


def on_a_flag(search: Search, about: int, *, stored: bool) -> Needs:
    """For each call of a kernel, the CPUs for which a flag may pick a twin in its place.

    The kernels are those that answers about something could guard. With `stored`, the flag may be
    a variable or a member.
    """
    ways, lanes, visits = search.ways, search.lanes, search.checks.visits
    wide = search.evaluate_above(about, always=True)
    newest = lanes.of(1 << lanes.newest) & ~lanes.early
    taken = wide[ways.targets] & ways.masks & search.reach[ways.sources]
    cpus: Needs = np.where(ways.kinds == CALL, taken, NONE)

    @cache
    def twins(root: int, node: int) -> _Twins:
        branches = found.checks.items() if (found := visits[root]) else ()
        checks = {at: bool(yes & no & newest) for at, (yes, no) in branches}
        return _Twins(search.checks.evaluator.function(node), checks, wide, stored)

    for edge in np.flatnonzero(cpus).tolist():
        root, target = int(ways.sources[edge]), int(ways.targets[edge])
        followed = found.followed.keys() if (found := visits.get(root)) else set()
        callers = followed & set(search.graph.callers(ints([target])).tolist())
        for served in [twins(root, it).picks(target) for it in callers] or [0]:
            cpus[edge] &= np.uint64(served)
    return cpus
