"""Compares a built wheel with its baseline, explains a missing speedup, and saves it all."""

import os
from dataclasses import replace

from simdwheel import __version__, envs, host, store, wheels
from simdwheel.cpus import host_cpu
from simdwheel.errors import Exit, UnverifiableError
from simdwheel.matrix.model import Project
from simdwheel.pipeline.evidence.built import BuiltWheel
from simdwheel.pipeline.evidence.folder import BASE_PROFILE, BENCH, PROFILE
from simdwheel.pipeline.stages.audit import outside_libraries
from simdwheel.progress import say
from simdwheel.verify.bench import usage
from simdwheel.verify.bench.compare import compare
from simdwheel.verify.bench.design import Pairing, pairings
from simdwheel.verify.bench.results import BenchReport, judge_for_release
from simdwheel.verify.bench.sides import Side
from simdwheel.verify.profile.diagnosis import Profiler, diagnose


def _inputs(base: Side, built: BuiltWheel, project: Project) -> str:
    assert project.workload is not None
    is_pinned = base.requirement and wheels.is_pinned(base.requirement)
    return store.fingerprint(
        base.requirement if is_pinned else base.sha256 or base.interpreter,
        project.workload.model_dump(),
        list(map(envs.content_of, project.workload.requires)),
        sorted(_named_files(built, project).items()),
        project.bench.model_dump(exclude={"min_speedup"}),
        host_cpu().name,
        host.dispatch_variables(os.environ),
        __version__,
    )


def _named_files(built: BuiltWheel, project: Project) -> dict[str, str]:
    workload = project.workload
    assert workload is not None
    extensions = [each.name for each in project.bench.axes.extension if each]
    local = (path for it in workload.requires for path in envs.local_files(it))
    words = [workload.name, *workload.command, *workload.args, *extensions]
    return built.workspace.digests([*usage.files_named(words), *outside_libraries(built), *local])


def _is_settled(report: BenchReport, minimum: float | None) -> bool:
    """A definite answer is kept, so that running again cannot fish for a better one."""
    return all(
        each.results_differ or judge_for_release(each, minimum, report.margin) != Exit.UNVERIFIED
        for each in report.comparisons
    )


def would_replace_an_answer(
    base: Side, built: BuiltWheel, project: Project, minimum: float | None
) -> bool:
    """Whether measuring would overwrite an answer of this CPU that still holds."""
    if not (found := built.standing(BENCH)):
        return False
    entry, report = found
    is_answer = _is_settled(report, minimum) or any(
        it.failure == "crash" for it in report.comparisons
    )
    same_base = not base.wheel or all(it.base_sha256 == base.sha256 for it in report.comparisons)
    same_cpu = report.machine is None or report.machine.cpu == host_cpu().name
    return is_answer and same_base and same_cpu and entry.inputs != _inputs(base, built, project)


def _save_profiles(
    built: BuiltWheel, pairing: Pairing, profiler: Profiler, inputs: str, files: dict[str, str]
) -> None:
    kinds = (BASE_PROFILE, PROFILE)
    if all(built.current(kind, inputs) for kind in kinds):
        return
    try:
        profiles = profiler.of(pairing)
    except UnverifiableError as error:
        say(f"No profile was taken: {error}")
        return
    for kind, profile in zip(kinds, profiles, strict=True):
        built.save(kind, profile, inputs, files)


def comparison_stage(
    base: Side, built: BuiltWheel, project: Project, minimum: float | None, *, profile: bool
) -> BenchReport:
    """Measure, unless a saved answer still holds. `profile` samples even after a speedup."""
    assert project.workload is not None
    folder, inputs, side = built.folder, _inputs(base, built, project), built.side
    settings = project.bench.model_copy(update={"min_speedup": minimum})
    planned = pairings(base, [side], settings)
    profiler = Profiler(project.workload, settings, folder.samples)
    report = built.current(BENCH, inputs)
    if report and _is_settled(report, minimum):
        say(f"The comparison of {built.manifest.label} with {base.label} is up to date")
        report, files = (
            replace(report, min_speedup=minimum),
            folder.manifest().evidence[BENCH.name].files,
        )
    else:
        for kind in (BENCH, BASE_PROFILE, PROFILE):
            folder.drop(kind)  # type: ignore[misc]
        files = _named_files(built, project)
        # The gate knows a variant's wheel by its hash.
        files |= built.workspace.digests([base.wheel] if base.wheel and not base.level else [])
        report = compare(base, [side], project.workload, settings, folder=folder.samples)
        read = {name: it for each in report.sides for name, it in each.files.items()}
        files = built.workspace.digests([], read) | files
        report = diagnose(report, planned, profiler, {built.manifest.sha256: built.facts})
    built.save(BENCH, report, inputs, files)
    if report.comparisons[0].speedup and (profile or planned[0].candidate in profiler.taken):
        _save_profiles(built, planned[0], profiler, inputs, files)
    return report
