"""Wheel files: their names, and getting published ones through pip."""

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from simdwheel import process, store
from simdwheel.errors import UsageError

PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input")


@dataclass(frozen=True)
class WheelName:
    """What a wheel's file name says about it."""

    project: str
    version: str
    python: str | None
    """The one CPython version that it is for, such as `3.6`; None if it suits several."""


def parse_name(wheel: Path) -> WheelName:
    """Read a wheel's file name."""
    try:
        project, version, _, tags = parse_wheel_filename(wheel.name)
    except InvalidWheelFilename as error:
        raise UsageError(f"{wheel}: {error}") from error
    exact = {tag.interpreter for tag in tags if tag.abi.startswith("cp")}
    tag = exact.pop() if len(exact) == 1 else None
    return WheelName(project, str(version), tag and f"{tag[2]}.{tag[3:]}")


def download(requirement: str, pip_options: Sequence[str] = ()) -> Path:
    """Fetch one published wheel with the user's index settings. It runs none of its code."""
    folder = store.cache_dir("wheels")
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        options = ["--no-deps", "--only-binary", ":all:", "-d", scratch, *pip_options]
        process.check(
            [*PIP, "download", *options, "--", requirement],
            f"No wheel could be downloaded for {requirement}",
        )
        (wheel,) = Path(scratch).iterdir()
        home = store.cache_dir("wheels", store.sha256(wheel)[:16])
        return wheel.replace(home / wheel.name)
