"""Compares the audit with the lowest level at which a wheel's code runs under qemu.

    audit_against_qemu.py [LIST.toml]

It runs the wheels' code. The list maps each requirement to Python that exercises it.
"""

import sys
import tomllib
from pathlib import Path

from tabulate import tabulate

from simdwheel import audit, wheels
from simdwheel.levels import LADDERS, X86
from simdwheel.verify.emulate.emulator import emulate


def lowest_level(wheel: Path, code: str) -> str:
    """qemu has no AVX-512, so that is the answer where nothing lower runs."""
    for level in LADDERS[X86][:-1]:
        run = emulate(wheel, level.name, code=code, requires=["numpy==1.26.4"])
        if run.outcome == "ok":
            return level.name
        if run.outcome == "error":
            return f"unknown: {run.message}"
    return LADDERS[X86][-1].name


def main(path: Path) -> None:
    """Print each wheel, and the score."""
    rows = []
    for requirement, code in tomllib.loads(path.read_text()).items():
        (target,) = audit(wheel := wheels.download(requirement)).targets
        found = target.requires.level, ", ".join(target.unresolved), target.basis
        rows.append((requirement, lowest_level(wheel, code), *found))
        print(*rows[-1], file=sys.stderr)
    print(tabulate(rows, ("Wheel", "qemu", "Audit", "Unresolved", "Basis"), "github"))
    print(f"Exact level: {sum(row[1] == row[2] for row in rows)} of {len(rows)}.")
    print(f"With unresolved code above that level: {sum(bool(row[3]) for row in rows)}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("other_wheels.toml"))
