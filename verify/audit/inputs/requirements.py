"""Reads requirements files and pylock.toml. Nothing is downloaded here."""

import html
import os
import re
import shlex
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement

from simdwheel.errors import UsageError
from simdwheel.text import read_text

SOURCE_CODE = "it is source code, which an audit never builds"

_LONG_OPTIONS = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable"}
_LONG_OPTIONS |= {"-i": "--index-url", "-f": "--find-links"}
_FOR_PIP = ("--index-url", "--extra-index-url", "--find-links", "--trusted-host")
_FLAGS_FOR_PIP = ("--no-index", "--pre")
_IRRELEVANT = ("--require-hashes", "--prefer-binary", "--only-binary", "--use-feature")
_ARCHIVE = re.compile(r"(?i)\.(zip|tar|tgz|tbz|txz|tlz|tar\.\w+)(\[.*\])?$")


@dataclass
class Wanted:
    """What some requirements files ask for."""

    requirements: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    pip_options: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    """Lines that name a folder, an sdist or a repository."""
    hashes: dict[str, set[str]] = field(default_factory=dict)
    """The sha256 digests that the line of a package allows, by its name as written."""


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
                if digests := re.findall(r"--hash[=\s]+sha256:(\w+)", line):
                    into.hashes.setdefault(requirement.name, set()).update(digests)
            elif not constraints:
                into.sources.append(line)
        except (InvalidRequirement, ValueError) as error:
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
    hashes: frozenset[str]

    def links_page(self) -> str:
        """A page from which pip can pick the wheel for a platform."""
        return "".join(f'<a href="{html.escape(url)}"></a>\n' for url in self.wheels.values())


def _locked(package: dict[str, Any], folder: Path) -> Locked:
    wheels, hashes = {}, set()
    for file in [*package.get("wheels", ()), *filter(None, [package.get("archive")])]:
        url = (folder / file["path"]).absolute().as_uri() if "path" in file else file["url"]
        if (name := unquote(urlsplit(url).path.rpartition("/")[2])).endswith(".whl"):
            digest = file.get("hashes", {}).get("sha256")
            wheels[name] = f"{url}#sha256={quote(digest)}" if digest else url
            hashes |= {digest} if digest else set()
    marker = Marker(package["marker"]) if "marker" in package else None
    version = package.get("version")
    return Locked(Requirement(package["name"]).name, version, marker, wheels, frozenset(hashes))


def read_lock(path: Path) -> tuple[list[Locked], frozenset[str]]:
    """The packages of a pylock.toml, and the dependency groups that it installs by default."""
    try:
        lock = tomllib.loads(read_text(path))
        if str(lock["lock-version"]).partition(".")[0] != "1":
            raise ValueError(f"lock-version {lock['lock-version']} is not known")
        packages = [_locked(package, path.parent) for package in lock["packages"]]
        return packages, frozenset(lock.get("default-groups", ()))
    except KeyError as error:
        raise UsageError(f"{path} is not a pylock.toml: it lacks the key {error}.") from error
    except (ValueError, TypeError, AttributeError, InvalidMarker) as error:
        raise UsageError(f"{path} is not a valid pylock.toml: {error}") from error
