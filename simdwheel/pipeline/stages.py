"""The steps that make evidence. Each skips its work when what it saved is still current."""

from dataclasses import replace

from simdwheel import __version__, store
from simdwheel.builders.build import build
from simdwheel.builders.plan import Job
from simdwheel.builders.stamp import stamp
from simdwheel.cpus import host_cpu
from simdwheel.errors import SimdwheelError, UnverifiableError
from simdwheel.matrix.model import Project
from simdwheel.pipeline import evidence
from simdwheel.pipeline.built import Built
from simdwheel.pipeline.evidence import Folder, Manifest
from simdwheel.pipeline.terms import Terms
from simdwheel.progress import say
from simdwheel.verify.audit import audit
from simdwheel.verify.emulate import emulate


def build_stage(job: Job, folder: Folder, terms: Terms, *, guard: bool, clean: bool) -> Built:
    """Build the wheel, and put it in its folder with its ledger."""
    with build(job, clean=clean) as (raw_wheel, raw_ledger):
        inputs = store.fingerprint(raw_ledger.sha256, raw_ledger.inputs, guard, __version__)
        if not clean and (ledger := folder.current(evidence.LEDGER, inputs)):
            manifest, wheel = folder.manifest(), folder.path / ledger.wheel
            if wheel.is_file() and store.sha256(wheel) == ledger.sha256 == manifest.sha256:
                folder.write(replace(manifest, terms=terms, error=None, lacks_tools=False))
                # The ledger is drawn up anew, as `dispatched` changes it without a rebuild.
                ledger = replace(raw_ledger, wheel=ledger.wheel, sha256=ledger.sha256)
                folder.save(evidence.LEDGER, ledger, inputs)
                return Built(folder, folder.manifest(), ledger, job.variant.python)
        evidence.mark_output(folder.path)
        wheel = stamp(raw_wheel, folder.path, job.variant_name, job.level if guard else None)
    ledger = replace(raw_ledger, wheel=wheel.name, sha256=store.sha256(wheel))
    folder.begin(_manifest(job, terms, ledger.wheel, ledger.sha256))
    folder.save(evidence.LEDGER, ledger, inputs)
    return Built(folder, folder.manifest(), ledger, job.variant.python)


def _manifest(job: Job, terms: Terms, wheel: str, sha256: str) -> Manifest:
    runs = host_cpu().runs(job.level)
    return Manifest(job.name, job.variant_name, job.level.name, wheel, sha256, terms, runs)


def record_failure(job: Job, folder: Folder, terms: Terms, error: SimdwheelError) -> None:
    """Note a failed build, so that an older wheel in the folder cannot pass in its place."""
    try:
        manifest = folder.manifest()
    except UnverifiableError:
        manifest = _manifest(job, terms, "", "")
    evidence.mark_output(folder.path)
    lacks_tools = isinstance(error, UnverifiableError)
    folder.write(replace(manifest, terms=terms, error=str(error), lacks_tools=lacks_tools))


def audit_stage(built: Built) -> None:
    """Audit the wheel. The audit has a cache of its own."""
    built.folder.save(evidence.AUDIT, audit(built.wheel))


def emulation_stage(built: Built, project: Project | None) -> None:
    """Run the wheel as the oldest CPU of its level, where qemu can."""
    code, requires = (project.smoke_test, project.requires) if project else (None, ())
    inputs = store.fingerprint(code, requires, __version__)
    earlier = built.folder.current(evidence.EMULATION, inputs)
    if earlier and earlier.outcome == "ok":
        return
    try:
        emulation = emulate(built.wheel, built.manifest.level, code=code, requires=requires)
    except UnverifiableError as error:
        say(f"{built.manifest.variant} was not emulated: {error}")
    else:
        built.folder.save(evidence.EMULATION, emulation, inputs)
