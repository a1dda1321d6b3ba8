"""Verdicts as JUnit XML."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from simdwheel.pipeline.gate.results import Check, GateReport, Result
from simdwheel.text import log_lines, printable
from simdwheel.verify.audit.results import AuditReport

# CI systems count `skipped` as a success, so "could not verify" must be an error.
_ELEMENTS = {"failed": "failure", "unverified": "error", "skipped": "skipped", "waived": "skipped"}
_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def junit(report: GateReport) -> str:
    """A suite for each wheel."""
    return _xml((f"{wheel.project}.{wheel.label}", wheel.checks) for wheel in report.wheels)


def audit_junit(report: AuditReport) -> str:
    """A suite for each target, with a case for its reading and for each question."""
    suites: dict[str, list[Check]] = defaultdict(list)
    for target in report.targets:
        result: Result = "unverified" if target.errors else "passed"
        suites[target.name].append(Check("read", result, "\n".join(target.errors)))
    for check in report.checks:
        suites[check.target].append(Check(check.question, check.verdict, check.message))
    return _xml(suites.items())


def _xml(suites: Iterable[tuple[str, Sequence[Check]]]) -> str:
    root = Element("testsuites", name="simdwheel")
    for title, checks in suites:
        suite = SubElement(root, "testsuite", name=(name := printable(title)))
        for check in checks:
            case = SubElement(suite, "testcase", classname=name, name=printable(check.name))
            if tag := _ELEMENTS.get(check.result):
                summary = printable(check.message.partition("\n")[0])
                detail = SubElement(case, tag, message=summary)
                detail.text = log_lines(f"{check.message}\n{check.advice}".strip())
    for element in (root, *root):
        for attribute, tag in _COUNTS.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root).decode()}\n'
