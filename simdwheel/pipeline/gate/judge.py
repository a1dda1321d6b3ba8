"""Applies the policy to gathered evidence. It needs no toolchain, and runs no wheel."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from simdwheel.errors import worst
from simdwheel.levels import LEVELS
from simdwheel.matrix.model import Matrix, Project
from simdwheel.matrix.policy import CheckName
from simdwheel.matrix.source import SourceSpec
from simdwheel.pipeline.evidence.merge import EvidenceSet, WheelEvidence
from simdwheel.pipeline.evidence.policy import ProjectPolicy, policy_for
from simdwheel.pipeline.gate.checks import CHECKS, Subject
from simdwheel.pipeline.gate.results import Check, Finding, GateReport, Result, WheelVerdict
from simdwheel.pipeline.gate.run_checks import (
    comparisons_of,
)
from simdwheel.verify.audit.results import verdict_of


def _policy(evidence: WheelEvidence, matrix: Matrix | None) -> ProjectPolicy:
    """A matrix overrides the policy that was saved with the evidence."""
    name, saved = evidence.manifest.project, evidence.manifest.terms
    if matrix is None:
        return saved
    if name in matrix.projects:
        return policy_for(matrix, name, matrix.projects[name])
    given = policy_for(matrix, name, Project(source=SourceSpec(embedded=name)))
    minimum = max(given.min_speedup or 0, saved.min_speedup or 0) or None
    return replace(
        given, baseline=saved.baseline, has_workload=saved.has_workload, min_speedup=minimum
    )


def _checks(
    evidence: WheelEvidence,
    policy: ProjectPolicy,
    siblings: Sequence[WheelEvidence],
    wanted: Sequence[CheckName],
) -> Iterator[Check]:
    manifest, ledger, target = evidence.manifest, evidence.ledger, evidence.target
    rebuild = f"Run `simdwheel build {manifest.variant}` again."
    if manifest.error:
        result: Result = "unverified" if manifest.lacks_tools else "failed"
        name = CheckName.FLAGS.value if manifest.would_miss else "build"
        yield Check(name, result, manifest.error, "Put that right, and build again.")
        return
    problems = list(evidence.problems)
    if not problems and not (ledger and target):
        problems.append(f"No {'audit' if ledger else 'ledger'} was saved for it.")
    if problems or not (ledger and target):
        yield Check("evidence", "unverified", " ".join(problems), rebuild)
        return

    subject = Subject(evidence, ledger, target, policy, siblings)
    yield from (_settled(name, CHECKS[name](subject), policy, manifest.variant) for name in wanted)


def _settled(name: CheckName, found: Finding, policy: ProjectPolicy, variant: str) -> Check:
    if found.result in ("passed", "skipped"):
        return Check(name.value, found.result, found.message)
    if waiver := policy.waiver(name, variant):
        return Check(name.value, "waived", f"{found.message} Waived: {waiver.reason}")
    return Check(name.value, found.result, found.message, found.advice)


def _verdict(evidence: WheelEvidence, checks: tuple[Check, ...]) -> WheelVerdict:
    manifest = evidence.manifest
    # Figures from evidence in doubt must not stand beside this wheel's name.
    sound = evidence if not evidence.problems else WheelEvidence(manifest, evidence.wheel)
    groups = sound.ledger.subprojects() if sound.ledger else None
    strays = len(sound.ledger.strays) if sound.ledger else 0
    timed = [each for each in comparisons_of(sound) if each.speedup]
    slowest = min(timed, key=lambda each: each.speedup or 0, default=None)
    return WheelVerdict(
        project=manifest.project,
        variant=manifest.variant,
        verdict=verdict_of(worst(check.exit_code for check in checks)),
        checks=checks,
        level=manifest.level,
        wheel=str(evidence.wheel) if evidence.wheel else None,
        sha256=manifest.sha256 or None,
        units=None if groups is None else sum(group.units for group in groups) + strays,
        units_reached=None if groups is None else sum(group.reached for group in groups),
        requires=sound.target.requires.level if sound.target else None,
        speedup=slowest.speedup if slowest else None,
        interval=slowest.interval if slowest else None,
    )


def _without_evidence(project: str, variant: str, problem: str) -> WheelVerdict:
    advice = "Build it with simdwheel, and keep the JSON files beside the wheel."
    check = Check("evidence", "unverified", problem, advice)
    return WheelVerdict(project, variant, "unverified", (check,))


def judge(
    found: EvidenceSet,
    matrix: Matrix | None = None,
    *,
    checks: Sequence[CheckName] = tuple(CHECKS),
    complete: bool = True,
    projects: Sequence[str] = (),
) -> GateReport:
    """Judge each wheel. With `complete`, every variant of the policy and of `projects` is owed."""
    verdicts: list[WheelVerdict] = []
    owed: dict[tuple[str, str], None] = {}
    for evidence in sorted(found.wheels, key=_order):
        project, policy = evidence.manifest.project, _policy(evidence, matrix)
        siblings = [each for each in found.wheels if each.manifest.project == project]
        verdicts.append(_verdict(evidence, tuple(_checks(evidence, policy, siblings, checks))))
        owed |= {(project, variant): None for variant in policy.variants if complete}
    verdicts += [
        _without_evidence(each.folder.absolute().parent.name, each.folder.name, each.problem)
        for each in found.orphans
    ]
    owed |= {(name, "-"): None for name in projects if all(v.project != name for v in verdicts)}
    present = {(verdict.project, verdict.variant) for verdict in verdicts}
    verdicts += [
        _without_evidence(*pair, "It is part of the release, and no evidence of it was found.")
        for pair in owed
        if pair not in present
    ]
    if not verdicts:
        verdicts.append(_without_evidence("-", "-", "No wheel or evidence was found."))
    return GateReport(verdict_of(worst(v.exit_code for v in verdicts)), tuple(verdicts))


def _order(evidence: WheelEvidence) -> tuple[str, int, str]:
    manifest = evidence.manifest
    return manifest.project, LEVELS[manifest.level].rank, manifest.variant
