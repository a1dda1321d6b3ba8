"""Counts how often `simdwheel bench` is wrong where the truth is known.

It builds the embedded demo, compares that wheel with itself, and then compares it with itself
doing 11 units of work in place of 10, which is a true gain of 10%. Meanwhile other processes
keep every CPU but one busy.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from simdwheel import host, process
from simdwheel.matrix.bench import Axes, BenchSettings
from simdwheel.matrix.load import shipped_matrix
from simdwheel.pipeline.measure import Context, compare
from simdwheel.verify.bench.machine_state import idle_ticks
from simdwheel.verify.bench.results import Comparison

WORKLOAD = """
import os
from array import array

import simdwheel_demo

image = array("f", [index % 7 / 7 for index in range(simdwheel_demo.IMAGE_FLOATS)])
units = range(int(os.environ.get("UNITS", 10)))


def run():
    for _ in units:
        scores = simdwheel_demo.classify(image)
    return scores
"""
LOAD = "data = bytearray(64 << 20)\nwhile True: hash(bytes(data))"
MOST_FALSE, FEWEST_FOUND = 2 / 40, 9 / 10
TICKS_PER_SECOND = 100


def summarise(title: str, found: list[Comparison], truth: float) -> Counter[str]:
    """Print one experiment's outcome, and return its verdicts."""
    verdicts = Counter[str](each.verdict for each in found)
    speedups = [each.speedup for each in found if each.speedup]
    intervals = [each.interval for each in found if each.interval]
    print(f"{title}: {', '.join(f'{count} {name}' for name, count in verdicts.most_common())}")
    if speedups:
        print(
            f"  speedups {min(speedups):.3f} to {max(speedups):.3f}, median {median(speedups):.3f};"
            f" {sum(low <= truth <= high for low, high in intervals)} of {len(found)} intervals"
            f" hold {truth:g}; median width {median(high - low for low, high in intervals):.3f}"
        )
    return verdicts


def main() -> int:
    """Exit 1 if there are too many false verdicts, or too few gains found."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--same", type=int, default=40, help="comparisons of a build with itself")
    parser.add_argument("--gains", type=int, default=10, help="comparisons with a true gain")
    parser.add_argument("--pairs", type=int, default=BenchSettings().pairs)
    parser.add_argument("--seconds", type=float, help="per run (default: as in bench)")
    parser.add_argument("--no-load", action="store_true", help="the machine is busy already")
    args = parser.parse_args()
    usual = BenchSettings(pairs=args.pairs, seconds=args.seconds)
    gain = usual.overlaid(BenchSettings(axes=Axes(env=({"UNITS": "11"}, {"UNITS": "10"}))))

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        context, workload = Context("demo", shipped_matrix(), folder / "dist"), folder / "units.py"
        workload.write_text(WORKLOAD)
        build = [sys.executable, "-m", "simdwheel", "build", "sse2", "--no-bench"]
        subprocess.run(build, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        cpus = host.usable_cpus()
        for _ in [] if args.no_load else cpus[1:]:
            stack.enter_context(process.started([sys.executable, "-c", LOAD]))

        def once(settings: BenchSettings, *sides: str) -> Comparison:
            report = compare(
                *sides, workload=workload, settings=settings, context=context, profile=False
            )
            return report.comparisons[0]

        start, idle = time.monotonic(), idle_ticks()
        same = [once(usual, "sse2", "sse2") for _ in range(args.same)]
        gains = [once(gain, "sse2") for _ in range(args.gains)]
        ticks = TICKS_PER_SECOND * (time.monotonic() - start) * len(cpus)
        busy = 1 - sum(now - idle[cpu] for cpu, now in idle_ticks().items() if cpu in cpus) / ticks

    print(f"{host.machine().cpu}, {len(cpus)} CPUs, {busy:.0%} busy; {args.pairs} pairs each")
    null, real = summarise("A build with itself", same, 1), summarise("A true gain", gains, 1.1)
    wrong = null["faster"] + null["slower"] + null["invalid"]
    return int(wrong > MOST_FALSE * args.same or real["faster"] < FEWEST_FOUND * args.gains)


if __name__ == "__main__":
    sys.exit(main())
