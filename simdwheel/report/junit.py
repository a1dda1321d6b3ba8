"""The gate's verdict as JUnit XML: a suite per wheel, and a case per check."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from simdwheel.pipeline.gate.results import GateReport
from simdwheel.text import printable, printable_lines

# CI systems count `skipped` as a success, so "could not verify" must be an error.
_ELEMENTS = {"failed": "failure", "unverified": "error", "skipped": "skipped", "waived": "skipped"}
_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def junit(report: GateReport) -> str:
    """The XML text."""
    root = Element("testsuites", name="simdwheel")
    for wheel in report.wheels:
        name = printable(f"{wheel.project}.{wheel.variant}")
        suite = SubElement(root, "testsuite", name=name)
        for check in wheel.checks:
            case = SubElement(suite, "testcase", classname=name, name=check.name)
            if tag := _ELEMENTS.get(check.result):
                summary = printable(check.message.partition("\n")[0])
                detail = SubElement(case, tag, message=summary)
                detail.text = printable_lines(f"{check.message}\n{check.advice}".strip())
    for element in (root, *root):
        for attribute, tag in _COUNTS.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root).decode()}\n'
