"""The ops that a profiler saw."""

from typing import Any, Dict, List, Tuple


class Trace:
    """Totals per op, and when each call ran, by `time.monotonic`."""

    def __init__(self) -> None:
        self.ops: Dict[str, Dict[str, Any]] = {}
        self.spans: List[Tuple[float, float, str]] = []
        self.device = "cpu"

    def add(self, name: str, start: float, end: float, seconds: float, flops: float) -> None:
        """Count one call. `seconds` leaves out the ops that it called."""
        totals = self.ops.setdefault(name, {"name": name, "seconds": 0, "calls": 0, "flops": 0})
        totals["seconds"] += seconds
        totals["calls"] += 1
        totals["flops"] += flops
        self.spans.append((start, end, name))

    def summary(self, steps: float) -> Dict[str, Any]:
        """As JSON data."""
        ops = list(self.ops.values())
        return {"steps": steps, "device": self.device, "ops": ops, "spans": self.spans}
