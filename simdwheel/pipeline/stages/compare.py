"""Compares a built wheel with its baseline, explains a missing speedup, and saves it all."""

import logging
from dataclasses import replace
from pathlib import Path

from simdwheel import __version__, store, wheels
from simdwheel.cpus import host_cpu
from simdwheel.errors import Exit, UnverifiableError
from simdwheel.inputs import requirements
from simdwheel.inputs.record import Inputs
from simdwheel.inputs.watching import watching
from simdwheel.matrix.bench import is_file
from simdwheel.matrix.model import Project
from simdwheel.pipeline.evidence.built import BuiltWheel
from simdwheel.pipeline.evidence.folder import BASE_PROFILE, BENCH, PROFILE
from simdwheel.pipeline.evidence.settings import OF_THE_VERDICT, pairs_measured, why_too_short
from simdwheel.progress import say
from simdwheel.verify.bench.compare import compare
from simdwheel.verify.bench.design import Pairing, pairings
from simdwheel.verify.bench.results import BenchReport, judge_for_release
from simdwheel.verify.bench.sides import Side
from simdwheel.verify.bench.suite import with_benchmarks
from simdwheel.verify.profile.diagnosis import Profiler, diagnose

_log = logging.getLogger(__name__)


def _key(base: Side, built: BuiltWheel, project: Project) -> str:
    """For all that decides a comparison, other than files and the shell."""
    assert project.workload is not None
    is_pinned = base.requirement and wheels.is_pinned(base.requirement)
    return store.fingerprint(
        base.requirement if is_pinned else base.sha256 or base.interpreter,
        project.workload.model_dump(),
        project.bench.model_dump(exclude=OF_THE_VERDICT),
        project.pass_env,
        built.workspace.name(Path.cwd()),  # The workload's relative paths start there.
        host_cpu().name,
        built.interpreter,
        __version__,
    )


def _untraced_inputs(base: Side, project: Project) -> Inputs:
    """The files that reach a run through simdwheel, or that pip is given."""
    assert project.workload is not None
    names, requires = [project.workload.name], list(project.workload.requires)
    for extension in filter(None, project.bench.axes.extension):
        names.append(extension.name)
        requires += extension.requires
    paths = [Path(name) for name in names if is_file(name)]
    if base.wheel and not base.level:  # The gate knows a variant's wheel by its hash.
        paths.append(base.wheel)
    inputs = requirements.inputs_of(requires).with_files(paths)
    if base.requirement:
        inputs = inputs.including(requirements.local_supply(base.requirement))
    return inputs


def _is_settled(report: BenchReport, minimum: float | None) -> bool:
    """A definite answer is kept, so that running again cannot fish for a better one."""
    return all(
        each.results_differ or judge_for_release(each, minimum, report.margin) != Exit.UNVERIFIED
        for each in report.comparisons
    )


def would_replace_an_answer(
    base: Side, built: BuiltWheel, project: Project, minimum: float | None, least_pairs: int
) -> bool:
    """Whether measuring would overwrite an answer of this CPU that still holds.

    `minimum` and `least_pairs` are what the matrix asks for, whatever the options say.
    """
    if not (found := built.saved(BENCH)):
        return False
    report, made_from = found
    if why_too_short(report, least_pairs):
        return False
    is_answer = _is_settled(report, minimum) or any(
        it.failure == "crash" for it in report.comparisons
    )
    same_base = not base.wheel or all(it.base_sha256 == base.sha256 for it in report.comparisons)
    same_cpu = report.machine is None or report.machine.cpu == host_cpu().name
    same_pairs = pairs_measured(report) <= {project.bench.pairs}
    is_same_run = same_pairs and made_from.action == _key(base, built, project)
    return is_answer and same_base and same_cpu and not is_same_run


def _save_profiles(
    built: BuiltWheel, pairing: Pairing, profiler: Profiler, key: str, made_from: Inputs
) -> None:
    kinds = (BASE_PROFILE, PROFILE)
    if all(built.current(kind, key) for kind in kinds):
        return
    try:
        profiles = profiler.of(pairing)
    except UnverifiableError as error:
        say(f"No profile was taken: {error}")
        return
    for kind, profile in zip(kinds, profiles, strict=True):
        built.save(kind, profile, key, made_from.after_another_run(built.workspace))


def comparison_stage(
    base: Side, built: BuiltWheel, project: Project, minimum: float | None, *, profile: bool
) -> BenchReport:
    """Measure, unless a saved answer still holds. `profile` samples even after a speedup."""
    assert project.workload is not None
    folder, key, side = built.folder, _key(base, built, project), built.side
    settings = project.bench.model_copy(update={"min_speedup": minimum})
    settings = with_benchmarks(settings, project.workload, base)
    planned = pairings(base, [side], settings)
    profiler = Profiler(project.workload, settings, folder.samples)
    with watching(project) as watch:
        earlier = built.saved(BENCH, key)
        if earlier and (reason := why_too_short(earlier[0], settings.pairs)):
            _log.debug("%s is made again: %s", folder.path / BENCH.file, reason)
            earlier = None
        if earlier and _is_settled(earlier[0], minimum):
            say(f"The comparison of {built.manifest.label} with {base.label} is up to date")
            report, made_from = replace(earlier[0], min_speedup=minimum), earlier[1]
        else:
            before = folder.inputs_of_the_project()
            for kind in (BENCH, BASE_PROFILE, PROFILE):
                folder.drop(kind)  # type: ignore[misc]
            known = _untraced_inputs(base, project).with_python(built.python_asked_for)
            report = compare(base, [side], project.workload, settings, folder=folder.samples)
            report = diagnose(report, planned, profiler, {built.manifest.sha256: built.facts})
            observed = watch.inputs(known, has_untraced_runs=True)
            made_from = observed.following(before, built.workspace)
        if earlier != (report, made_from):
            built.save(BENCH, report, key, made_from)
        if report.comparisons[0].speedup and (profile or planned[0].candidate in profiler.taken):
            _save_profiles(built, planned[0], profiler, key, made_from)
    return report
