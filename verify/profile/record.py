"""Profiles one side."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TypeVar

from simdwheel import host
from simdwheel.cpus import host_cpu
from simdwheel.errors import UnverifiableError
from simdwheel.matrix.bench import BenchSettings, WorkloadSpec
from simdwheel.progress import say
from simdwheel.verify.bench import caps, machine_state, runner, trial, workloads
from simdwheel.verify.bench import design as plan
from simdwheel.verify.bench.runner import RunError, Trace
from simdwheel.verify.profile.headroom import headroom
from simdwheel.verify.profile.results import Function, Library, Op, Profile
from simdwheel.verify.sampling.mix import Spot, level_run, shares
from simdwheel.verify.sampling.samplers import SamplerName

K = TypeVar("K")

_FEWEST_SAMPLES_FOR_A_KERNEL = 3


def _grouped(spots: Sequence[Spot], key: Callable[[Spot], K]) -> list[tuple[K, list[Spot]]]:
    groups: dict[K, list[Spot]] = defaultdict(list)
    for spot in spots:
        groups[key(spot)].append(spot)
    return sorted(groups.items(), key=lambda item: -len(item[1]))


def _sets(group: Sequence[Spot], total: int) -> dict[str, float]:
    counts = Counter(spot.instruction_set for spot in group)
    return {name: count / total for name, count in counts.most_common()}


def _libraries(spots: Sequence[Spot], members: Collection[str]) -> tuple[Library, ...]:
    return tuple(
        Library(name, len(group) / len(spots), name in members, _sets(group, len(spots)))
        for name, group in _grouped(spots, lambda spot: spot.library)
    )


def _functions(spots: Sequence[Spot]) -> tuple[Function, ...]:
    return tuple(
        Function(
            name=name,
            library=library,
            owner=group[0].owner,
            share=len(group) / len(spots),
            packed=sum(spot.packed for spot in group) / len(spots),
            on_stack=sum(spot.on_stack for spot in group) / len(spots),
            instruction_sets=_sets(group, len(spots)),
        )
        for (library, name), group in _grouped(spots, lambda spot: (spot.library, spot.function))
    )


def kernels(trace: Trace, timed_spots: Sequence[tuple[float, Spot]]) -> dict[str, str]:
    """For each op, the function that ran most while it was the innermost op."""
    ordered = sorted(timed_spots, key=lambda item: item[0])
    times = [time for time, _ in ordered]
    innermost: dict[int, str] = {}
    for start, end, name in sorted(trace.spans, key=lambda span: span[0] - span[1]):
        innermost |= dict.fromkeys(range(bisect_left(times, start), bisect_right(times, end)), name)
    by_op: dict[str, list[Spot]] = defaultdict(list)
    for index, name in innermost.items():
        by_op[name].append(ordered[index][1])
    found = {}
    for name, spots in by_op.items():
        (library, function), hits = _grouped(spots, lambda spot: (spot.library, spot.function))[0]
        if len(hits) >= _FEWEST_SAMPLES_FOR_A_KERNEL:
            found[name] = f"{level_run(_sets(hits, len(hits)))}: {function or library}"
    return found


def _ops(seen: trial.Observation) -> tuple[Op, ...]:
    if not (trace := seen.record.trace):
        return ()
    # While an accelerator works, the CPU's samples show only who queued the work.
    known = kernels(trace, seen.timed_spots) if trace.device == "cpu" else {}
    ops = (Op(op.name, op.seconds, op.calls, op.flops, known.get(op.name)) for op in trace.ops)
    return tuple(sorted(ops, key=lambda op: -op.seconds))


def profile_arm(
    arm: plan.Arm,
    workload: WorkloadSpec,
    settings: BenchSettings,
    *,
    sampler: SamplerName = "auto",
    folder: Path | None = None,
) -> Profile:
    """Sample the workload's steady loop, and then time its ops.

    The log goes to `folder`. A run that fails, or a machine on which nothing can sample, raises
    `UnverifiableError`.
    """
    cap, cpus = arm.conditions.cap, machine_state.cpus_by_preference()
    trial.check_possible(arm, workload, cpus)
    log = runner.log_path(folder or runner.new_folder(), f"profile-{arm.label}")
    try:
        trial.check_runnable(arm)
        ready = trial.get_ready(arm, workload, cpus)
        say(f"Profiling {arm.label}")
        seen = trial.observe(ready.job, settings, log, sampler, ops=True)
    except RunError as error:
        raise UnverifiableError(f"{arm.label} {error}") from error
    spots, ops, trace = seen.spots, _ops(seen), seen.record.trace
    if not spots:
        raise UnverifiableError(f"{arm.label} gave no sample: it was too short, or only waited.")
    environ = runner.environ(arm.conditions)
    warnings = caps.remarks(cap, environ, best := host_cpu().level, spots, seen.dispatch)
    if len(spots) < caps.FEWEST_SAMPLES:
        warnings.append(f"There are only {len(spots)} samples, so the shares are rough.")
    breach = caps.breach(cap, spots, seen.dispatch) if cap else None
    return Profile(
        label=arm.label,
        sha256=ready.installed.sha256,
        workload=workloads.title(workload),
        conditions=arm.conditions.described(),
        sampler=seen.sampler,
        samples=len(spots),
        instruction_sets=shares(spots, lambda spot: spot.instruction_set),
        libraries=_libraries(spots, ready.installed.members),
        functions=_functions(spots),
        dispatch=seen.dispatch,
        ops=ops,
        ops_seconds=sum(op.seconds for op in ops),
        ops_device=trace.device if trace else "cpu",
        cap_breach=breach and f"{arm.label} {breach}",
        warnings=tuple(warnings),
        machine=host.machine(),
        headroom=headroom(spots, ready.installed.members, best) if best and not cap else (),
    )
