"""Runs the stages for a set of variants. One variant's failure does not stop the others."""

from collections.abc import Sequence
from pathlib import Path

from simdwheel import store
from simdwheel.builders.plan import Job
from simdwheel.errors import BuildError, FlagsError, UnverifiableError
from simdwheel.matrix.model import Matrix
from simdwheel.pipeline.evidence.built import BuiltWheel, find_built
from simdwheel.pipeline.evidence.folder import mark_output
from simdwheel.pipeline.evidence.merge import EvidenceSet, collect
from simdwheel.pipeline.evidence.policy import policy_for
from simdwheel.pipeline.gate.checks import BENCH_CHECKS, CODE_CHECKS
from simdwheel.pipeline.gate.judge import judge
from simdwheel.pipeline.gate.results import GateReport
from simdwheel.pipeline.request import Request
from simdwheel.pipeline.stages.audit import audit_stage
from simdwheel.pipeline.stages.build import build_stage, record_failure
from simdwheel.pipeline.stages.compare import comparison_stage
from simdwheel.pipeline.stages.emulate import emulation_stage
from simdwheel.verify.bench.sides import Side, parse_side


def _build(request: Request, job: Job) -> BuiltWheel | None:
    folder, policy = request.folder(job), policy_for(request.matrix, job.name, job.project)
    guard = request.import_guard or request.matrix.policy.import_guard
    with store.locked(folder.path):
        try:
            built = build_stage(job, folder, policy, guard=guard, clean=request.clean)
        except (BuildError, FlagsError, UnverifiableError) as error:
            record_failure(job, folder, policy, error)
            return None
        audit_stage(built)
        if request.thorough:
            emulation_stage(built, job.project)
    return built


def _baseline(request: Request, built: dict[str, BuiltWheel | None]) -> Side | None:
    baseline = request.matrix.baseline_of(request.project)
    if baseline.variant is None:
        return parse_side(baseline.wheel or "")
    found = built[request.matrix.variant(baseline.variant)[0]]
    return found.side if found else None


def run(request: Request, variants: Sequence[str]) -> EvidenceSet:
    """Build, audit and compare, and return the evidence of the variants concerned."""
    jobs = request.jobs(variants)
    mark_output(request.out)
    built = {job.variant_name: _build(request, job) for job in jobs}
    for job in jobs:
        candidate = built[job.variant_name]
        if candidate and request.is_compared(job) and (base := _baseline(request, built)):
            minimum = candidate.manifest.terms.min_speedup
            with store.locked(candidate.folder.path):
                comparison_stage(base, candidate, job.project, minimum, profile=request.thorough)
    return collect([request.folder(job).path for job in jobs])


def verify(matrix: Matrix, project: str | None, variants: Sequence[str], out: Path) -> EvidenceSet:
    """Audit and emulate wheels that are already built."""
    found = [find_built(matrix, project, variant, out) for variant in variants]
    for built in found:
        with store.locked(built.folder.path):
            audit_stage(built)
            emulation_stage(built, matrix.projects.get(built.manifest.project))
    return collect([built.folder.path for built in found])


def build_and_judge(request: Request, variants: Sequence[str]) -> tuple[GateReport, EvidenceSet]:
    """The main job: the checks that need no emulator and no earlier release."""
    found = run(request, variants)
    checks = CODE_CHECKS + BENCH_CHECKS if request.bench else CODE_CHECKS
    return judge(found, checks=checks, complete=False), found
