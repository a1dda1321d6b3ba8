"""Builds a wheel, and puts it in its evidence folder with its ledger."""

import tempfile
from dataclasses import replace
from pathlib import Path

from simdwheel import __version__, embedded, store
from simdwheel.builders.build import build
from simdwheel.builders.inputs import named_at_the_top
from simdwheel.builders.plan import Job
from simdwheel.builders.publish.repair import repair
from simdwheel.builders.publish.stamp import stamp
from simdwheel.cpus import host_cpu
from simdwheel.errors import FlagsError, SimdwheelError, UnverifiableError
from simdwheel.matrix.policy import CheckName
from simdwheel.pipeline.evidence.built import BuiltWheel
from simdwheel.pipeline.evidence.folder import (
    AUDIT,
    KINDS,
    LEDGER,
    Entry,
    Folder,
    Manifest,
    mark_output,
)
from simdwheel.pipeline.evidence.policy import ProjectPolicy
from simdwheel.pipeline.evidence.workspace import Workspace
from simdwheel.pipeline.request import Request


def unexpired(old: Manifest, policy: ProjectPolicy, workspace: Workspace) -> dict[str, Entry]:
    """The records of runs that still hold. The ledger and the audit are made anew each time."""
    entries = ((it, old.evidence.get(it.name)) for it in KINDS if it not in (LEDGER, AUDIT))
    return {
        kind.name: entry
        for kind, entry in entries
        if entry and entry.settings == policy.key(kind.family, old.variant)
        if not workspace.changed(entry.files, workspace.place)
    }


def is_intact(folder: Folder, old: Manifest) -> bool:
    """Whether the wheel that a manifest names is still there."""
    return (wheel := folder.path / old.wheel).is_file() and store.sha256(wheel) == old.sha256


def _manifest(request: Request, job: Job, policy: ProjectPolicy, old: Manifest | None) -> Manifest:
    specs = {".": job.project.source, **job.project.source.extra}
    folders = {place: it.path for place, it in specs.items() if it.path and it.path.is_dir()}
    was_emulated = old and (old.owes_emulation or "emulation" in old.evidence)
    written = request.matrix.projects.get(job.name, job.project)
    given, listed = job.project.source, written.source
    is_listed = (
        given.path.resolve() == listed.path.resolve()
        if given.path and listed.path
        else str(given) == str(listed)
    )
    return Manifest(
        job.name,
        job.variant_name,
        job.level.name,
        old.wheel if old else "",
        old.sha256 if old else "",
        policy,
        host_cpu().runs(job.level),
        python=job.python,
        source_folders={place: request.workspace.name(it) for place, it in folders.items()},
        owes_emulation=request.thorough or bool(was_emulated),
        other_source=None if is_listed else str(given),
        other_options=tuple(
            k for k, v in job.project.options.items() if written.options.get(k) != v
        ),
    )


def build_stage(request: Request, job: Job) -> BuiltWheel:
    """Build the wheel of a folder that has been withdrawn."""
    folder, policy, workspace = request.folder(job), request.policy, request.workspace
    guard = request.import_guard or request.matrix.policy.import_guard
    repairs = request.matrix.policy.repairs if job.project.repair is None else job.project.repair
    allow_misses = policy.waiver(CheckName.FLAGS, job.variant_name) is not None
    manifest = _manifest(request, job, policy, old := folder.withdrawn())
    archives = (it.path for it in (job.project.source, *job.project.source.extra.values()))
    files = workspace.digests(
        [
            *job.project.patches,
            *job.project.dockerfiles,
            *named_at_the_top(job),
            *(it for it in archives if it and it.is_file()),
        ]
    )
    with build(job, clean=request.clean, allow_misses=allow_misses) as (raw, ledger):
        files |= {workspace.name(Path(name)): it for name, it in ledger.outside.items()}
        added = embedded.source("cpu", "check", "handover") if guard else None
        settings = added, repairs and [job.project.unbundled], __version__
        inputs = store.fingerprint(ledger.sha256, ledger.inputs, settings)
        entry = old.evidence.get(LEDGER.name) if old and not request.clean else None
        is_current = (
            entry and entry.inputs == inputs and not workspace.changed(entry.files, workspace.place)
        )
        if old and entry and is_current and is_intact(folder, old):
            files |= entry.files
            folder.write(replace(manifest, evidence=unexpired(old, policy, workspace)))
        else:
            raw, grafts = repair(job, raw) if repairs else (raw, [])
            files |= workspace.digests(grafts)
            with tempfile.TemporaryDirectory(dir=job.folder.root) as scratch:
                wheel = stamp(raw, Path(scratch), job.variant_name, job.level if guard else None)
                manifest = replace(manifest, wheel=wheel.name, sha256=store.sha256(wheel))
                folder.begin(manifest, wheel)
    # The ledger is drawn up anew, as `dispatched` changes it without a rebuild.
    ledger = replace(ledger, wheel=manifest.wheel, sha256=manifest.sha256)
    built = BuiltWheel(folder, manifest, ledger, job.variant.python, workspace)
    built.save(LEDGER, ledger, inputs, files)
    return built


def record_failure(request: Request, job: Job, error: SimdwheelError) -> None:
    """Note a failed build. What is known of the older wheel is kept for the next attempt."""
    folder = request.folder(job)
    manifest = _manifest(request, job, request.policy, old := folder.withdrawn())
    mark_output(folder.path)
    folder.write(
        replace(
            manifest,
            evidence=old.evidence if old else {},
            error=str(error),
            lacks_tools=isinstance(error, UnverifiableError),
            would_miss=isinstance(error, FlagsError),
        )
    )
