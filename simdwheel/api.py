"""`build` and `gate` for Python programs. Import them from `simdwheel`."""

import os
from pathlib import Path

from simdwheel.builders.plan import Inject
from simdwheel.errors import UsageError
from simdwheel.matrix.load import load_matrix, policy_matrix
from simdwheel.pipeline.dossier import collect
from simdwheel.pipeline.gate import judge
from simdwheel.pipeline.request import Request, choose_project
from simdwheel.pipeline.run import build_and_judge
from simdwheel.pipeline.verdict import GateReport

AnyPath = str | os.PathLike[str]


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
