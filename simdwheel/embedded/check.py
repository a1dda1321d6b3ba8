"""Refuses the import on a CPU that lacks the instructions of this build."""

import os

from simdwheel.embedded.cpu import cpu_features


def check(project: str, level: str, needed: "list[str]") -> None:
    """Raise ImportError unless the CPU has every feature."""
    found = cpu_features()
    if found is None and os.path.exists("/proc/cpuinfo"):
        with open("/proc/cpuinfo") as file:
            found = {{"pni": "sse3", "abm": "lzcnt"}.get(it, it) for it in file.read().split()}
        found = found if "sse2" in found else None
    missing = sorted(set(needed) - found) if found is not None else []
    if missing:
        raise ImportError(
            f"This build of {project} needs a CPU with {level}, and this one lacks "
            f"{', '.join(missing)}. Install a build for a lower level."
        )
