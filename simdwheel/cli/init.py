"""Write a matrix.yaml and a noxfile in the current folder. No file is overwritten."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from simdwheel import store
from simdwheel.cli.outcome import Outcome
from simdwheel.cpus import host_arch
from simdwheel.errors import UsageError
from simdwheel.levels import ARM, parse_level
from simdwheel.matrix.load import local_matrix, validated
from simdwheel.matrix.source import SourceSpec
from simdwheel.matrix.starter import NOXFILE, REGISTRATION, starter_matrix
from simdwheel.report.document import Block, Code, Document, Text


def configure(parser: ArgumentParser) -> None:
    """Add the arguments."""
    add = parser.add_argument
    usual = "armv8,armv8.2" if host_arch() == ARM else "sse2,avx2"
    add("--source", default=".", help="a folder, archive, git URL or requirement (default: .)")
    add("--variants", default=usual, metavar="LEVEL,...", help=f"the levels (default: {usual})")
    add("--workload", metavar="NAME|FILE.py", help="what to compare the variants on")


def run(args: Namespace) -> Outcome:
    """Run the command."""
    if existing := local_matrix():
        raise UsageError(f"{existing} exists already. Edit it, or remove it to start again.")
    levels = [parse_level(word.strip()) for word in args.variants.split(",")]
    files = {
        "matrix.yaml": starter_matrix(validated(SourceSpec, args.source), levels, args.workload)
    }
    blocks: list[Block] = []
    if Path("noxfile.py").exists():
        blocks += [Text("noxfile.py was left as it is. Add these lines:"), Code(REGISTRATION)]
    else:
        files["noxfile.py"] = NOXFILE
    for name, text in files.items():
        store.write_text(Path(name), text)
    if not args.workload:
        blocks.append(Text("Name a `workload` in matrix.yaml to have the speedup confirmed."))
    blocks = [Text(f"Wrote {' and '.join(files)}."), *blocks, Text("Next: nox -s release")]
    return Outcome({"schema": 1, "written": list(files)}, Document("simdwheel init", tuple(blocks)))
