"""Wheel files: their names, and getting published ones through pip."""

import re
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from simdwheel import process, store
from simdwheel.errors import UsageError

PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input")
_VARIANT = re.compile(r"([^-]+-[^-]+(?:-\d[^-]*)?-[^-\d][^-]*-[^-]+-[^-]+)-[a-z0-9_.]+\.whl")


@dataclass(frozen=True)
class WheelName:
    """What a wheel's file name says about it."""

    project: str
    version: str
    python: str | None
    """The one CPython version that it is for, such as `3.6`; None if it suits several."""
    tags: frozenset[Tag] = frozenset()

    @property
    def release(self) -> str:
        """The version without its local part, which tells the variants of a release apart."""
        return self.version.partition("+")[0]


def parse_name(wheel: Path) -> WheelName:
    """Read a wheel's file name."""
    # A wheel variant has its label where the platform would be. No build tag begins with a letter.
    labelled = _VARIANT.fullmatch(wheel.name)
    try:
        project, version, _, found = parse_wheel_filename(
            f"{labelled[1]}.whl" if labelled else wheel.name
        )
    except InvalidWheelFilename as error:
        raise UsageError(f"{wheel}: {error}") from error
    exact = {tag.interpreter for tag in found if tag.abi.startswith("cp")}
    tag = exact.pop() if len(exact) == 1 else None
    return WheelName(project, str(version), tag and f"{tag[2]}.{tag[3:]}", found)


def is_pinned(requirement: str) -> bool:
    """Whether a requirement names one release, so that what it means cannot change."""
    return bool(re.fullmatch(r"[\w.\[\], -]+===?\s*[\w.+!]+\s*", requirement))


def suits(wheel: Path, python: str) -> bool:
    """Whether a CPython version, such as `3.12`, installs a wheel on the wheel's own platform."""
    theirs, version = parse_name(wheel).tags, tuple(map(int, python.split(".")[:2]))
    platforms, abi = [tag.platform for tag in theirs], "cp{}{}".format(*version)
    ours = chain(
        cpython_tags(version, [abi, f"{abi}m"], platforms),
        compatible_tags(version, abi, platforms),
    )
    return not theirs.isdisjoint(ours)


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
