"""Checks that the audit finds each function that a compiler has kept, in real C projects.

An optimising compiler drops a static function that nothing refers to, and every other function is
exported here. So a function that the audit holds to be out of reach shows a reference that its scan
has missed. Each project is built with each toolchain, and audited with its symbols and without.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tabulate import tabulate

from benchmarks.oracles import judge
from benchmarks.oracles.traces import outside
from simdwheel import audit, process, store
from simdwheel.builders import sources
from simdwheel.matrix.source import SourceSpec

_ARM_CLANG = "clang --target=aarch64-linux-gnu -fuse-ld=lld"
_TOOLCHAINS = (
    *("gcc -O2", "gcc -O2 -mcmodel=large", "clang -O2", "clang -Os -fuse-ld=lld"),
    *("aarch64-linux-gnu-gcc -O2", "aarch64-linux-gnu-gcc -Os", f"{_ARM_CLANG} -O2"),
    f"{_ARM_CLANG} -Oz",
)
_FUNCTION = re.compile(r"(?m)^(\w+) (?!0+ )\w+ t (\S+)$")


@dataclass(frozen=True)
class Project:
    """Some C files of an sdist."""

    requirement: str
    files: str
    flags: str = ""


_PROJECTS = (
    Project("lupa==2.6", "third-party/lua54/onelua.c", "-DMAKE_LIB"),
    Project(
        "cmarkgfm==2024.1.14",
        "third_party/cmark/*/*.c",
        "-Igenerated/unix -Ithird_party/cmark/src -Ithird_party/cmark/extensions",
    ),
)


def built(project: Project, toolchain: str, cache: Path) -> Path:
    """The project as a library, from the cache if it is there."""
    library = cache / "references" / f"{store.fingerprint(repr(project), toolchain)[:8]}.so"
    if not library.exists():
        tree = sources.fetch(SourceSpec(requirement=project.requirement))
        command = [*toolchain.split(), *project.flags.split(), "-shared", "-fPIC"]
        with store.replacing(library) as scratch:
            files = sorted(tree.glob(project.files))
            failure = f"Could not build {project.requirement}"
            process.check([*command, *files, "-o", scratch], failure, cwd=tree)
    return library


def static_functions(library: Path) -> dict[int, str]:
    """The name of each, by its address."""
    listing = subprocess.check_output(["llvm-nm", "--print-size", library], text=True)
    return {int(address, 16): name for address, name in _FUNCTION.findall(listing)}


def missed_in(library: Path, cpu: str) -> Iterator[str]:
    """The static functions that the audit holds to be out of reach."""
    functions, stripped = static_functions(library), library.with_suffix(".stripped.so")
    subprocess.run(["llvm-strip", library, "-o", stripped], check=True)
    for path in (library, stripped):
        (target,) = audit(path, cpu=cpu, reach=True, cache=False).targets
        for address in outside(functions, target.binaries[0].reach[cpu]):
            yield f"{functions[address]} in {path}"


def main() -> int:
    """Exit 1 if any function was missed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="where builds are kept")
    cache = judge.folder_of(parser.parse_args())
    rows = []
    for toolchain in _TOOLCHAINS:
        cpu = "cortex_a53" if "aarch64" in toolchain else "haswell"
        libraries = [built(project, toolchain, cache) for project in _PROJECTS]
        missed = [name for library in libraries for name in missed_in(library, cpu)]
        print(*(f"WRONG: {name}\n" for name in missed), sep="", end="", flush=True)
        rows.append((toolchain, sum(map(len, map(static_functions, libraries))), len(missed)))
    print(tabulate(rows, ("Toolchain", "Static functions", "Missed"), "github"))
    return 1 if any(missed for *_, missed in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
