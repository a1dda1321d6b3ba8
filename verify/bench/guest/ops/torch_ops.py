"""Per-op times from torch's profiler."""

import time
from contextlib import contextmanager
from typing import Any, Dict, Iterator

import torch

from .trace import Trace

_MARKER = "simdwheel clock"


def _profiler(device: str) -> Any:
    if not torch.autograd.kineto_available():
        from torch.autograd import profiler_legacy

        return profiler_legacy.profile(use_cuda=device != "cpu", with_flops=True)
    activities = [torch.profiler.ProfilerActivity.CPU]
    if device != "cpu":
        activities = list(torch.profiler.supported_activities())
    return torch.profiler.profile(activities=activities, with_flops=True)


def _device_time(event: Any) -> float:
    name = (
        "self_device_time_total" if hasattr(event, "device_time_total") else "self_cuda_time_total"
    )
    return float(getattr(event, name))


def _worker(event: Any) -> Any:
    """The op that did the work: `aten::conv2d` has the FLOPs, and its descendant the time."""
    below = [_worker(child) for child in event.cpu_children]
    return max([event, *below], key=lambda each: each.self_cpu_time_total)


@contextmanager
def tracing(trace: Trace, device: str) -> Iterator[None]:
    """Fill `trace` with what ran in the block."""
    with _profiler(device) as profiler:
        # The last marker's end is a moment that is known on both clocks.
        for _ in range(3):
            with torch.autograd.profiler.record_function(_MARKER):
                pass
            marked = time.monotonic()
        yield
    events = profiler.events() if hasattr(profiler, "events") else profiler.function_events
    origin = marked - max(each.time_range.end for each in events if each.name == _MARKER) / 1e6
    calls = [e for e in events if e.name != _MARKER and str(e.device_type).endswith("CPU")]
    on_device = any(map(_device_time, calls))
    trace.device = device if on_device else "cpu"
    flops: Dict[int, float] = {}
    for event in calls:
        if event.flops:
            flops[id(_worker(event))] = event.flops
    for event in calls:
        start, end = (origin + us / 1e6 for us in (event.time_range.start, event.time_range.end))
        spent = _device_time(event) if on_device else event.self_cpu_time_total
        trace.add(event.name, start, end, spent / 1e6, flops.get(id(event), 0))
