"""Scores `simdwheel audit` on the mistakes in tests/verify/audit/pairs, and their twins."""

import resource
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tabulate import tabulate

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.verify.audit.pairs.build import Builder, confirmed, verdicts
from tests.verify.audit.pairs.cases import CASES

LEAST_DECIDED = 0.9


def main() -> int:
    """Exit 1 if a verdict is wrong, or too few are decided."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    tally = {True: Counter[str](), False: Counter[str]()}
    with tempfile.TemporaryDirectory() as scratch:
        builder = Builder(Path(scratch))
        for case in CASES:
            subjects = [builder.subject(case, it, bug) for it in case.builds for bug in tally]
            if not all(map(confirmed, subjects)):
                sys.exit(f"qemu does not show what {case.name} claims.")
            for subject, check in zip(subjects, verdicts(subjects, Path(scratch)), strict=True):
                tally[subject.bug][check.verdict] += 1
                if check.verdict != ("failed" if subject.bug else "passed"):
                    print(check.message)
    bugs, twins = tally.values()
    columns = ("failed", "unverified", "passed")
    rows = [(name, *(it[at] for at in columns)) for name, it in (("bugs", bugs), ("twins", twins))]
    print(tabulate(rows, ("", *columns), "github"))
    decided = min(bugs["failed"], twins["passed"]) / bugs.total()
    return int(bugs["passed"] + twins["failed"] > 0 or decided < LEAST_DECIDED)


if __name__ == "__main__":
    sys.exit(main())
