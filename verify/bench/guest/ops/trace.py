"""The ops that a profiler saw."""

from statistics import median
from typing import Any, Dict, List, Tuple


def _typical(calls: List[float], steps: int) -> float:
    """The median step's total. Profilers use wall time, which one interruption can multiply."""
    size, left_over = divmod(len(calls), steps)
    if left_over:
        return sum(calls) / steps
    return median(sum(calls[start : start + size]) for start in range(0, len(calls), size))


class Trace:
    """Each call of each op, and when it ran, by `time.monotonic`."""

    def __init__(self) -> None:
        self._calls: Dict[str, List[Tuple[float, float, float]]] = {}
        self.spans: List[Tuple[float, float, str]] = []
        self.device = "cpu"

    def add(self, name: str, start: float, end: float, seconds: float, flops: float) -> None:
        """Count one call. `seconds` leaves out the ops that it called."""
        self._calls.setdefault(name, []).append((start, seconds, flops))
        self.spans.append((start, end, name))

    def summary(self, steps: int) -> Dict[str, Any]:
        """The figures for one step, as JSON data."""
        ops = [
            {
                "name": name,
                "seconds": _typical([seconds for _, seconds, _ in sorted(calls)], steps),
                "calls": len(calls) / steps,
                "flops": sum(flops for _, _, flops in calls) / steps,
            }
            for name, calls in self._calls.items()
        ]
        return {"device": self.device, "ops": ops, "spans": self.spans}
