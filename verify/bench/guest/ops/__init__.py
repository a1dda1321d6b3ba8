"""Per-op times, from the profiler of whichever framework the workload loaded."""

import sys
from contextlib import contextmanager
from typing import Iterator, Optional

from .trace import Trace


def framework() -> Optional[str]:
    """The one that is loaded."""
    return next((name for name in ("torch", "tensorflow") if name in sys.modules), None)


@contextmanager
def tracer(device: str) -> Iterator[Trace]:
    """Yield a trace that is filled when the block ends. Without a framework it stays empty."""
    trace = Trace()
    if framework() == "torch":
        from .torch_ops import tracing
    elif framework() == "tensorflow":
        from .tf_ops import tracing
    else:
        yield trace
        return
    with tracing(trace, device):
        yield trace
