"""Scores `simdwheel audit` on a list of labelled wheels, and lists each miss."""

import argparse
import sys
from collections import Counter
from pathlib import Path

import corpus

from simdwheel import audit, store
from simdwheel.levels import LEVELS
from simdwheel.verify.audit.results import Target, ladder_of

FEWEST_EXACT, MOST_UNRESOLVED = 69 / 71, 0.10


def faults(targets: list[Target], label: str | None) -> list[str]:
    """How the audit of one wheel departs from its label."""
    found = ["unread"] * any(it.errors or not it.binaries for it in targets)
    if label is None or found:
        return found
    truth = LEVELS[label]
    (target,) = (it for it in targets if it.arch and ladder_of(it.arch) == truth.arch)
    required = LEVELS[target.requires.level or ""].rank
    doubt = max((LEVELS[name].rank for name in target.unresolved), default=0)
    return [
        *["too high"] * (required > truth.rank),
        *["too low"] * (required < truth.rank),
        *["called safe"] * (max(required, doubt) < truth.rank),
        *["unresolved above"] * (doubt > truth.rank),
    ]


def main() -> int:
    """Exit 1 if a target is missed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list", type=Path, help="see corpus.py")
    parser.add_argument("--wheels", type=Path, default=store.cache_dir("corpus"))
    args = parser.parse_args()
    entries, tally = corpus.read(args.list), Counter[str]()
    for entry in entries:
        targets = list(audit(entry.fetch(args.wheels)).targets)
        tally.update(found := faults(targets, entry.level))
        for it in targets if found else ():
            said = f"{it.requires.level}, unresolved {it.unresolved}, errors {it.errors[:1]}"
            print(f"{entry.filename}: {', '.join(found)}: labelled {entry.level}, said {said}")
    labelled = sum(entry.level is not None for entry in entries)
    exact = labelled - tally["too high"] - tally["too low"] - tally["unread"]
    print(f"Exact level: {exact} of {labelled}. Called safe, yet crashes: {tally['called safe']}.")
    print(f"Unresolved code above the true level: {tally['unresolved above']} of {labelled}.")
    print(f"Read without error: {len(entries) - tally['unread']} of {len(entries)}.")
    good = (
        exact >= FEWEST_EXACT * labelled and tally["unresolved above"] <= MOST_UNRESOLVED * labelled
    )
    return int(not good or tally["called safe"] + tally["unread"] > 0)


if __name__ == "__main__":
    sys.exit(main())
