"""Applies the policy to gathered evidence. It needs no toolchain, and runs no wheel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from simdwheel import wheels
from simdwheel.errors import Exit, worst
from simdwheel.inputs.record import Inputs, Workspace
from simdwheel.levels import LEVELS
from simdwheel.matrix.model import Matrix, Project
from simdwheel.matrix.policy import FUSED, CheckName
from simdwheel.matrix.source import SourceSpec
from simdwheel.pipeline.evidence.folder import Manifest
from simdwheel.pipeline.evidence.merge import EvidenceSet, WheelEvidence
from simdwheel.pipeline.evidence.policy import ProjectPolicy, policy_for
from simdwheel.pipeline.gate import binding, gain, published
from simdwheel.pipeline.gate.checks import BENCH_CHECKS, CHECKS, JudgedWheel
from simdwheel.pipeline.gate.results import Check, CheckFinding, GateReport, Result, WheelVerdict
from simdwheel.pipeline.gate.run_checks import comparisons_of
from simdwheel.progress import say
from simdwheel.text import some
from simdwheel.verify.audit.results import verdict_of

_REMAKERS = {
    "emulation": (CheckName.EMULATION,),
    "bench": (*BENCH_CHECKS, CheckName.OPS),
    "tests": (CheckName.TESTS,),
}


@dataclass(frozen=True)
class _Case:
    """A wheel with its policy, and with only the evidence that still holds."""

    evidence: WheelEvidence
    policy: ProjectPolicy
    stale: dict[str, str]


def _policy(manifest: Manifest, matrix: Matrix | None) -> ProjectPolicy:
    """A matrix overrides the policy that was saved with the evidence."""
    name, saved = manifest.project, manifest.terms
    if matrix is None:
        return saved
    if name in matrix.projects:
        return policy_for(matrix, name, matrix.projects[name])
    given = policy_for(matrix, name, Project(source=SourceSpec(embedded=name)))
    minimum = max(given.min_speedup or 0, saved.min_speedup or 0) or None
    own = ("variants", "baseline", "has_workload", "pythons", "levels", "has_tests")
    return replace(given, min_speedup=minimum, **{key: getattr(saved, key) for key in own})


def _case(
    evidence: WheelEvidence,
    matrix: Matrix | None,
    workspace: Workspace | None,
    siblings: Sequence[Inputs],
    *,
    compares_files: bool,
) -> _Case:
    manifest, policy = evidence.manifest, _policy(evidence.manifest, matrix)
    is_listed = matrix and manifest.project in matrix.projects
    workspace = Workspace(matrix.path.parent) if matrix and is_listed else workspace
    workspace = (workspace or binding.home_of(evidence)) if compares_files else None
    pairs = matrix.projects[manifest.project].bench.pairs if matrix and is_listed else 0
    evidence, stale = binding.bound(evidence, policy, workspace, siblings, pairs)
    problems = list(evidence.problems)
    if matrix and manifest.terms.settings and not is_listed:
        problems.append(f"{matrix.path} has no project {manifest.project}.")
    if evidence.has_mixed_policies and not matrix:
        problems.append("Its folders were made under different policies. Name one with --matrix.")
    if not (problems or ((evidence.ledger or manifest.parts) and evidence.target)):
        problems.append(
            f"No {'audit' if evidence.ledger or manifest.parts else 'ledger'} was saved for it."
        )
    return _Case(replace(evidence, problems=tuple(problems)), policy, stale)


def _serves(evidence: WheelEvidence, python: str | None) -> bool:
    manifest = evidence.manifest
    suits = python and manifest.python and evidence.wheel and wheels.suits(evidence.wheel, python)
    return manifest.python == python or bool(suits)


def _left_out(
    family: Sequence[WheelEvidence], python: str | None, policy: ProjectPolicy
) -> dict[str, str]:
    """The variants for one Python that gain nothing, each with the lower one that is as fast."""
    sound = [each for each in family if not each.problems and _serves(each, python)]
    return gain.without_gain(sound, policy)


def _findings(
    case: _Case, family: Sequence[WheelEvidence], wanted: Sequence[CheckName]
) -> Iterator[tuple[CheckName, CheckFinding, Sequence[str]]]:
    """Each finding comes with the variants whose waivers cover it."""
    evidence, ledger, target = case.evidence, case.evidence.ledger, case.evidence.target
    siblings = [
        it for it in family if _serves(it, evidence.manifest.python) and not it.manifest.parts
    ]
    assert target
    if ledger:
        subject = JudgedWheel(evidence, ledger, target, case.policy, siblings)
        yield from ((name, CHECKS[name](subject), [evidence.manifest.variant]) for name in wanted)
    else:
        yield from published.published_checks(evidence, target, case.policy, siblings)
        if CheckName.INPUTS in wanted:
            yield CheckName.INPUTS, binding.inputs_check(evidence), list(evidence.manifest.parts)


def _departures(manifest: Manifest, policy: ProjectPolicy) -> Iterator[Check]:
    """What a command's options put in place of the matrix's settings."""
    departures = {
        "source": manifest.other_source
        and f"It was built from {manifest.other_source}, in place of the matrix's source.",
        "options": manifest.other_options
        and f"It was built with --option {some(manifest.other_options)}, unlike the matrix.",
        "settings": manifest.other_settings
        and f"It was built with {some(manifest.other_settings)}, unlike the matrix.",
        "workload": policy.other_workload and "It ran another workload in place of the matrix's.",
        "minimum": policy.lower_minimum and "It was held to a lower speedup than the matrix asks.",
    }
    advice = "Before you publish, run `simdwheel release` without that option."
    yield from (Check(name, "skipped", it, advice) for name, it in departures.items() if it)


def _checks(
    case: _Case,
    family: Sequence[WheelEvidence],
    passed: Sequence[WheelEvidence],
    wanted: Sequence[CheckName],
) -> Iterator[Check]:
    evidence, manifest = case.evidence, case.evidence.manifest
    if manifest.error:
        result: Result = "unverified" if manifest.lacks_tools else "failed"
        title = "fuse" if manifest.variant == FUSED and manifest.parts else "build"
        title = CheckName.FLAGS.value if manifest.would_miss else title
        yield Check(title, result, manifest.error, "Put that right, and build again.")
        return
    if manifest.parts:
        left_out = _left_out(family, manifest.python, case.policy)
        command, problem = (
            "release",
            published.why_unfounded(evidence, case.policy, passed, left_out),
        )
    else:
        command = f"build {manifest.variant}"
        problem = binding.other_origin(
            evidence, [it for it in family if not it.problems], case.policy
        )
    if problem := " ".join(evidence.problems) or problem:
        advice = f"Run `simdwheel {command}` again, or delete its folder if it is left over."
        if case.stale.get("ledger", "").endswith(" changed"):
            advice += " List a file that is no part of the source under `exclude`."
        yield Check("evidence", "unverified", problem, advice)
        return
    yield from _departures(manifest, case.policy)
    own = {it.manifest.python for it in family if it.manifest.variant == manifest.variant}
    if others := [it for it in case.policy.pythons if it not in own and _serves(evidence, it)]:
        message = f"It serves Python {some(others)} too, and was run only on {manifest.python}."
        yield Check("pythons", "skipped", message)
    stale = {
        name: reason
        for kind, reason in case.stale.items()
        for name in _REMAKERS.get(kind.partition("-")[0], ())
    }
    for name, found, variants in _findings(case, family, wanted):
        # A check that would not apply anyway has no advice.
        applies = found.advice or name == CheckName.RESULTS
        if name in stale and applies and found.result in ("skipped", "unverified"):
            found = CheckFinding(
                "unverified", f"Since it was run, {stale[name]}.", "Run `simdwheel release` again."
            )
        yield _settled(name, found, case.policy, variants)


def _settled(
    name: CheckName, found: CheckFinding, policy: ProjectPolicy, variants: Sequence[str]
) -> Check:
    if found.result == "passed":
        advice = found.advice if found.is_notable or name == CheckName.LIBRARIES else ""
        return Check(name.value, "passed", found.message, advice, found.is_notable)
    waiver = next(filter(None, (policy.waiver(name, it) for it in variants)), None)
    if waiver and found.result != "skipped":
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
        python=manifest.python,
        parts=tuple(manifest.parts),
    )


def _without_evidence(
    project: str, variant: str, problem: str, python: str | None = None
) -> WheelVerdict:
    advice = "Run `simdwheel release`, and keep the JSON files beside each wheel."
    check = Check("evidence", "unverified", problem, advice)
    return WheelVerdict(project, variant, "unverified", (check,), python=python)


def _missing(cases: Sequence[_Case], *, publishes: bool) -> Iterator[WheelVerdict]:
    """What one project's policies call for, and no folder holds."""
    family, owed = [case.evidence for case in cases], dict[tuple[str, str | None], None]()
    for policy in (case.policy for case in cases):
        for python in policy.pythons or (None,):
            forms = published.forms(policy, _left_out(family, python, policy)) if publishes else {}
            owed |= {(name, python): None for name in (*policy.variants, *forms)}
    for name, python in owed:
        present = (it.evidence for it in cases if it.evidence.manifest.variant == name)
        if not any(_serves(it, python) for it in present):
            problem = "It is part of the release, and no evidence of it was found."
            yield _without_evidence(cases[0].evidence.manifest.project, name, problem, python)


