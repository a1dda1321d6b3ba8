"""Audits a wheel with the libraries that it links to, and the release before it."""

from pathlib import Path

from simdwheel import store, wheels
from simdwheel.cpus import level_cpu
from simdwheel.errors import UnverifiableError
from simdwheel.inputs import requirements
from simdwheel.inputs.record import Inputs
from simdwheel.levels import LEVELS
from simdwheel.pipeline.evidence.built import BuiltWheel
from simdwheel.pipeline.evidence.folder import AUDIT, PREVIOUS
from simdwheel.progress import say
from simdwheel.verify.audit.auditor import Auditor, analyser_version
from simdwheel.verify.audit.results import AuditReport
from simdwheel.verify.audit.run import audit


def audit_stage(built: BuiltWheel) -> None:
    """Audit the wheel. The audit has a cache of its own."""
    built.folder.drop(AUDIT)
    cpu = built.ledger.cpu
    with Auditor(cpus=[cpu, level_cpu(LEVELS[built.ledger.level])] if cpu else None) as auditor:
        report = AuditReport(tuple(auditor.with_libraries(built.wheel)))
    paths = (Path(it.path) for each in report.targets for it in each.binaries)
    built.save(AUDIT, report, "", Inputs().with_files(path for path in paths if path.is_absolute()))


def history_stage(built: BuiltWheel) -> None:
    """Audit a last release that has to be downloaded, so that the gate need not."""
    previous = (built.policy or built.manifest.terms).previous
    inputs = store.fingerprint(previous, analyser_version())
    if previous and wheels.is_pinned(previous) and built.current(PREVIOUS, inputs):
        return
    built.folder.drop(PREVIOUS)
    if previous and not Path(previous).is_absolute():
        python = wheels.parse_name(built.wheel).python
        supply = requirements.local_supply(previous)
        try:
            wheel = wheels.download(previous, [f"--python-version={python}"] * bool(python))
        except UnverifiableError as error:
            say(f"The last release was not audited: {error}")
        else:
            built.save(PREVIOUS, audit(wheel), inputs, supply)
