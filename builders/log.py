"""Reads a build's output: how far it is, and why it failed."""

import re
from pathlib import Path

from simdwheel import process
from simdwheel.builders.script import MISSING
from simdwheel.errors import BuildError, SimdwheelError, UnverifiableError
from simdwheel.text import without_colour

_STEP = re.compile(rb"\[ *(\d[\d,]* ?/ ?[\d,]+|\d+%)\]")
# Most telling first.
_ERRORS = (
    re.compile(r"\S:\d+(:\d+)?: (fatal )?error|\(\d+,\d+\): (fatal )?error|^error\[E\d+\]"),
    re.compile(r"undefined reference|^(Fatal )?Error: |^CMake Error|ERROR: |Illegal instruction"),
    re.compile(r"^\S*(cc1\w*|gcc|g\+\+|cc|c\+\+|clang\S*|ld\S*): (fatal )?error|^\w+Error: "),
)
_CONTEXT_LINES = 4


def last_step(output: bytes) -> str | None:
    """The latest counter of Ninja, make or Bazel, such as `12/345`."""
    steps = _STEP.findall(output)
    return steps[-1].decode() if steps else None


def first_error(output: str) -> str:
    """The first compiler error with its context, or else the end of the output."""
    lines = without_colour(output).splitlines()
    for pattern in _ERRORS:
        for number, line in enumerate(lines):
            if pattern.search(line):
                # gfortran gives the place before the message.
                start = max(0, number - _CONTEXT_LINES) if line.startswith("Error: ") else number
                return process.tail("\n".join(lines[start : number + _CONTEXT_LINES]))
    return process.tail("\n".join(lines))


def failure(title: str, log: Path) -> SimdwheelError:
    """The error for a build that ended badly."""
    output = log.read_text(errors="replace")
    if missing := re.findall(rf"^{MISSING} (.*)", output, re.MULTILINE):
        listing = "".join(f"\n  {need.strip()}" for need in missing)
        return UnverifiableError(f"{title} cannot be built without:{listing}")
    advice = ""
    if "Illegal instruction" in output:
        advice = "A program run during the build needs more than this CPU has."
    elif "Killed signal" in output:
        advice = "A compiler was killed, most likely for lack of memory. Try a lower --jobs."
    parts = [f"{title} did not build:", first_error(output), advice, f"The whole log is {log}"]
    return BuildError("\n".join(filter(None, parts)))
