"""Helpers that tests of every area share."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from simdwheel.cpus import host_cpu
from simdwheel.levels import LEVELS

ROOT = Path(__file__).parent.parent
STORED = ROOT / "tests/stored"


def absent(reason):
    """Skip for a user, but fail in CI, which installs everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def need(*tools):
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        absent(f"needs {', '.join(missing)}")


def need_level(name):
    """A CPU cannot be installed, so this skips in CI too."""
    if not host_cpu().runs(LEVELS[name]):
        pytest.skip(f"this CPU cannot run {name}")


def write_tree(folder, files):
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
    return folder


def simdwheel(*args, cwd=None, env=None):
    """Run the command line as a user would. No input may end in a traceback."""
    command = [sys.executable, "-m", "simdwheel", *map(str, args)]
    env = {**os.environ, **(env or {})}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert "\nTraceback (most" not in "\n" + result.stderr, result.stderr
    return result


def simdwheel_json(command, *args, **options):
    """The exit status and the parsed output."""
    result = simdwheel(command, "--format", "json", *args, **options)
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)
