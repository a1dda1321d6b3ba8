"""The public functions, and every type that they take or return. Import them from `simdwheel`."""

import os
from pathlib import Path

from simdwheel.builders.plan import Inject
from simdwheel.errors import (
    BuildError,
    Exit,
    NothingSelectedError,
    SimdwheelError,
    UnverifiableError,
    UsageError,
)
from simdwheel.host import Machine
from simdwheel.matrix.bench import Axes, BenchSettings, Extension, WorkloadSpec
from simdwheel.matrix.load import load_matrix, policy_matrix
from simdwheel.pipeline.evidence.merge import collect
from simdwheel.pipeline.gate.judge import judge
from simdwheel.pipeline.gate.results import Check, GateReport, WheelVerdict
from simdwheel.pipeline.measure import Context, compare
from simdwheel.pipeline.publish.fusion import FusedBuild, FuseReport, fuse
from simdwheel.pipeline.request import Request, choose_project
from simdwheel.pipeline.run import build_and_judge
from simdwheel.store import AnyPath
from simdwheel.verify.advice.doctor import doctor
from simdwheel.verify.advice.find import find
from simdwheel.verify.advice.results import (
    CommandRun,
    Crash,
    Culprit,
    DoctorReport,
    FindReport,
    Found,
    Judged,
    Pin,
)
from simdwheel.verify.audit.results import (
    AuditCheck,
    AuditReport,
    Binary,
    Choice,
    CpuResult,
    Doubt,
    Evidence,
    FunctionCounts,
    Requirement,
    Target,
)
from simdwheel.verify.audit.run import audit
from simdwheel.verify.bench.results import (
    BenchReport,
    Cause,
    Change,
    Comparison,
    Dispatch,
    Measured,
)
from simdwheel.verify.bench.sides import Side
from simdwheel.verify.emulate.results import Fault

__all__ = [
    "AuditCheck",
    "AuditReport",
    "Axes",
    "BenchReport",
    "BenchSettings",
    "Binary",
    "BuildError",
    "Cause",
    "Change",
    "Check",
    "Choice",
    "CommandRun",
    "Comparison",
    "Context",
    "CpuResult",
    "Crash",
    "Culprit",
    "Dispatch",
    "DoctorReport",
    "Doubt",
    "Evidence",
    "Exit",
    "Extension",
    "Fault",
    "FindReport",
    "Found",
    "FunctionCounts",
    "FuseReport",
    "FusedBuild",
    "GateReport",
    "Judged",
    "Machine",
    "Measured",
    "NothingSelectedError",
    "Pin",
    "Requirement",
    "Side",
    "SimdwheelError",
    "Target",
    "UnverifiableError",
    "UsageError",
    "WheelVerdict",
    "WorkloadSpec",
    "audit",
    "build",
    "compare",
    "doctor",
    "find",
    "fuse",
    "gate",
]


def build(
    *variants: str,
    project: str | None = None,
    source: AnyPath | None = None,
    matrix: AnyPath | None = None,
    out: AnyPath = "dist",
    bench: bool = True,
    inject: Inject = "shim",
) -> GateReport:
    """Build, audit and compare, as `simdwheel build` does. A failed build is in the report."""
    if not variants:
        raise UsageError("Name a variant to build.")
    loaded = load_matrix(Path(matrix) if matrix else None)
    name, chosen = choose_project(loaded, project, os.fspath(source) if source else None)
    request = Request(loaded, name, chosen, out=Path(out), inject=inject, bench=bench)
    return build_and_judge(request, variants)[0]


def gate(*folders: AnyPath, matrix: AnyPath | None = None) -> GateReport:
    """Judge saved evidence, as `simdwheel gate` does."""
    found = collect([Path(folder) for folder in folders or ("dist",)])
    return judge(found, policy_matrix(Path(matrix) if matrix else None))
