"""One round: a fresh process for each arm, and one sample from each.

On a shared machine a CPU's speed drifts by tens of percent within a second, even in CPU time.
So the processes of a round take short turns on the same CPUs, and the drift hits all alike.
"""

import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import geometric_mean

from simdwheel import host
from simdwheel.verify.bench.arm_runs import ArmRuns
from simdwheel.verify.bench.figures import Timing
from simdwheel.verify.bench.runner import Orders, Run

_SECONDS_PER_TURN = 0.01
_FEWEST_SECONDS, _MOST_SECONDS = 0.3, 3.0


@dataclass(frozen=True)
class Schedule:
    """Every arm of a group gets the same orders, as a workload's steps may differ in cost."""

    orders: Orders
    together: bool


def schedule(group: Sequence[ArmRuns]) -> Schedule:
    """Size the timed runs from the first runs."""
    settings = group[0].settings
    jobs = [each.ready.job for each in group if each.ready]
    records = [each.seen.record for each in group if each.seen]
    step = geometric_mean(
        (record.cpu / job.conditions.threads + record.idle) / record.steps
        for job, record in zip(jobs, records, strict=True)
    )
    # Where a process is slow to start, timing it for longer is cheaper than starting more.
    startup = min(record.startup for record in records)
    seconds = settings.seconds or min(max(_FEWEST_SECONDS, startup / 3), _MOST_SECONDS)
    free = host.memory("MemAvailable")
    together = (
        settings.interleave
        and not any(job.workload.is_command or job.conditions.device != "cpu" for job in jobs)
        and (free is None or 2 * sum(record.memory for record in records) < free)
    )
    steps = max(1, round((min(seconds, _SECONDS_PER_TURN) if together else seconds) / step))
    turns = max(1, round(seconds / (steps * step))) if together else 1
    return Schedule(Orders(turns, steps), together)


def _take_turns(group: Sequence[ArmRuns], orders: Orders) -> Iterator[tuple[ArmRuns, Timing]]:
    runs: dict[ArmRuns, Run] = {}
    unfinished = list(group)
    with ExitStack() as stack:
        # The first pass takes each process through its set-up, and each other pass is a turn.
        while unfinished:
            for arm in random.sample(unfinished, len(unfinished)):
                with arm.or_drop():
                    run = runs[arm] = runs.get(arm) or arm.start(orders, stack)
                    if run.proceed():
                        run.freeze()
                        continue
                    yield arm, arm.add_sample(run.finish())
                unfinished.remove(arm)


def play(group: Sequence[ArmRuns], plan: Schedule) -> Iterator[tuple[ArmRuns, Timing]]:
    """Yield each sample as it comes. An arm that fails gives none, and keeps its error."""
    if plan.together:
        yield from _take_turns(group, plan.orders)
    else:
        for arm in random.sample(group, len(group)):
            yield from _take_turns([arm], plan.orders)
