"""Scores `simdwheel audit` on a list of labelled wheels, and lists each miss."""

import argparse
import resource
import subprocess
import sys
from collections import Counter
from pathlib import Path

import corpus

from simdwheel import AuditReport, Target, store
from simdwheel.levels import LEVELS
from simdwheel.verify.audit.results import ladder_of

FEWEST_EXACT, MOST_FALSE_ALARMS, MOST_UNRESOLVED, MOST_SECONDS = 88 / 90, 1, 0.10, 60


def timed_audit(wheel: Path) -> tuple[AuditReport, float]:
    """A first audit, and the CPU seconds of all its processes."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "simdwheel", "audit", "--no-cache", "--format=json", wheel]
    output = subprocess.run(command, capture_output=True, check=False).stdout
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return store.adapter(AuditReport).validate_json(output), seconds


def findings(targets: tuple[Target, ...], label: str | None) -> list[str]:
    """How the audit of one wheel compares with its label."""
    found = ["unread"] * any(it.errors or not it.binaries for it in targets)
    if label is None or found:
        return found
    truth = LEVELS[label]
    (target,) = (it for it in targets if it.arch and ladder_of(it.arch) == truth.arch)
    required = LEVELS[target.requires.level or ""].rank
    doubt = max((LEVELS[name].rank for name in target.unresolved), default=0)
    inferred = any(it.rules for it in target.cpus if truth.features <= set(it.features))
    return [
        *["too high"] * (required > truth.rank),
        *["too low"] * (required < truth.rank),
        *["called safe"] * (max(required, doubt) < truth.rank),
        *["unresolved above"] * (doubt > truth.rank),
        *["inferred"] * (max(required, doubt) <= truth.rank and inferred),
        *["proved"] * (max(required, doubt) <= truth.rank and not inferred),
    ]


def main() -> int:
    """Exit 1 if a target is missed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list", type=Path, nargs="?", default=corpus.LIST, help="see corpus.py")
    parser.add_argument("--wheels", type=Path, default=store.cache_dir("corpus"))
    args = parser.parse_args()
    entries, tally, times = corpus.read(args.list), Counter[str](), []
    for entry in entries:
        report, seconds = timed_audit(entry.fetch(args.wheels))
        times.append((seconds, entry.filename))
        found = findings(report.targets, entry.level) + ["slow"] * (seconds > MOST_SECONDS)
        tally.update(found)
        for it in report.targets if set(found) - {"inferred", "proved"} else ():
            said = f"{it.requires.level}, unresolved {it.unresolved}, errors {it.errors[:1]}"
            print(f"{entry.filename}: {', '.join(found)}: labelled {entry.level}, said {said}")
    labelled = sum(entry.level is not None for entry in entries)
    exact = labelled - tally["too high"] - tally["too low"] - tally["unread"]
    print(f"Exact level: {exact} of {labelled}. False alarms: {tally['too high']}.")
    print(f"Called safe, yet crashes: {tally['called safe']}.")
    print(f"Unresolved code above the true level: {tally['unresolved above']} of {labelled}.")
    passing = tally["proved"] + tally["inferred"]
    print(f"Pass at their own level: {passing}, and with --strict: {tally['proved']}.")
    print(f"Read without error: {len(entries) - tally['unread']} of {len(entries)}.")
    print("Slowest: {:.0f} CPU seconds, for {}.".format(*max(times)))
    return int(
        exact < FEWEST_EXACT * labelled
        or tally["too high"] > MOST_FALSE_ALARMS
        or tally["unresolved above"] > MOST_UNRESOLVED * labelled
        or tally["called safe"] + tally["unread"] + tally["slow"] > 0
    )


if __name__ == "__main__":
    sys.exit(main())
