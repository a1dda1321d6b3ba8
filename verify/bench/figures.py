"""From the runs of two arms to a comparison's figures and verdict."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean, median

from simdwheel.matrix.bench import BenchSettings, WorkloadSpec
from simdwheel.verify.bench import stats
from simdwheel.verify.bench.design import Conditions
from simdwheel.verify.bench.results import Clock, Comparison

# CPU time cannot see waiting, so beyond this share it would hide a real cost.
_MOST_IDLE = 0.1
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}(,\d{3})+\.\d*|[1-9]\d{0,2}(,\d{3}){2,}")


@dataclass(frozen=True)
class Timing:
    """One timed run. Times are seconds for one step."""

    steps: int
    cpu: float
    wall: float
    idle: float
    images: float | None = None
    reported: float | None = None
    """The figure that a command printed."""


def read_figure(text: str) -> float | None:
    """A positive number as a program prints it. `1,234` could mean two things, so it is not one."""
    text = text.strip().rstrip(".")
    try:
        value = float(text.replace(",", "") if _GROUPED_DIGITS.fullmatch(text) else text)
    except ValueError:
        return None
    return value if math.isfinite(value) and value > 0 else None


def _waits(timings: Sequence[Timing]) -> bool:
    return median(each.idle - _MOST_IDLE * each.wall for each in timings) > 0


def choose_clock(
    workload: WorkloadSpec, conditions: Sequence[Conditions], timings: Sequence[Sequence[Timing]]
) -> tuple[Clock, list[str]]:
    """The clock that both sides are read by, and a warning where that is a surprise."""
    if workload.command:
        return "reported", []
    if any(each.threads > 1 or each.device != "cpu" for each in conditions):
        return "wall", []
    if any(map(_waits, timings)):
        return "wall", ["The workload spends time waiting, so wall time is used, not CPU time."]
    return "cpu", []


def _settle(found: stats.Estimate, bounds: Sequence[float]) -> tuple[int | None, str]:
    if needed := stats.pairs_to_clear(found, bounds):
        return needed, f"About {needed} pairs would settle it."
    return None, f"It lies so near the limit that {stats.MOST_PAIRS:,} pairs would not settle it."


def _reason(found: stats.Estimate, settings: BenchSettings) -> tuple[int | None, str]:
    margin, minimum = f"the {100 * settings.margin:g}% margin", settings.min_speedup
    verdict, needed = stats.verdict(found, settings.margin), None
    reason = {
        "faster": f"The whole interval is above {margin}.",
        "slower": f"The whole interval is below {margin}.",
        "same": f"The whole interval is inside {margin}.",
        "inconclusive": f"The interval crosses {margin}.",
    }[verdict]
    bounds = [1 + settings.margin, 1 / (1 + settings.margin)] if verdict == "inconclusive" else []
    if minimum and found.high < minimum:
        reason += f" It falls short of the minimum of {minimum:g}x."
    elif minimum and found.low < minimum:
        reason += f" Part of it is under the minimum of {minimum:g}x."
        bounds.append(minimum)
    if bounds:
        needed, advice = _settle(found, bounds)
        reason += f" {advice}"
    return needed, reason


def with_figures(
    comparison: Comparison,
    timings: Sequence[Sequence[Timing]],
    clock: Clock,
    workload: WorkloadSpec,
    settings: BenchSettings,
    confidence: float,
) -> Comparison:
    """Fill in a comparison from the base's and the candidate's runs."""
    is_rate = workload.better == "higher" if clock == "reported" else bool(timings[0][0].images)

    def value(timing: Timing) -> float:
        if clock == "reported":
            assert timing.reported
            return timing.reported
        seconds = timing.cpu if clock == "cpu" else timing.wall
        return timing.images / seconds if timing.images else seconds

    old, new = ([value(each) for each in runs] for runs in timings)
    found = stats.estimate(*((new, old) if is_rate else (old, new)), confidence)
    needed, reason = _reason(found, settings)
    return replace(
        comparison,
        speedup=found.speedup,
        interval=(found.low, found.high),
        verdict=stats.verdict(found, settings.margin),
        reason=reason,
        pairs=found.pairs,
        pairs_needed=needed,
        clock=clock,
        base_value=geometric_mean(old),
        candidate_value=geometric_mean(new),
        unit=workload.unit if clock == "reported" else "images/sec" if is_rate else "s",
    )
