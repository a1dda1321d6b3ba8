"""Compares a built wheel with its baseline, explains a missing speedup, and saves it all."""

from dataclasses import replace
from pathlib import Path

from simdwheel import __version__, store
from simdwheel.cpus import host_cpu
from simdwheel.errors import Exit, UnverifiableError
from simdwheel.matrix.model import Project
from simdwheel.pipeline import evidence
from simdwheel.pipeline.built import Built
from simdwheel.progress import say
from simdwheel.verify.bench.compare import compare
from simdwheel.verify.bench.results import BenchReport, judge
from simdwheel.verify.bench.sides import Side
from simdwheel.verify.profile.causes import explain
from simdwheel.verify.profile.record import profile_side
from simdwheel.verify.profile.results import Profile


def _inputs(base: Side, project: Project) -> str:
    assert project.workload is not None
    file = Path(project.workload.name)
    return store.fingerprint(
        store.sha256(base.wheel) if base.wheel else base.requirement,
        project.workload.model_dump(),
        store.sha256(file) if file.is_file() else None,
        project.bench.model_dump(exclude={"min_speedup"}),
        host_cpu().name,
        __version__,
    )


def _is_settled(report: BenchReport, minimum: float | None) -> bool:
    """A definite answer is kept, so that running again cannot fish for a better one."""
    return all(judge(each, minimum) != Exit.UNVERIFIED for each in report.comparisons)


def _profiles(base: Side, built: Built, project: Project, inputs: str) -> list[Profile]:
    """The baseline's and the wheel's, or none where this machine cannot sample."""
    assert project.workload is not None
    folder, profiles = built.folder, []
    for kind, side in ((evidence.BASE_PROFILE, base), (evidence.PROFILE, built.side)):
        if not (profile := folder.current(kind, inputs)):
            try:
                profile = profile_side(side, project.workload, project.bench, folder=folder.samples)
            except UnverifiableError as error:
                say(f"No profile was taken: {error}")
                return []
            folder.save(kind, profile, inputs)
        profiles.append(profile)
    return profiles


def comparison_stage(
    base: Side, built: Built, project: Project, minimum: float | None, *, profile: bool
) -> None:
    """Measure, unless a saved answer still holds. `profile` samples even after a speedup."""
    assert project.workload is not None
    folder, inputs = built.folder, _inputs(base, project)
    report = folder.current(evidence.BENCH, inputs)
    if report and _is_settled(report, minimum):
        say(f"The comparison of {built.manifest.variant} with {base.label} is up to date")
    else:
        folder.drop(evidence.BENCH)
        report = compare(base, [built.side], project.workload, project.bench, folder=folder.samples)
    report = replace(report, min_speedup=minimum)
    folder.save(evidence.BENCH, report, inputs)

    timed = [each for each in report.comparisons if each.speedup]
    lagging = [each for each in timed if each.verdict != "faster"]
    if (lagging or (timed and profile)) and (pair := _profiles(base, built, project, inputs)):
        causes = explain(pair[0], pair[1], built.facts)
        comparisons = [replace(c, causes=causes) if c in lagging else c for c in report.comparisons]
        folder.save(evidence.BENCH, replace(report, comparisons=tuple(comparisons)), inputs)
