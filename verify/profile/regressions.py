"""The ops that got slower between two profiles, which a faster total can hide."""

import re
from collections import defaultdict
from dataclasses import dataclass
from statistics import median

from simdwheel.errors import UnverifiableError, UsageError
from simdwheel.verify.bench.results import Change
from simdwheel.verify.profile.results import Op, Profile

# Two profiles are single runs, so a smaller ratio may be only the machine's drift.
LEAST_RATIO = 1.25
LEAST_SHARE = 0.01
_WHOLE = 1 - LEAST_SHARE
# Builds give one op other names: `_MklNativeFusedConv2D` and `_ITEXFusedConv2D` are `Conv2D`.
_BUILD_PREFIX = re.compile(r"^_(Mkl(Native)?|ITEX|OneDnn)?(Fused(?=Conv|MatMul|Depthwise))?")
_CONVOLUTION = re.compile(
    r"aten::(mkldnn_convolution|_slow_conv2d_forward|thnn_conv2d_forward|cudnn_convolution)"
    r"|ipex_prepack::convolution_\w+|torch_ipex::convolution_forward\w*"
)


@dataclass(frozen=True)
class ProfileComparison:
    """All that `profile --compare` prints."""

    old: str
    new: str
    old_seconds: float
    new_seconds: float
    device: str
    """Whose time that is: the accelerator's, where the new profile has any."""
    regressions: tuple[Change, ...]
    improvements: tuple[Change, ...]
    new_ops: tuple[Op, ...]
    """Ops that take time in the new profile, and are not in the old one."""
    warnings: tuple[str, ...]
    schema: int = 1


def _plain_name(name: str) -> str:
    return "aten::convolution" if _CONVOLUTION.fullmatch(name) else _BUILD_PREFIX.sub("", name)


def _by_plain_name(profile: Profile) -> dict[str, Op]:
    groups: dict[str, list[Op]] = defaultdict(list)
    for op in profile.ops:
        groups[_plain_name(op.name)].append(op)
    main = {name: max(ops, key=lambda op: op.seconds) for name, ops in groups.items()}
    return {
        name: Op(main[name].name, sum(op.seconds for op in ops), main[name].calls)
        for name, ops in groups.items()
    }


def _changes(old: Profile, new: Profile) -> list[Change]:
    before, after = _by_plain_name(old), _by_plain_name(new)
    # Profilers round to a nanosecond, so this stands in for a time of zero.
    return [
        Change(
            op.name,
            was.seconds,
            op.seconds,
            op.seconds / max(was.seconds, 1e-9),
            was.calls,
            op.calls,
        )
        for name, op in after.items()
        if (was := before.get(name))
    ]


def _least_seconds(old: Profile, new: Profile) -> float:
    return LEAST_SHARE * min(old.ops_seconds, new.ops_seconds)


def regressions(old: Profile, new: Profile) -> tuple[Change, ...]:
    """The ops that are clearly slower and cost enough to matter, the costliest first."""
    least = _least_seconds(old, new)
    found = [c for c in _changes(old, new) if c.ratio >= LEAST_RATIO and c.new - c.old >= least]
    return tuple(sorted(found, key=lambda change: change.old - change.new))


def _warnings(old: Profile, new: Profile, changes: list[Change]) -> list[str]:
    found = []
    if old.ops_device != new.ops_device:
        found.append(
            f"The times are {old.ops_device} time before, and {new.ops_device} time after."
        )
    if old.workload != new.workload:
        found.append(f"The workloads differ: {old.workload} and {new.workload}.")
    if old.machine and new.machine and old.machine.cpu != new.machine.cpu:
        found.append(f"The CPUs differ: {old.machine.cpu} and {new.machine.cpu}.")
    for profile in (old, new):
        if (listed := sum(op.seconds for op in profile.ops) / profile.ops_seconds) < _WHOLE:
            found.append(
                f"The rows of {profile.label} hold only {listed:.0%} of its total. "
                "An op that it leaves out cannot be compared."
            )
    calls = median([each.new_calls / each.old_calls for each in changes if each.old_calls] or [1])
    if not 1 / LEAST_RATIO < calls < LEAST_RATIO:
        found.append(
            f"Most ops are called {calls:.2g} times as often, so the runs differ in length."
        )
    return found


def compare_profiles(old: Profile, new: Profile) -> ProfileComparison:
    """Regressions, improvements and new ops."""
    for profile in (old, new):
        if not (profile.ops and profile.ops_seconds):
            raise UnverifiableError(
                f"{profile.label} has no times per op. They need a torch or TensorFlow workload."
            )
    if old.per_step != new.per_step:
        raise UsageError(
            "A saved profile is for one step, and a profiler's table for a whole run. "
            "Compare two of one kind."
        )
    if not (changes := _changes(old, new)):
        raise UnverifiableError(f"{old.label} and {new.label} have no op in common.")
    least, before = _least_seconds(old, new), _by_plain_name(old)
    better = [c for c in changes if c.ratio <= 1 / LEAST_RATIO and c.old - c.new >= least]
    added = [op for op in new.ops if _plain_name(op.name) not in before and op.seconds >= least]
    return ProfileComparison(
        old=old.label,
        new=new.label,
        old_seconds=old.ops_seconds,
        new_seconds=new.ops_seconds,
        device=new.ops_device,
        regressions=regressions(old, new),
        improvements=tuple(sorted(better, key=lambda change: change.new - change.old)),
        new_ops=tuple(added),
        warnings=tuple(_warnings(old, new, changes)),
    )
