"""Plants one AVX instruction in real wheels, where their workload runs it, and audits them.

It runs the wheels' code, and needs Python 3.11 and qemu-user. An SSE move that the workload
executed is re-encoded with a VEX prefix of the same length. Only mutants that crash count.
"""

import argparse
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import corpus
import old_cpu
from tabulate import tabulate

from simdwheel import audit, store, wheels

WHEELS = [
    "MarkupSafe-2.1.5",
    "numpy-1.26.4",
    "chroma_hnswlib-0.7.6",
    "pillow-10.4.0",
    "pydantic_core-2.23.4",
    "simsimd-6.2.1",
    "usearch-2.12.0",
    "zstandard-0.23.0",
    "blis-0.7.11",
    "soxr-0.5.0",
    "sqlite_vec-0.1.9",
    "rapidfuzz-3.9.7",
    "pybase64-1.4.0",
    "isal-1.7.1",
    "stringzilla-3.10.5",
    "pycryptodome-3.20.0",
    "fasttext_wheel-0.9.2",
    "cachebox-6.2.1",
    "orjson-3.9.1",
    "blake3-0.4.1",
    "pysimdjson-6.0.2",
    "cryptography-43.0.1",
    "kornia_rs-0.1.10",
    "autobahn-25.10.2",
]
FEWEST_MUTANTS, FEWEST_WHEELS = 300, 15
VERDICTS = ("failed", "unverified", "passed")
VEX = {"66": b"\xc5\xf9", "f3": b"\xc5\xfa", "f2": b"\xc5\xfb"}
_MOVE = re.compile(r"^0x(\w+): +(66|f3|f2) 0f (?:10|11|28|29|6e|6f|7e|7f|d6) ", re.MULTILINE)
_MAPPING = re.compile(r"^(\w+)-(\w+) \S+ (\w+) \S+ \d+ +(/.*)$", re.MULTILINE)
Site = tuple[Path, int, bytes]


def executed_moves(code: str, path: list[Path], scratch: Path) -> Iterator[Site]:
    """The file, offset and VEX prefix of each SSE move of the wheel that its workload runs."""
    log, maps = scratch / "log", scratch / "maps"
    code += f"\nopen({str(maps)!r}, 'w').write(open('/proc/self/maps').read())"
    if old_cpu.run(code, path, "-d", "in_asm", "-D", log):
        print(f"Left out, as its workload fails here with no fault planted: {code[:40]}")
        return
    moves = {(int(address, 16), prefix) for address, prefix in _MOVE.findall(log.read_text())}
    for *numbers, name in _MAPPING.findall(maps.read_text()):
        start, end, offset = (int(it, 16) for it in numbers)
        for address, prefix in moves if Path(name).is_relative_to(path[0]) else ():
            if start <= address < end:
                yield Path(name), address - start + offset, VEX[prefix]


def verdict(wheel: Path) -> str:
    """What the audit says of a wheel on the old CPU."""
    (check,) = audit(wheel, cpu=old_cpu.CPU).checks
    return check.verdict


def mutant_verdicts(entry: corpus.Entry, wheel: Path, seed: int, scratch: Path) -> Iterator[str]:
    """The verdict on each crashing mutant of a wheel, in a seeded order."""
    path = [scratch / "wheel", scratch / "dependencies"]
    shutil.unpack_archive(wheel, path[0], "zip")
    if entry.extra_deps:
        install = [*wheels.PIP, "install", "--no-deps", "--target", path[1], *entry.extra_deps]
        subprocess.run(install, check=True, capture_output=True)
    assert entry.workload
    sites = sorted(executed_moves(entry.workload, path, scratch))
    for file, offset, prefix in random.Random(seed).sample(sites, len(sites)):
        sound = file.read_bytes()
        file.write_bytes(sound[:offset] + prefix + sound[offset + len(prefix) :])
        if old_cpu.crashes(entry.workload, path):
            packed = Path(shutil.make_archive(str(scratch / "mutant"), "zip", path[0]))
            if (found := verdict(packed.replace(scratch / wheel.name))) == "passed":
                print(f"Passed: {file.relative_to(path[0])}, at offset {offset:#x}", flush=True)
            yield found
        file.write_bytes(sound)


def main() -> int:
    """Exit 1 if a mutant passes, or there are too few."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=WHEELS, help="how file names begin")
    parser.add_argument("--wheels", type=Path, default=store.cache_dir("corpus"))
    parser.add_argument("--each", type=int, default=20, help="the most mutants of one wheel")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rows, total = [], Counter[str]()
    for name in args.names:
        entry = next(it for it in corpus.read() if it.filename.startswith(name) and it.workload)
        # Where the sound wheel does not pass, neither could a mutant, so that would show nothing.
        if (sound := verdict(wheel := entry.fetch(args.wheels))) != "passed":
            print(f"Left out: {name}, which is {sound} with no fault planted.")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            verdicts = mutant_verdicts(entry, wheel, args.seed, Path(scratch))
            tally = Counter(it for _, it in zip(range(args.each), verdicts, strict=False))
        print(name, dict(tally), file=sys.stderr)
        rows += [(name, *map(tally.__getitem__, VERDICTS))] * bool(tally)
        total += tally
    print(tabulate([*rows, ("All", *map(total.__getitem__, VERDICTS))], ("", *VERDICTS), "github"))
    return int(total["passed"] > 0 or total.total() < FEWEST_MUTANTS or len(rows) < FEWEST_WHEELS)


if __name__ == "__main__":
    sys.exit(main())
