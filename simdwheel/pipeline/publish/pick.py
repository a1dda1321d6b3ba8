"""Chooses the best built wheel for a CPU."""

from collections.abc import Sequence
from dataclasses import dataclass

from simdwheel.cpus import Cpu
from simdwheel.errors import Exit
from simdwheel.levels import LEVELS
from simdwheel.pipeline.evidence.merge import EvidenceSet, WheelEvidence
from simdwheel.pipeline.gate.checks import CODE_CHECKS
from simdwheel.pipeline.gate.judge import judge
from simdwheel.pipeline.gate.run_checks import comparisons_of
from simdwheel.verify.audit.queries import runs_on


@dataclass(frozen=True)
class Pick:
    """The choice for one project. `wheel` is None if no wheel will do."""

    project: str
    variant: str | None
    wheel: str | None


def _will_do(evidence: WheelEvidence, cpu: Cpu) -> bool:
    if not (evidence.target and cpu.runs(LEVELS[evidence.manifest.level])):
        return False
    failed_to_run = any(run.outcome == "crashed" for run in evidence.emulations)
    is_worse = any(c.verdict == "slower" or c.results_differ for c in comparisons_of(evidence))
    return runs_on(evidence.target, cpu).exit_code != Exit.FAILED and not (
        failed_to_run or is_worse
    )


def pick(found: EvidenceSet, cpu: Cpu, projects: Sequence[str] = ()) -> list[Pick]:
    """For each project, the highest variant that the CPU runs, of those whose code passed."""
    verdicts = judge(found, checks=CODE_CHECKS, complete=False).wheels
    sound = {(v.variant, v.sha256) for v in verdicts if v.exit_code == Exit.PASSED}
    picks = []
    for project in projects or sorted({each.manifest.project for each in found.wheels}):
        fitting = [
            each
            for each in found.wheels
            if each.manifest.project == project
            and (each.manifest.variant, each.manifest.sha256) in sound
            and _will_do(each, cpu)
        ]
        best = max(fitting, key=lambda each: LEVELS[each.manifest.level].rank, default=None)
        variant, wheel = (best.manifest.variant, str(best.wheel)) if best else (None, None)
        picks.append(Pick(project, variant, wheel))
    return picks
