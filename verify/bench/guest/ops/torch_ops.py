"""Per-op times from torch's profiler."""

import time
from collections import defaultdict
from contextlib import contextmanager
from typing import Any, Callable, Dict, Iterator, List, Tuple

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


def _family(event: Any) -> List[Any]:
    return [event, *(each for child in event.cpu_children for each in _family(child))]


def _flops_by_worker(events: List[Any], spent: Callable[[Any], float]) -> Dict[int, float]:
    """`aten::conv2d` has the FLOPs, and one of its descendants the time.

    That one is chosen over all calls, as a single call may have been interrupted anywhere.
    """
    counted = [(event, _family(event)) for event in events if event.flops]
    totals: Dict[Tuple[str, str], float] = defaultdict(float)
    for event, family in counted:
        for each in family:
            totals[event.name, each.name] += spent(each)
    return {
        id(max(family, key=lambda each: totals[event.name, each.name])): event.flops
        for event, family in counted
    }


def _cpu_time(event: Any) -> float:
    return float(event.self_cpu_time_total)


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
    mark = max(each.time_range.end for each in events if each.name == _MARKER)
    origin = marked - mark / 1e6
    calls = [e for e in events if e.time_range.start > mark and str(e.device_type).endswith("CPU")]
    on_device = any(map(_device_time, calls))
    trace.device = device if on_device else "cpu"
    spent = _device_time if on_device else _cpu_time
    flops = _flops_by_worker(calls, spent)
    for event in calls:
        start, end = (origin + us / 1e6 for us in (event.time_range.start, event.time_range.end))
        trace.add(event.name, start, end, spent(event) / 1e6, flops.get(id(event), 0))
