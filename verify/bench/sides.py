"""The things that are compared, and installing each in an environment of its own."""

import os
import shutil
import sys
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from simdwheel import envs, store, wheels
from simdwheel.errors import UnverifiableError, UsageError
from simdwheel.progress import say

# These were compiled against NumPy 1 and do not say so, so pip would pair them with NumPy 2.
_NEEDS_NUMPY_1 = {
    "tflite-runtime": SpecifierSet("<2.16"),
    "tensorflow": SpecifierSet("<2.16"),
    "tensorflow-cpu": SpecifierSet("<2.16"),
    "torch": SpecifierSet("<2.3"),
}
# The pip that comes with these predates today's wheel tags, and would compile every dependency.
_LAST_PIP = {(3, 6): "pip==21.3.1", (3, 7): "pip==24.0"}


@dataclass(frozen=True)
class Side:
    """A wheel, a requirement or an existing interpreter: exactly one of the three."""

    label: str
    wheel: Path | None = None
    requirement: str | None = None
    interpreter: Path | None = None
    level: str | None = None
    """The level that it was built at. A CPU that lacks it does not run it."""
    python: str | None = None
    """The Python to install into, as a version or a path. A wheel's name usually tells."""
    facts: Mapping[str, str] = field(default_factory=dict)
    """Such as the compiler. A fact that differs between two sides earns a warning."""

    def __post_init__(self) -> None:
        if sum(map(bool, (self.wheel, self.requirement, self.interpreter))) != 1:
            raise UsageError(f"{self.label}: a side is one wheel, requirement or interpreter.")

    @cached_property
    def file(self) -> Path | None:
        """Its wheel. A requirement is downloaded once, so that every run has the same one."""
        if not self.requirement:
            return self.wheel
        version = envs.python_version(envs.find_python(self.python))
        other = version != sys.version_info[:2]
        say(f"Fetching {self.requirement}")
        options = ["--python-version={}.{}".format(*version)] if other else []
        return wheels.download(self.requirement, options)

    @cached_property
    def sha256(self) -> str | None:
        """Of its wheel."""
        return store.sha256(self.file) if self.file else None


@dataclass(frozen=True)
class Installed:
    """A side that is ready to run. An existing interpreter has no wheel, so no more is known."""

    interpreter: Path
    sha256: str | None = None
    project: str | None = None
    members: frozenset[str] = frozenset()
    """The wheel's files, by their paths under site-packages."""
    import_path: tuple[str, ...] = ()


def parse_side(text: str, python: str | None = None) -> Side:
    """The side that a word on the command line names."""
    path = Path(text).expanduser()
    if text.endswith(".whl") and "://" not in text:
        if not path.is_file():
            raise UsageError(f"{text}: no such wheel.")
        wheels.parse_name(path)
        return Side(text, wheel=path.absolute(), python=python)
    if text.rstrip("0123456789.") in ("python", "pypy") and (found := shutil.which(text)):
        return Side(text, interpreter=Path(found))
    # Not resolved: a virtual environment's python is a link to one that lacks its packages.
    interpreter = (path / "bin" / "python" if path.is_dir() else path).absolute()
    if interpreter.is_file() and os.access(interpreter, os.X_OK):
        return Side(text, interpreter=interpreter)
    with suppress(InvalidRequirement):
        if not text.endswith((".py", ".zip", ".tar.gz")):
            return Side(text, requirement=str(Requirement(text)), python=python)
    raise UsageError(f"'{text}' is not a variant, a wheel, a requirement or a Python interpreter.")


def members_of(wheel: Path) -> frozenset[str]:
    """A wheel's files, by their paths under site-packages."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile as error:
        raise UnverifiableError(f"{wheel} is not a readable wheel: {error}") from error
    return frozenset(
        name.split("/", 2)[-1] if name.partition("/")[0].endswith(".data") else name
        for name in names
    )


def unstated_requirements(wheel: Path) -> list[str]:
    """What a wheel needs beside it, and does not say."""
    name = wheels.parse_name(wheel)
    releases = _NEEDS_NUMPY_1.get(name.project)
    return ["numpy<2"] if releases and releases.contains(name.version, True) else []


def _beside(interpreter: Path, requirements: Sequence[str]) -> tuple[str, ...]:
    """Folders with those of the packages that an interpreter lacks."""
    present = envs.packages(interpreter) if requirements else {}
    return tuple(
        str(envs.overlay(interpreter, each))
        for each in requirements
        if canonicalize_name(Requirement(each).name) not in present
    )


def install(side: Side, requires: Sequence[str], without_deps: Sequence[str] = ()) -> Installed:
    """Install the side's wheel beside `requires`. An existing interpreter is never changed."""
    if (wheel := side.file) is None:
        assert side.interpreter
        folders = _beside(side.interpreter, [*requires, *without_deps])
        return Installed(side.interpreter, import_path=folders)
    name, members = wheels.parse_name(wheel), members_of(wheel)
    python = envs.find_python(side.python or name.python)
    extras = Requirement(side.requirement).extras if side.requirement else set()
    packages: list[str | Path] = [wheel, *requires, *unstated_requirements(wheel)]
    if extras:
        packages.append(f"{name.project}[{','.join(sorted(extras))}]")
    installs: list[Sequence[str | Path]] = [packages]
    if last_pip := _LAST_PIP.get(envs.python_version(python)):
        installs.insert(0, [last_pip])
    if without_deps:
        installs.append(["--no-deps", *without_deps])
    return Installed(envs.environment(python, installs), side.sha256, name.project, members)
