"""What the commands that end in a verdict have in common."""

import os
from argparse import ArgumentParser
from pathlib import Path

from simdwheel import store
from simdwheel.cli.outcome import Outcome
from simdwheel.pipeline.evidence.merge import EvidenceSet
from simdwheel.pipeline.gate.results import GateReport
from simdwheel.report.document import Document
from simdwheel.report.gate import verdict_blocks
from simdwheel.report.junit import junit
from simdwheel.report.plain import markdown
from simdwheel.report.release import full_document

EXTRA_FORMATS = {
    "junit": lambda outcome: junit(store.adapter(GateReport).validate_python(outcome.data))
}


def add_folders(parser: ArgumentParser) -> None:
    """Add the folders to read evidence from."""
    parser.add_argument(
        "folders",
        nargs="*",
        type=Path,
        default=[Path("dist")],
        metavar="DIR",
        help="folders to search for wheels and evidence (default: dist)",
    )


def add_evidence_options(parser: ArgumentParser) -> None:
    """Add the folders, and the matrix whose policy they are judged by."""
    add_folders(parser)
    parser.add_argument(
        "--matrix",
        type=Path,
        metavar="FILE",
        help="the policy's file (default: ./matrix.yaml, or else the policy in the evidence)",
    )


def summary(report: GateReport) -> Document:
    """The verdict alone."""
    return Document("simdwheel", tuple(verdict_blocks(report)))


def conclude(report: GateReport, found: EvidenceSet, document: Document, form: str) -> Outcome:
    """The outcome of a verdict, which also goes to the job's summary under GitHub Actions."""
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(markdown(summary(report)) + "\n")
    shown = full_document(report, found) if form == "html" else document
    return Outcome(store.to_json(report), shown, report.exit_code)