def _beside(own: WheelVerdict, others: Sequence[WheelVerdict]) -> WheelVerdict:
    """Two jobs seldom build the same bytes, and one may have skipped what the other failed."""
    for other in others if own.wheel and own.exit_code == Exit.PASSED else ():
        is_twin = Path(other.wheel or "").name == Path(own.wheel or "").name
        if is_twin and other.exit_code == Exit.FAILED:
            advice = "Put that right, or delete its folder if it is left over."
            check = Check("evidence", "unverified", f"Another build failed: {other.wheel}", advice)
            return replace(own, verdict="unverified", checks=(*own.checks, check))
    return own


def _without_leftovers(cases: list[_Case]) -> list[_Case]:
    """Drop the stale wheels of variants outside the release, which `release` never makes again."""
    kept, leftovers = [], []
    for case in cases:
        manifest = case.evidence.manifest
        is_released = manifest.parts or manifest.variant in case.policy.variants
        if case.evidence.problems and case.policy.variants and not is_released:
            leftovers.append(manifest.variant)
        else:
            kept.append(case)
    if not (kept and leftovers):
        return cases
    say(f"Not judged, as left over and no part of the release: {some(leftovers)}.")
    return kept


def _judge_project(cases: Sequence[_Case], checks: Sequence[CheckName]) -> list[WheelVerdict]:
    family, passed, verdicts = [it.evidence for it in cases], list[WheelEvidence](), []
    for case in cases:
        verdict = _verdict(case.evidence, tuple(_checks(case, family, passed, checks)))
        left_out = _left_out(family, verdict.python, case.policy)
        verdicts.append(replace(verdict, no_gain_over=left_out.get(verdict.variant)))
        passed += [case.evidence] * (verdicts[-1].exit_code == Exit.PASSED)
    return [_beside(it, verdicts) for it in verdicts]


