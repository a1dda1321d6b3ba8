"""Audits a built wheel, and saves the result beside it."""

from simdwheel.pipeline.evidence.built import BuiltWheel
from simdwheel.pipeline.evidence.folder import AUDIT
from simdwheel.verify.audit.auditor import audit


def audit_stage(built: BuiltWheel) -> None:
    """Audit the wheel. The audit has a cache of its own."""
    built.folder.save(AUDIT, audit(built.wheel))
