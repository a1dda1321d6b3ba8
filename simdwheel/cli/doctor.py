"""Find what in an environment dies with Illegal instruction, and what to do. It changes nothing.

With `-- COMMAND` it also RUNS that command on this machine, and names where it dies.
"""

from argparse import ArgumentParser, Namespace

from simdwheel import store
from simdwheel.cli.find import add_search_options
from simdwheel.cli.outcome import Outcome
from simdwheel.report.advice import bug_report, doctor_document
from simdwheel.verify.advice.doctor import doctor

TAKES_A_COMMAND = True


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    add = parser.add_argument
    add(
        "--env",
        metavar="PATH",
        help="a folder or interpreter (default: the command's, or the active one)",
    )
    add_search_options(parser)
    add("--no-cache", action="store_true", help="analyse again, and save no audit")
    parser.usage = "%(prog)s [--env PATH] [--cpu NAME] [options] [-- COMMAND ...]"


def run(args: Namespace) -> Outcome:
    """Examine, and advise. Markdown is a bug report."""
    report = doctor(
        args.env,
        cpu=args.cpu,
        command=args.command,
        strict=args.strict,
        max_versions=args.max_versions,
        max_megabytes=args.max_megabytes,
        cache=not args.no_cache,
    )
    document = bug_report(report) if args.format == "markdown" else doctor_document(report)
    return Outcome(store.to_json(report), document, report.exit_code)
