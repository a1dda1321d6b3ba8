"""Compares a built wheel with its baseline, explains a missing speedup, and saves it all."""

import os
from dataclasses import replace
from pathlib import Path

from simdwheel import __version__, host, store
from simdwheel.cpus import host_cpu
from simdwheel.errors import Exit, UnverifiableError
from simdwheel.matrix.model import Project
from simdwheel.pipeline.evidence.built import BuiltWheel
from simdwheel.pipeline.evidence.folder import BASE_PROFILE, BENCH, PROFILE
from simdwheel.progress import say
from simdwheel.verify.bench.compare import compare
from simdwheel.verify.bench.design import Pairing, pairings
from simdwheel.verify.bench.results import BenchReport, judge
from simdwheel.verify.bench.sides import Side
from simdwheel.verify.profile.diagnosis import Profiler, diagnose


def _inputs(base: Side, project: Project) -> str:
    assert project.workload is not None
    extensions = [each.name for each in project.bench.axes.extension if each]
    files = map(Path, [project.workload.name, *project.workload.command, *extensions])
    return store.fingerprint(
        store.sha256(base.wheel) if base.wheel else base.requirement,
        project.workload.model_dump(),
        # os.path takes a word that is too long for a file's name.
        [store.sha256(file) for file in files if os.path.isfile(file)],  # noqa: PTH113
        project.bench.model_dump(exclude={"min_speedup"}),
        host_cpu().name,
        host.dispatch_variables(os.environ),
        __version__,
    )


def _is_settled(report: BenchReport, minimum: float | None) -> bool:
    """A definite answer is kept, so that running again cannot fish for a better one."""
    return all(judge(each, minimum) != Exit.UNVERIFIED for each in report.comparisons)


def _save_profiles(built: BuiltWheel, pairing: Pairing, profiler: Profiler, inputs: str) -> None:
    kinds = (BASE_PROFILE, PROFILE)
    if all(built.folder.current(kind, inputs) for kind in kinds):
        return
    try:
        profiles = profiler.of(pairing)
    except UnverifiableError as error:
        say(f"No profile was taken: {error}")
        return
    for kind, profile in zip(kinds, profiles, strict=True):
        built.folder.save(kind, profile, inputs)


def comparison_stage(
    base: Side, built: BuiltWheel, project: Project, minimum: float | None, *, profile: bool
) -> BenchReport:
    """Measure, unless a saved answer still holds. `profile` samples even after a speedup."""
    assert project.workload is not None
    folder, inputs, side = built.folder, _inputs(base, project), built.side
    settings = project.bench.model_copy(update={"min_speedup": minimum})
    planned = pairings(base, [side], settings)
    profiler = Profiler(project.workload, settings, folder.samples)
    report = folder.current(BENCH, inputs)
    if report and _is_settled(report, minimum):
        say(f"The comparison of {built.manifest.variant} with {base.label} is up to date")
        report = replace(report, min_speedup=minimum)
    else:
        folder.drop(BENCH)
        folder.drop(BASE_PROFILE)
        folder.drop(PROFILE)
        report = compare(base, [side], project.workload, settings, folder=folder.samples)
        report = diagnose(report, planned, profiler, {built.manifest.sha256: built.facts})
    folder.save(BENCH, report, inputs)
    if report.comparisons[0].speedup and (profile or planned[0].candidate in profiler.taken):
        _save_profiles(built, planned[0], profiler, inputs)
    return report