def judge(
    found: EvidenceSet,
    matrix: Matrix | None = None,
    *,
    checks: Sequence[CheckName] = tuple(CHECKS),
    complete: bool = True,
    projects: Sequence[str] = (),
    workspace: Workspace | None = None,
    compares_files: bool = True,
) -> GateReport:
    """Judge each wheel. With `complete`, every wheel of the policy and of `projects` is owed.

    The evidence must still hold for the files beside the matrix, or else for those of `workspace`.
    Only a caller that has just made all of it may turn that off, with `compares_files`.
    """
    verdicts: list[WheelVerdict] = []
    unreadable = [(it.folder.absolute().parent.name, it.folder.name) for it in found.orphans]
    for _, group in groupby(sorted(found.wheels, key=_order), lambda it: it.manifest.project):
        family = list(group)
        siblings = binding.inputs_of(family)
        cases = [
            _case(evidence, matrix, workspace, siblings, compares_files=compares_files)
            for evidence in family
        ]
        if matrix and complete:
            cases = _without_leftovers(cases)
        own = _judge_project(cases, checks)
        # Nothing is made for publishing until every variant has passed.
        is_sound = all(it.exit_code == Exit.PASSED for it in own) and not any(
            _missing(cases, publishes=False)
        )
        missing = _missing(cases, publishes=is_sound) if complete else ()
        verdicts += [*own, *(it for it in missing if (it.project, it.variant) not in unreadable)]
    verdicts += [
        _without_evidence(*names, each.problem)
        for names, each in zip(unreadable, found.orphans, strict=True)
    ]
    verdicts += [
        _without_evidence(name, "-", "It is part of the release, and no evidence of it was found.")
        for name in projects
        if all(it.project != name for it in verdicts)
    ]
    if not verdicts:
        verdicts.append(_without_evidence("-", "-", "No wheel or evidence was found."))
    return GateReport(verdict_of(worst(v.exit_code for v in verdicts)), tuple(verdicts))


def _order(evidence: WheelEvidence) -> tuple[str, bool, int, int, str, str]:
    """A wheel to publish comes after those that it stands on."""
    it = evidence.manifest
    minor = int(digits) if (digits := (it.python or "")[2:].rstrip("t")).isdecimal() else 0
    return it.project, bool(it.parts), minor, LEVELS[it.level].rank, it.variant, it.sha256
