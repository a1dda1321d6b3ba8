"""Reads requirements files and pylock.toml. Nothing is downloaded here."""

import hashlib
import html
import os
import re
import shlex
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker
from packaging.pylock import Package, Pylock, PylockValidationError
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from simdwheel.errors import UsageError
from simdwheel.text import read_text

SOURCE_CODE = "it is source code, which an audit never builds"

_LONG_OPTIONS = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable"}
_LONG_OPTIONS |= {"-i": "--index-url", "-f": "--find-links"}
_FOR_PIP = ("--index-url", "--extra-index-url", "--find-links", "--trusted-host")
_FLAGS_FOR_PIP = ("--no-index", "--pre")
_IRRELEVANT = ("--require-hashes", "--prefer-binary", "--only-binary", "--use-feature")
_ARCHIVE = re.compile(r"(?i)\.(zip|tar|tgz|tbz|txz|tlz|tar\.\w+)(\[.*\])?$")


Digest = tuple[str, str]
"""An algorithm and its value."""


def _digest(algorithm: str, value: str) -> Digest:
    name = algorithm.lower()
    if name not in hashlib.algorithms_guaranteed or name.startswith("shake"):
        raise ValueError(f"'{algorithm}' is not a hash algorithm")
    return name, value.lower()


@dataclass
class Wanted:
    """What some requirements files ask for."""

    requirements: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    pip_options: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    """Lines that name a folder, an sdist or a repository."""
    hashes: dict[str, set[Digest]] = field(default_factory=dict)
    """The digests that a line allows: by its URL, or else by its package's canonical name."""


def parse_requirement(text: str, folder: Path) -> Requirement | None:
    """A requirement, or a wheel's path or URL as one. None if it could only be built."""
    place, _, marker = (part.strip() for part in text.partition(";"))
    file = unquote(urlsplit(place).path if "://" in place else place).replace("\\", "/")
    if (wheel := re.fullmatch(r"(.*\.whl)(\[.*\])?", file)) and not re.match(r"[^/]+@", place):
        path = folder / wheel[1] if (folder / wheel[1]).exists() else Path(wheel[1]).absolute()
        url = place if "://" in place else path.absolute().as_uri()
        text = f"{path.name.partition('-')[0]}{wheel[2] or ''} @ {url}"
        text += f" ; {marker}" if marker else ""
    elif _ARCHIVE.search(place) or re.match(r"\.|[^@\s]*[/\\]", place):
        return None
    requirement = Requirement(text)
    is_source = requirement.url and not urlsplit(requirement.url).path.endswith(".whl")
    return None if is_source else requirement


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each logical line with its number, as pip joins them and fills in variables."""
    pending = ""
    for number, raw in enumerate([*read_text(path).split("\n"), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", raw).rstrip()
        if line.endswith("\\"):
            pending += line[:-1]
        elif whole := (pending + line).strip():
            pending = ""
            yield number, re.sub(r"\$\{(\w+)\}", lambda it: os.environ.get(it[1], it[0]), whole)


def _options(line: str) -> Iterator[tuple[str, str]]:
    words = iter(shlex.split(line.replace("\\", "/")))
    for word in words:
        short = word[:2] in _LONG_OPTIONS
        name, value = (_LONG_OPTIONS[word[:2]], word[2:]) if short else word.partition("=")[::2]
        takes_value = name not in (*_FLAGS_FOR_PIP, "--require-hashes", "--prefer-binary")
        yield name, value or (next(words, "") if takes_value else "")


def _take_options(line: str, chain: tuple[Path, ...], into: Wanted) -> None:
    folder = chain[-1].parent
    for name, value in _options(line):
        if name in ("--requirement", "--constraint"):
            read_requirements(folder / value, into, chain, constraints=name == "--constraint")
        elif name == "--editable":
            into.sources.append(value)
        elif name == "--no-binary":
            into.sources.append(f"{name} {value}")
        elif name == "--find-links" and (folder / value).exists():
            into.pip_options.append(f"{name}={(folder / value).absolute()}")
        elif name in (*_FOR_PIP, *_FLAGS_FOR_PIP):
            into.pip_options.append(f"{name}={value}" if value else name)
        elif name not in _IRRELEVANT:
            raise ValueError(f"{name} is not an option of requirements files")


def read_requirements(
    path: Path, into: Wanted, chain: tuple[Path, ...] = (), *, constraints: bool = False
) -> None:
    """Add a file, and those that it includes, to `into`."""
    if path.resolve() in map(Path.resolve, chain):
        raise UsageError(f"{path} includes itself.")
    for number, line in _lines(path):
        try:
            if line.startswith("-"):
                _take_options(line, (*chain, path), into)
            elif requirement := parse_requirement(re.split(r"\s+--", line)[0], path.parent):
                (into.constraints if constraints else into.requirements).append(requirement)
                key = requirement.url or canonicalize_name(requirement.name)
                for given in re.findall(r"--hash[=\s]+(\S*)", line):
                    digest = _digest(*given.strip("'\"").partition(":")[::2])
                    into.hashes.setdefault(key, set()).add(digest)
            elif not constraints:
                into.sources.append(line)
        except (ValueError, RecursionError) as error:
            reason = str(error).partition("\n")[0]
            raise UsageError(f"{path}:{number}: '{line[:80]}' is not valid: {reason}") from error


@dataclass(frozen=True)
class Locked:
    """One package of a pylock.toml."""

    name: str
    version: str | None
    marker: Marker | None
    wheels: dict[str, str]
    """The URL of each wheel, by its file name."""
    hashes: dict[str, set[Digest]]
    """Those of each wheel, by its file name."""

    def links_page(self) -> str:
        """A page from which pip can pick the wheel for a platform."""
        return "".join(f'<a href="{html.escape(url)}"></a>\n' for url in self.wheels.values())


def _locked(package: Package, folder: Path) -> Locked:
    wheels, hashes = {}, {}
    for file in [*(package.wheels or ()), *([package.archive] if package.archive else ())]:
        url = (folder / file.path).absolute().as_uri() if file.path else file.url or ""
        if (name := unquote(urlsplit(url).path.rpartition("/")[2])).endswith(".whl"):
            parse_wheel_filename(name)
            known = (it for it in file.hashes.items() if it[0] in hashlib.algorithms_guaranteed)
            wheels[name] = url
            hashes[name] = {_digest(*it) for it in list(known) or file.hashes.items()}
    version = str(package.version) if package.version else None
    return Locked(package.name, version, package.marker, wheels, hashes)


def read_lock(path: Path) -> tuple[list[Locked], frozenset[str]]:
    """The packages of a pylock.toml, and the dependency groups that it installs by default."""
    try:
        # Nothing rests on who wrote it.
        lock = Pylock.from_dict({"created-by": "", **tomllib.loads(read_text(path))})
        packages = [_locked(package, path.parent) for package in lock.packages]
    except (PylockValidationError, ValueError, RecursionError) as error:
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise UsageError(f"{path} is not a valid pylock.toml: {reason}") from error
    return packages, frozenset(lock.default_groups or ())
