"""Build, audit, emulate and benchmark the policy's variants, and gate them.

It writes report.html, report.md, junit.xml, gate.json and index/ beside the wheels.
"""

from argparse import ArgumentParser, Namespace

from simdwheel import store
from simdwheel.cli import requests, verdicts
from simdwheel.cli.outcome import Outcome
from simdwheel.pipeline import run as pipeline
from simdwheel.pipeline.gate.judge import judge
from simdwheel.pipeline.publish.index import write_index
from simdwheel.progress import say
from simdwheel.report.html import html
from simdwheel.report.junit import junit
from simdwheel.report.plain import markdown
from simdwheel.report.release import full_document

EXTRA_FORMATS = verdicts.EXTRA_FORMATS
_REPORTS = ("gate.json", "report.html", "report.md", "junit.xml")


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    requests.add_build_options(parser)


def run(args: Namespace) -> Outcome:
    """Run the command."""
    request = requests.request_from(args, thorough=True)
    variants = request.matrix.policy.variants or tuple(request.matrix.variants)
    if args.dry_run:
        return requests.plans(request.jobs(variants))
    data, page, note, cases = (request.out / name for name in _REPORTS)
    with store.locked(request.out / "release"):
        # A run that dies must not leave the last run's verdict to be taken for its own.
        for path in (data, page, note, cases):
            path.unlink(missing_ok=True)
        found = pipeline.run(request, variants)
        report = judge(found)
        write_index(report, request.out / "index")
        store.write_text(page, html(full_document(report, found)))
        store.write_text(note, markdown(verdicts.summary(report)))
        store.write_text(cases, junit(report))
        store.save(data, report)
    say(f"The report is {page}. The wheels that passed are indexed in {request.out / 'index'}")
    return verdicts.conclude(report, found, verdicts.summary(report), args.format)
