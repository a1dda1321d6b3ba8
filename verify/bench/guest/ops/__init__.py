"""Per-op times, from the profiler of whichever framework the workload loaded."""

import sys
from contextlib import contextmanager
from typing import Iterator

from .trace import Trace


@contextmanager
def tracer(device: str) -> Iterator[Trace]:
    """Yield a trace that is filled when the block ends. Without a framework it stays empty."""
    trace = Trace()
    if "torch" in sys.modules:
        from .torch_ops import tracing
    elif "tensorflow" in sys.modules:
        from .tf_ops import tracing
    else:
        yield trace
        return
    with tracing(trace, device):
        yield trace
