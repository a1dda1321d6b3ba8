"""Pythons of other systems and CPUs. `.ci/hosts.sh` sets up the first two."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support import absent, need


def hosts():
    if not os.environ.get("SIMDWHEEL_TEST_HOSTS"):
        absent("needs SIMDWHEEL_TEST_HOSTS set to a folder that .ci/hosts.sh has filled")
    return Path(os.environ["SIMDWHEEL_TEST_HOSTS"])


def arm(cpu="max"):
    need("qemu-aarch64")
    return ["qemu-aarch64", "-cpu", cpu, "-L", "/usr/aarch64-linux-gnu", hosts() / "arm/bin/python"]


def windows():
    need("wine")
    prefix = f"WINEPREFIX={hosts() / 'wine'}"
    # wine 8's own C runtime lacks functions that NumPy calls, and its debugger waits for ever.
    libraries = "WINEDLLOVERRIDES=ucrtbase=n,b;winedbg.exe=d"
    return ["env", prefix, libraries, "WINEDEBUG=-all", "wine", hosts() / "windows/python.exe"]


def x86(cpu):
    need("qemu-x86_64")
    return ["qemu-x86_64", "-cpu", cpu, sys.executable]


def printed(python, code, cwd, **env):
    """The words that some code prints. Under wine, each standard stream must be a pipe."""
    options = {"input": "", "capture_output": True, "text": True, "env": os.environ | env}
    result = subprocess.run([*python, "-c", code], cwd=cwd, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()
