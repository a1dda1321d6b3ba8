"""Name the best built wheel for this machine, or for another CPU."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from simdwheel.cli import verdicts
from simdwheel.cli.outcome import Outcome
from simdwheel.cpus import parse_cpu
from simdwheel.errors import NothingSelectedError
from simdwheel.pipeline.evidence.merge import collect
from simdwheel.pipeline.publish.pick import pick
from simdwheel.report.document import Document, Text


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    verdicts.add_folders(parser)
    parser.add_argument(
        "--cpu", default="host", metavar="NAME", help="a CPU, a level, or a file of lscpu's output"
    )
    parser.add_argument("--project", action="append", default=[], type=str.lower, metavar="NAME")


def run(args: Namespace) -> Outcome:
    """Print paths and nothing else, so that `pip install $(simdwheel pick)` works."""
    cpu = parse_cpu(args.cpu)
    picks = pick(collect(args.folders), cpu, args.project)
    if not picks or not all(each.wheel for each in picks):
        what = ", ".join(each.project for each in picks if not each.wheel) or "any project"
        raise NothingSelectedError(f"No verified wheel of {what} runs on {cpu.name}.")
    data = {"schema": 1, "cpu": cpu.name, "picks": [asdict(each) for each in picks]}
    return Outcome(data, Document("Best wheels", tuple(Text(each.wheel or "") for each in picks)))
