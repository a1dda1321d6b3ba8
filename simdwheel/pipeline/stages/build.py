"""Builds a wheel, and puts it in its evidence folder with its ledger."""

from dataclasses import replace

from simdwheel import __version__, store
from simdwheel.builders.build import build
from simdwheel.builders.plan import Job
from simdwheel.builders.publish.stamp import stamp
from simdwheel.cpus import host_cpu
from simdwheel.errors import FlagsError, SimdwheelError, UnverifiableError
from simdwheel.matrix.policy import CheckName
from simdwheel.pipeline.evidence.built import BuiltWheel
from simdwheel.pipeline.evidence.folder import (
    LEDGER,
    Folder,
    Manifest,
    mark_output,
)
from simdwheel.pipeline.evidence.policy import ProjectPolicy


def build_stage(
    job: Job, folder: Folder, policy: ProjectPolicy, *, guard: bool, clean: bool
) -> BuiltWheel:
    """Build the wheel, and put it in its folder with its ledger."""
    allow_misses = policy.waiver(CheckName.FLAGS, job.variant_name) is not None
    with build(job, clean=clean, allow_misses=allow_misses) as (raw_wheel, raw_ledger):
        inputs = store.fingerprint(raw_ledger.sha256, raw_ledger.inputs, guard, __version__)
        if not clean and (ledger := folder.current(LEDGER, inputs)):
            manifest, wheel = folder.manifest(), folder.path / ledger.wheel
            if wheel.is_file() and store.sha256(wheel) == ledger.sha256 == manifest.sha256:
                folder.write(
                    replace(manifest, terms=policy, error=None, lacks_tools=False, would_miss=False)
                )
                # The ledger is drawn up anew, as `dispatched` changes it without a rebuild.
                ledger = replace(raw_ledger, wheel=ledger.wheel, sha256=ledger.sha256)
                folder.save(LEDGER, ledger, inputs)
                return BuiltWheel(folder, folder.manifest(), ledger, job.variant.python)
        mark_output(folder.path)
        wheel = stamp(raw_wheel, folder.path, job.variant_name, job.level if guard else None)
    ledger = replace(raw_ledger, wheel=wheel.name, sha256=store.sha256(wheel))
    folder.begin(_manifest(job, policy, ledger.wheel, ledger.sha256))
    folder.save(LEDGER, ledger, inputs)
    return BuiltWheel(folder, folder.manifest(), ledger, job.variant.python)


def _manifest(job: Job, policy: ProjectPolicy, wheel: str, sha256: str) -> Manifest:
    runs = host_cpu().runs(job.level)
    return Manifest(job.name, job.variant_name, job.level.name, wheel, sha256, policy, runs)


def record_failure(job: Job, folder: Folder, policy: ProjectPolicy, error: SimdwheelError) -> None:
    """Note a failed build, so that an older wheel in the folder cannot pass in its place."""
    try:
        manifest = folder.manifest()
    except UnverifiableError:
        manifest = _manifest(job, policy, "", "")
    mark_output(folder.path)
    folder.write(
        replace(
            manifest,
            terms=policy,
            error=str(error),
            lacks_tools=isinstance(error, UnverifiableError),
            would_miss=isinstance(error, FlagsError),
        )
    )
