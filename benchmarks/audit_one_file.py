"""Builds real projects with each file in turn compiled for AVX2, and audits those that crash.

It runs the projects' code, and needs gcc, ccache and qemu-user.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import old_cpu
from audit_mutants import VERDICTS, verdict
from tabulate import tabulate

from simdwheel import wheels

PROJECTS = {
    "zstd==1.5.6.1": """
import zstd
data = b" ".join(b"%d" % (n * n % 9973) for n in range(99999))
for level in (-3, 1, 3, 7, 13, 19):
    assert zstd.decompress(zstd.compress(data, level, 2)) == data
""",
    "pybase64==1.4.0": """
import pybase64
data = bytes(range(256)) * 99
assert pybase64.b64decode(pybase64.b64encode(data), validate=True) == data
assert pybase64.b64decode(pybase64.b64encode(data, b"-_"), b"-_") == data
assert pybase64.b64decode(pybase64.encodebytes(data)) == data
""",
}
COMPILER = """#!/bin/sh
for word; do
    case $word in *.c) echo "$word" >>"$COMPILED" ;; esac
    [ "$word" = "$CHOSEN" ] && extra="-mavx2 -mfma -mbmi2"
done
exec ccache gcc "$@" $extra
"""


def build(sdist: Path, chosen: str) -> Path:
    """The wheel in which one file has the flags. Paths stay the same, so that ccache hits."""
    scratch = sdist.parent
    for name in ("source", "dist", "unpacked"):
        shutil.rmtree(scratch / name, ignore_errors=True)
    shutil.unpack_archive(sdist, scratch / "source")
    env = {"CC": str(scratch / "cc"), "CHOSEN": chosen or "-", "COMPILED": str(scratch / "list")}
    command = [*wheels.PIP, "wheel", "--no-deps", "-w", "dist", *(scratch / "source").iterdir()]
    subprocess.run(command, env=os.environ | env, cwd=scratch, check=True, capture_output=True)
    (wheel,) = (scratch / "dist").iterdir()
    shutil.unpack_archive(wheel, scratch / "unpacked", "zip")
    return wheel


def verdicts(requirement: str, scratch: Path) -> Iterator[str]:
    """The verdict on each build that crashes."""
    download = [*wheels.PIP, "download", "--no-deps", "--no-binary", requirement.split("=")[0]]
    subprocess.run([*download, "-d", scratch, requirement], check=True, capture_output=True)
    (sdist,) = scratch.iterdir()
    (scratch / "cc").write_text(COMPILER)
    (scratch / "cc").chmod(0o755)
    code, path = PROJECTS[requirement], [scratch / "unpacked"]
    if (sound := verdict(build(sdist, ""))) != "passed" or old_cpu.run(code, path):
        sys.exit(f"{requirement} must run and pass as it is. The audit says {sound}.")
    for file in sorted(set((scratch / "list").read_text().splitlines())):
        if "CMakeFiles" in file or "/CMake" in file:
            continue  # CMake's probes of the compiler.
        wheel = build(sdist, file)
        if old_cpu.crashes(code, path):
            print(f"{requirement}, {Path(file).name}: {(found := verdict(wheel))}", flush=True)
            yield found


def main() -> int:
    """Exit 1 if a crashing build passes, or a project has none."""
    tallies = {}
    for requirement in PROJECTS:
        with tempfile.TemporaryDirectory() as scratch:
            tallies[requirement] = Counter(verdicts(requirement, Path(scratch)))
    rows = [(name, *map(it.__getitem__, VERDICTS)) for name, it in tallies.items()]
    print(tabulate(rows, ("", *VERDICTS), "github"))
    return int(any(it["passed"] or not it for it in tallies.values()))


if __name__ == "__main__":
    sys.exit(main())
