"""Adds to a benchmark what only profiles can tell: why there is no gain, and what a gain hides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from simdwheel.errors import UnverifiableError
from simdwheel.matrix.bench import BenchSettings, WorkloadSpec
from simdwheel.verify.bench.design import Arm, Pairing
from simdwheel.verify.bench.results import BenchReport, Cause, Change, Comparison
from simdwheel.verify.profile.causes import BuildFacts, explain
from simdwheel.verify.profile.record import profile_arm
from simdwheel.verify.profile.regressions import LEAST_RATIO, regressions
from simdwheel.verify.profile.results import Profile


@dataclass
class Profiler:
    """Profiles each arm at most once."""

    workload: WorkloadSpec
    settings: BenchSettings
    folder: Path | None
    taken: dict[Arm, Profile] = field(default_factory=dict)

    def of(self, pairing: Pairing) -> tuple[Profile, Profile]:
        """The base's and the candidate's."""
        for arm in (pairing.base, pairing.candidate):
            if arm not in self.taken:
                self.taken[arm] = profile_arm(arm, self.workload, self.settings, folder=self.folder)
        return self.taken[pairing.base], self.taken[pairing.candidate]


def confirmed_regressions(old: Profile, new: Profile, speedup: float) -> tuple[Change, ...]:
    """The ops that are still slower once the profiles' totals are set to the measured speedup.

    Each profile is one run, and the machine's drift between the two scales all ops alike.
    """
    if not (old.ops_seconds and new.ops_seconds):
        return ()
    drift = speedup * new.ops_seconds / old.ops_seconds
    return tuple(each for each in regressions(old, new) if each.ratio / drift >= LEAST_RATIO)


def _diagnosed(
    comparison: Comparison, pairing: Pairing, profiler: Profiler, facts: BuildFacts | None
) -> Comparison:
    assert comparison.speedup
    lags = comparison.verdict != "faster"
    try:
        old, new = profiler.of(pairing)
    except UnverifiableError as error:
        text = "No profile could be taken: " + str(error).partition("\n")[0]
        if lags:
            return replace(comparison, causes=(Cause("unknown", text),))
        return replace(comparison, warnings=(*comparison.warnings, text))
    return replace(
        comparison,
        causes=explain(old, new, facts) if lags else (),
        regressions=confirmed_regressions(old, new, comparison.speedup),
    )


def diagnose(
    report: BenchReport,
    pairings: Sequence[Pairing],
    profiler: Profiler,
    facts: Mapping[str, BuildFacts],
) -> BenchReport:
    """Profile the comparisons that are not `faster`, and all those of a framework with ops.

    `pairings` are in the order of the comparisons. `facts` are by the wheel's hash.
    """
    has_ops = any(side.framework for side in report.sides)
    comparisons = (
        _diagnosed(each, pairing, profiler, facts.get(each.candidate_sha256 or ""))
        if each.speedup and (has_ops or each.verdict != "faster")
        else each
        for each, pairing in zip(report.comparisons, pairings, strict=True)
    )
    return replace(report, comparisons=tuple(comparisons))
