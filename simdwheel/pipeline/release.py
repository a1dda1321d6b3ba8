"""A whole release: the variants, then the wheels to publish, the verdict and the indexes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from simdwheel.cpus import host_cpu
from simdwheel.errors import Exit, UnverifiableError, UsageError
from simdwheel.inputs import files
from simdwheel.levels import LEVELS
from simdwheel.matrix.model import label_of
from simdwheel.matrix.policy import FUSED, LABELLED, PLAIN, CheckName
from simdwheel.pipeline.evidence.folder import Folder
from simdwheel.pipeline.evidence.merge import EvidenceSet, Orphan, collect
from simdwheel.pipeline.evidence.uploads import projects_in, replace_uploads, why_altered
from simdwheel.pipeline.gate.checks import CHECKS
from simdwheel.pipeline.gate.judge import judge
from simdwheel.pipeline.gate.published import forms
from simdwheel.pipeline.gate.results import GateReport
from simdwheel.pipeline.publish.index import PUBLISHED, offered, write_index
from simdwheel.pipeline.request import Request
from simdwheel.pipeline.run import Built, baseline, evidence_in, holding, run_stages
from simdwheel.pipeline.stages.audit import audit_stage
from simdwheel.pipeline.stages.compare import comparison_stage
from simdwheel.pipeline.stages.emulate import emulation_stage
from simdwheel.pipeline.stages.project_tests import tests_stage
from simdwheel.pipeline.stages.publish import publish_stage
from simdwheel.progress import say
from simdwheel.verify.bench.workloads import check_requirements


def _earlier_forms(request: Request) -> list[Folder]:
    """The folders of the wheels that an earlier release made for publishing."""
    place = request.out / request.name
    paths = (it for name in (FUSED, PLAIN, f"*{LABELLED}") for it in place.glob(f"{name}*/"))
    own = {request.folder(job).path for job in request.jobs(tuple(request.matrix.variants))}
    return [Folder(path) for path in paths if path not in own]


def _publish(request: Request, built: Built, verdicts: GateReport) -> Iterator[Folder]:
    policy, project, done = request.policy, request.project, set()
    for python in request.pythons:
        digests = {
            wheel.manifest.sha256 for (_, own), wheel in built.items() if wheel and own == python
        }
        left_out = [
            each.variant for each in verdicts.wheels if each.no_gain_over and each.sha256 in digests
        ]
        for name, variants in forms(policy, left_out).items():
            parts = [it for variant in variants if (it := built[variant, python])]
            # abi3 wheels are fused once.
            if (key := (name, *(it.folder for it in parts))) in done:
                continue
            done.add(key)
            yield (folder := Folder(request.out / request.name / label_of(name, python)))
            folder.withdraw()
            if request.clean:
                folder.remove()
            if not (wheel := publish_stage(name, parts, policy, folder, python)):
                continue
            audit_stage(wheel)
            if name in (FUSED, PLAIN):
                levels = [part.manifest.level for part in parts]
                emulation_stage(wheel, project, levels)
                tests_stage(wheel, project, levels)
            is_compared = (
                name == FUSED
                and project.workload
                and all(host_cpu().runs(LEVELS[it.manifest.level]) for it in parts)
            )
            if is_compared and (base := baseline(request, built, python)):
                comparison_stage(base, wheel, project, policy.min_speedup, profile=False)


def _withdraw_other_projects(request: Request) -> None:
    """Take from the uploads each other project that no longer passes, as all there goes up."""
    uploads = request.out / PUBLISHED
    # A folder elsewhere may also take the wheels of other matrices.
    is_own_folder = request.out.resolve().is_relative_to(request.workspace.root.resolve())
    for project in projects_in(uploads):
        place = request.out / project
        matrix = request.matrix if is_own_folder or project in request.matrix.projects else None
        report = judge(collect([place] if place.is_dir() else []), matrix)
        if report.exit_code != Exit.PASSED:
            replace_uploads(uploads, project, [])
            write_index(report, request.out / "index")
            say(f"Took the files of {project} out of {uploads}, as it no longer passes the gate.")


def release(
    request: Request, checks: Sequence[CheckName] = tuple(CHECKS), *, compares_files: bool = True
) -> tuple[GateReport, EvidenceSet]:
    """The caller keeps other releases out of `request.out`. `judge` explains the options."""
    uploads, earlier = request.out / PUBLISHED, _earlier_forms(request)
    previous = Path(request.policy.previous or "")
    if previous.is_absolute() and (request.out / request.name).resolve().is_relative_to(
        previous.resolve()
    ):
        raise UsageError(
            f"This release would overwrite `policy.previous`, {previous}. Name a copy of it."
        )
    if request.project.test_command and not request.policy.publish:
        raise UsageError(
            "`test_command` tests the wheel to publish, and `policy.publish` names none. "
            "Set it to [fused] or [baseline]."
        )
    if workload := request.project.workload:
        check_requirements(workload.requires)  # The comparison comes only after the builds.
    matrix_at_the_start = files.content(request.matrix.path)
    jobs = request.jobs(request.matrix.policy.variants or tuple(request.matrix.variants))
    folders = [request.folder(job) for job in jobs]
    judged = partial(
        judge, checks=checks, workspace=request.workspace, compares_files=compares_files
    )
    with holding(folders), request.environments():
        for folder in earlier:
            folder.withdraw()
        replace_uploads(uploads, request.name, [])
        built = run_stages(request, jobs)
        if request.policy.publish:
            verdicts = judged(evidence_in(folders), complete=False)
            if verdicts.exit_code == Exit.PASSED:
                folders += _publish(request, built, verdicts)
        for folder in earlier:
            folder.remove()
        if files.content(request.matrix.path) != matrix_at_the_start:
            raise UnverifiableError(
                f"{request.matrix.path.name} changed during the release. Run it again. "
                "The stages that the change leaves alone are not repeated."
            )
        _withdraw_other_projects(request)
        found = evidence_in(folders)
        report = judged(found)
        ready = [Path(it.wheel) for it in offered(report) if it.wheel and it.parts]
        replace_uploads(uploads, request.name, ready)
        if ready and (altered := why_altered(uploads, request.name)):
            replace_uploads(uploads, request.name, [])
            found = replace(found, orphans=(*found.orphans, Orphan(uploads, altered)))
            report = judged(found)
        write_index(report, request.out / "index")
    return report, found
