"""Applies the policy to gathered evidence. It needs no toolchain, and runs no wheel."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from simdwheel.errors import worst
from simdwheel.levels import LEVELS
from simdwheel.matrix.model import Matrix, Project
from simdwheel.matrix.source import SourceSpec
from simdwheel.pipeline.build_checks import flags_check, level_check, unresolved_check
from simdwheel.pipeline.dossier import Collection, Dossier
from simdwheel.pipeline.history import history_check
from simdwheel.pipeline.run_checks import (
    comparisons_of,
    emulation_check,
    ops_check,
    results_check,
    speedup_check,
)
from simdwheel.pipeline.terms import Terms, terms_for
from simdwheel.pipeline.verdict import Check, GateReport, Result, WheelVerdict
from simdwheel.verify.findings import verdict_of

CODE_CHECKS = ("flags", "level", "unresolved")
BENCH_CHECKS = ("results", "speedup")
ALL_CHECKS = (*CODE_CHECKS, "emulation", *BENCH_CHECKS, "ops", "history")


def _terms(dossier: Dossier, matrix: Matrix | None) -> Terms:
    """A matrix overrides the terms that were saved with the evidence."""
    name, saved = dossier.manifest.project, dossier.manifest.terms
    if matrix is None:
        return saved
    if name in matrix.projects:
        return terms_for(matrix, name, matrix.projects[name])
    given = terms_for(matrix, name, Project(source=SourceSpec(embedded=name)))
    minimum = max(given.min_speedup or 0, saved.min_speedup or 0) or None
    return replace(
        given, baseline=saved.baseline, has_workload=saved.has_workload, min_speedup=minimum
    )


def _checks(
    dossier: Dossier, terms: Terms, siblings: Sequence[Dossier], wanted: Sequence[str]
) -> Iterator[Check]:
    manifest, ledger, target = dossier.manifest, dossier.ledger, dossier.target
    rebuild = f"Run `simdwheel build {manifest.variant}` again."
    if manifest.error:
        result: Result = "unverified" if manifest.lacks_tools else "failed"
        yield Check("build", result, manifest.error, "Put that right, and build again.")
        return
    problems = list(dossier.problems)
    if not problems and not (ledger and target):
        problems.append(f"No {'audit' if ledger else 'ledger'} was saved for it.")
    if problems or not (ledger and target):
        yield Check("evidence", "unverified", " ".join(problems), rebuild)
        return

    baselines = {d.manifest.sha256 for d in siblings if d.manifest.variant == terms.baseline}
    is_lowest = LEVELS[manifest.level].rank == min(LEVELS[d.manifest.level].rank for d in siblings)
    checks = {
        "flags": lambda: flags_check(ledger),
        "level": lambda: level_check(ledger, target),
        "unresolved": lambda: unresolved_check(ledger, target),
        "emulation": lambda: emulation_check(dossier, terms),
        "results": lambda: results_check(dossier),
        "speedup": lambda: speedup_check(dossier, terms, baselines),
        "ops": lambda: ops_check(dossier, terms),
        "history": lambda: history_check(dossier, terms.previous, is_lowest=is_lowest),
    }
    yield from (_settled(checks[name](), terms, manifest.variant) for name in wanted)


def _settled(check: Check, terms: Terms, variant: str) -> Check:
    if check.result in ("passed", "skipped"):
        return replace(check, advice="")
    for waiver in terms.waivers:
        if waiver.check == check.name and waiver.variant in (None, variant):
            return Check(check.name, "waived", f"{check.message} Waived: {waiver.reason}")
    return check


def _verdict(dossier: Dossier, checks: tuple[Check, ...]) -> WheelVerdict:
    manifest = dossier.manifest
    # Figures from evidence in doubt must not stand beside this wheel's name.
    sound = dossier if not dossier.problems else Dossier(manifest, dossier.wheel)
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
        wheel=str(dossier.wheel) if dossier.wheel else None,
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
    found: Collection,
    matrix: Matrix | None = None,
    *,
    checks: Sequence[str] = ALL_CHECKS,
    complete: bool = True,
    projects: Sequence[str] = (),
) -> GateReport:
    """Judge each wheel. With `complete`, every variant of the policy and of `projects` is owed."""
    verdicts: list[WheelVerdict] = []
    owed: dict[tuple[str, str], None] = {}
    for dossier in sorted(found.dossiers, key=_order):
        project, terms = dossier.manifest.project, _terms(dossier, matrix)
        siblings = [each for each in found.dossiers if each.manifest.project == project]
        verdicts.append(_verdict(dossier, tuple(_checks(dossier, terms, siblings, checks))))
        owed |= {(project, variant): None for variant in terms.variants if complete}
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


def _order(dossier: Dossier) -> tuple[str, int, str]:
    manifest = dossier.manifest
    return manifest.project, LEVELS[manifest.level].rank, manifest.variant
