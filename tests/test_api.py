"""Programs that were written against a release keep working."""

import dataclasses
import importlib
import inspect
import typing

import pytest
from pydantic import BaseModel

import simdwheel
from tests.support import simdwheel as command
from tests.verify.fixtures import KERNELS, UNGUARDED, library

RELEASED = {
    "verify.findings": "AuditReport Binary Check Evidence Function Requirement Status Target",
    "verify.emulation": "Emulation Fault Result",
    "pipeline.verdict": "Check GateReport Result WheelVerdict",
    "pipeline.benchmark": "Context compare compare_variant profile",
    "verify.bench.results": "BenchReport Cause Change Comparison Dispatch Measured Verdict",
    "verify.bench.sides": "Side",
    "matrix.bench": "Axes BenchSettings Extension WorkloadSpec",
    "verify.audit": "audit",
    "verify.emulate": "emulate",
}


@pytest.mark.parametrize(("path", "names"), RELEASED.items())
def test_the_import_paths_of_a_release_work(path, names):
    module = importlib.import_module(f"simdwheel.{path}")
    assert all(hasattr(module, name) for name in names.split())


def test_an_old_path_gives_the_very_types_that_are_returned(copy):
    from simdwheel.pipeline.verdict import Check, GateReport
    from simdwheel.verify import findings

    report = simdwheel.gate(copy / "dist", matrix=None)
    assert (type(report), type(report.wheels[0].checks[0])) == (GateReport, Check)
    audit = simdwheel.audit(report.wheels[0].wheel, max_level="sse2")
    assert (type(audit), type(audit.checks[0])) == (findings.AuditReport, findings.Check)


def own_types(hint, found):
    for inner in typing.get_args(hint):
        own_types(inner, found)
    is_own = inspect.isclass(hint) and hint.__module__.startswith("simdwheel.")
    if is_own and hint not in found:
        found.add(hint)
        if dataclasses.is_dataclass(hint) or issubclass(hint, BaseModel):
            for field in typing.get_type_hints(hint).values():
                own_types(field, found)
    return found


def test_every_type_that_a_public_function_takes_or_returns_is_exported():
    public = [getattr(simdwheel, name) for name in simdwheel.__all__]
    functions = filter(inspect.isfunction, public)
    hints = [hint for each in functions for hint in typing.get_type_hints(each).values()]
    types = {kind for hint in hints for kind in own_types(hint, set())}
    assert simdwheel.Target in types
    assert types - set(public) == set()


def test_verbose_says_why_code_got_its_verdict(tmp_path):
    path = library(tmp_path / "x.so", UNGUARDED, KERNELS[1], link="")
    assert "debug:" not in command("audit", "--no-cache", path).stderr
    assert "x.so, fast at 0x" in (said := command("audit", "-v", "--no-cache", path).stderr)
    assert "is required, as nothing keeps that CPU from it" in said
