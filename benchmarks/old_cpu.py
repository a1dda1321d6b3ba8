"""Runs code against an unpacked wheel under qemu, as a CPU without AVX."""

import os
import resource
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

CPU = "nehalem"


def run(code: str, path: Sequence[Path], *options: str | Path) -> int:
    """The exit status. `path` is all that Python can import from, and `options` go to qemu."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    command = ["qemu-x86_64", "-cpu", CPU.title(), *options, sys.executable, "-SBc", code]
    env = {"PYTHONPATH": os.pathsep.join(map(str, path)), "PYTHONHASHSEED": "0"}
    env |= {"PATH": os.environ["PATH"]}
    return subprocess.run(command, env=env, capture_output=True, check=False).returncode


def crashes(code: str, path: Sequence[Path]) -> bool:
    """Whether it dies with Illegal instruction."""
    return run(code, path) == -signal.SIGILL
