"""Measures what the shims add to a build's CPU time: `shim_overhead.py [PROJECT] [ROUNDS]`.

Each round builds the project twice at once on each core, so that the two builds of a core meet the
same noise. One has the shims. The other gets the same level through CC and CXX.
"""

import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

from simdwheel.builders import flags, script, sources, tree
from simdwheel.builders.build import build
from simdwheel.builders.plan import Job
from simdwheel.builders.recipes import plan_for
from simdwheel.builders.shim.install import SCRIPTS, write_shims
from simdwheel.matrix.load import load_matrix, revised, shipped_matrix


def start(job: Job, env: Path, folder: Path, core: int, *, shimmed: bool) -> int:
    """Start a build of a fresh copy of the source, and return its process id."""
    source = sources.fetch(job.project.source)
    tree.lay_out(folder, {".": source}, job.project.patches)
    variables = os.environ | job.project.env | {"PATH": f"{env}/bin:{os.environ['PATH']}"}
    command = shlex.join(["python", str(SCRIPTS / "frontend.py"), "out"])
    if shimmed:
        plan = plan_for(job, source)
        job.folder.temp.mkdir(parents=True, exist_ok=True)
        write_shims(job, plan)
        variables |= script.variables(job, plan)
        command = f'sh "$0/install.sh" && . "$0/activate.sh" && {command}'
    else:
        level = flags.gnu_flags(job.level)
        variables |= {"CC": f"gcc {level}", "CXX": f"g++ {level}"}
    words = ["taskset", "-c", str(core), "sh", "-c", command, str(job.folder.shims)]
    quiet = subprocess.DEVNULL
    return subprocess.Popen(words, cwd=folder, env=variables, stdout=quiet, stderr=quiet).pid


def cpu_seconds(pid: int) -> float:
    """Wait for a build, and return the user and system time of all its processes."""
    _, status, usage = os.wait4(pid, 0)
    if status:
        sys.exit("A build failed.")
    return usage.ru_utime + usage.ru_stime


def main(name: str = "pillow-simd", rounds: str = "1") -> None:
    """Print each round, and the mean ratio."""
    matrix = load_matrix(shipped_matrix())
    name, project = matrix.project(name)
    real = Job(name, project, *matrix.variant("avx2"))
    uncached = revised(project, execution=revised(project.execution, cache="none", jobs=1))
    cores, ratios = sorted(os.sched_getaffinity(0)), []
    with build(real) as (_, ledger):  # It leaves an environment with the build's requirements.
        for _ in range(int(rounds)):
            with tempfile.TemporaryDirectory() as scratch:
                pids = []
                for core, shimmed in product(cores, (False, True)):
                    job = replace(real, project=uncached, variant_name=f"overhead-{core}")
                    folder = Path(scratch, f"{core}-{shimmed:d}")
                    pids.append(start(job, real.folder.env, folder, core, shimmed=shimmed))
                seconds = [cpu_seconds(pid) for pid in pids]
            for plain, with_shims in zip(seconds[::2], seconds[1::2], strict=True):
                ratios.append(with_shims / plain)
                print(f"plain {plain:.1f} s, shims {with_shims:.1f} s: {ratios[-1]:.3f}")
    added = statistics.geometric_mean(ratios) - 1
    print(f"The shims add {added:.1%} to the CPU time of {name} ({len(ledger.units)} units).")


if __name__ == "__main__":
    main(*sys.argv[1:])
