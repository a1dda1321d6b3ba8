"""Which function is evaluated next, and how many steps it may take.

Budgets count instructions evaluated, so that a verdict is the same on every machine.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator

from simdwheel.verify.audit.evaluation.evaluator import Evaluator
from simdwheel.verify.audit.evaluation.state import Effects
from simdwheel.verify.binary.arrays import Bools

FOR_A_RETRY, FOR_A_RULE = 15_000, 60_000
_FOR_A_GLANCE, _FOR_GLANCES, _FOR_A_VISIT, _FOR_A_BINARY = 8_000, 600_000, 200_000, 2_500_000
_FOR_REMOTE, _MOST_VISITS, _LARGE = 60_000, 40, 1024


class Agenda:
    """Functions that are not `near` any code above the baseline share one small budget."""

    def __init__(self, evaluator: Evaluator, near: Bools) -> None:
        self.needed: set[int] = set()
        """The functions on the way to a fault. The others only get a glance."""
        self.distances: dict[int, int] = {}
        """How many calls or variables lie between each and the code that asks the CPU."""
        self.through_a_leaf: set[int] = set()
        """The callers of a function that holds little but `cpuid`. They are the real checks."""
        self.counts: dict[int, int] = defaultdict(int)
        self._evaluator, self._near, self._left_for_remote = evaluator, near, _FOR_REMOTE
        self._queue: list[tuple[int, int, int, int]] = []
        self._queued: set[int] = set()
        self._skimmers: dict[int, set[int]] = defaultdict(set)
        """For each function, those whose evaluation left out blocks in or under it."""

    def __bool__(self) -> bool:
        return bool(self._queue)

    def __iter__(self) -> Iterator[int]:
        """Takes each function in turn, those that are added meanwhile too."""
        while self._queue:
            self._queued.remove(node := heapq.heappop(self._queue)[-1])
            yield node

    def add(self, node: int, distance: int) -> None:
        """Have a function evaluated, again or for the first time."""
        self.distances[node] = distance = min(distance, self.distances.get(node, distance))
        if node not in self._queued:
            self._queued.add(node)
            heapq.heappush(
                self._queue, (self._turn(node), self.counts.get(node, 0), distance, node)
            )

    def take_back_skims(self, nodes: set[int]) -> None:
        """Evaluate again where some functions were skimmed, as what they name is now tracked."""
        self._evaluator.forget_skims(nodes)
        for root in {it for node in nodes for it in self._skimmers.pop(node, ())}:
            self.add(root, self.distances[root])

    def note_skims(self, root: int, effects: Effects) -> None:
        """Remember what an evaluation left out."""
        for node in effects.skimmed:
            self._skimmers[node].add(root)

    def is_first_hand(self, node: int) -> bool:
        """Whether a function gets the CPU's raw answers."""
        return not self.distances[node] or node in self.through_a_leaf

    def _is_remote(self, node: int) -> bool:
        return not self._near[node] and node not in self.needed

    def _is_large(self, node: int) -> bool:
        return bool(self._evaluator.graph.sizes[node] > _LARGE)

    def _turn(self, node: int) -> int:
        """Those that only act on an answer wait until it is settled, as they may be thousands."""
        if node in self.needed or self._is_remote(node):
            return 2 + (node in self.needed)
        return int(self._is_large(node) and not self.is_first_hand(node))

    def _budget(self, node: int, again: bool) -> int:
        evaluator, steps = self._evaluator, self._evaluator.steps
        if self.counts[node] > _MOST_VISITS or steps > _FOR_A_BINARY:
            return 0
        if self._is_remote(node) and not again and self._left_for_remote < 0:
            return 0
        if node in self.needed:
            return _FOR_A_VISIT if evaluator.aware[node] else FOR_A_RETRY
        if self.is_first_hand(node):
            return 8 * _FOR_A_GLANCE
        if node in evaluator.variables.loaders:
            return 8 * _FOR_A_GLANCE * (steps < _FOR_GLANCES)
        return _FOR_A_GLANCE * (again or steps < _FOR_GLANCES // (4 if self._is_large(node) else 1))

    def visit(self, node: int, *, again: bool) -> Effects | None:
        """Evaluate a function within its budget. `again` says that this has succeeded before."""
        self.counts[node] += 1
        before = self._evaluator.steps
        effects = self._evaluator.visit(node, self._budget(node, again))
        self._left_for_remote -= (self._evaluator.steps - before) * self._is_remote(node)
        return effects
