"""Gets published wheels through pip. Only wheels are asked for, so no build is ever started."""

import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from packaging.markers import Marker
from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from simdwheel import process, store, wheels
from simdwheel.errors import UnverifiableError
from simdwheel.progress import say
from simdwheel.verify.audit.inputs import platforms
from simdwheel.verify.audit.inputs.archive import metadata_of
from simdwheel.verify.audit.inputs.items import Item, Unavailable
from simdwheel.verify.audit.inputs.requirements import (
    SOURCE_CODE,
    Locked,
    Wanted,
    parse_requirement,
)

_AT_ONCE = 4


def _attempt(name: str, fetch: Callable[[], Path]) -> Item:
    try:
        return fetch()
    except UnverifiableError as error:
        return Unavailable(name, str(error).strip().rpartition("\n")[2].strip())


def _download(text: str, options: Sequence[str]) -> Item:
    say(f"Downloading {text}")
    found = _attempt(text, lambda: wheels.download(text, options))
    if isinstance(found, Unavailable):
        return Unavailable(text, f"no wheel could be downloaded: {found.reason}")
    return found


def _text(requirement: Requirement) -> str:
    return requirement.url or f"{requirement.name}{requirement.specifier}"


def _options_for(file: str) -> list[str]:
    """The options with which pip picks just this wheel of a release."""
    tag = max(parse_wheel_filename(file)[3], key=str)
    implementation, version = tag.interpreter[:2], tag.interpreter[2:]
    options = [f"--platform={tag.platform}", f"--abi={tag.abi}", "--ignore-requires-python"]
    return [*options, f"--implementation={implementation}", f"--python-version={version}"]


def _fetch_files(files: Iterable[str], fetch: Callable[[str, list[str]], Item]) -> list[Item]:
    """A rebuilt wheel, with a higher build number, hides the first from pip."""
    by_options = {tuple(_options_for(file)): file for file in sorted(files)}
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(lambda it: fetch(it[1], list(it[0])), by_options.items()))


def _dependencies(wheel: Path) -> Iterator[Requirement | str]:
    """What a wheel requires. A string is a requirement that no wheel can meet."""
    with suppress(UnverifiableError):  # The audit of the wheel says what is wrong with it.
        for line in parse_email(metadata_of(wheel))[0].get("requires_dist", ()):
            try:
                yield parse_requirement(line, wheel.parent) or Requirement(line)
            except InvalidRequirement:
                yield line


@dataclass(frozen=True)
class Index:
    """The user's package index, as one kind of machine sees it."""

    platform: str | None = None
    python_version: str | None = None
    all_files: bool = False

    def _options(self, more: Sequence[str]) -> list[str]:
        return [*platforms.pip_options(self.platform, self.python_version), *more]

    def _applies(self, marker: Marker | None, extras: Iterable[str] = ()) -> bool:
        machine = platforms.marker_values(self.platform, self.python_version)
        return not marker or any(marker.evaluate(machine | {"extra": it}) for it in ("", *extras))

    def _release(self, requirement: Requirement, options: Sequence[str]) -> list[Item]:
        """pip has no command that lists files, but its debugging log names each that it sees."""
        command = [*wheels.PIP, "index", "versions", "-vv", *options, "--", requirement.name]
        releases: dict[Version, set[str]] = {}
        for file in map(unquote, re.findall(r"[\w.+!%-]+\.whl", process.capture(command).stdout)):
            with suppress(InvalidWheelFilename):
                name, version, _, _ = parse_wheel_filename(file)
                if name == canonicalize_name(requirement.name):
                    releases.setdefault(version, set()).add(file)
        if not (newest := max(requirement.specifier.filter(releases), default=None)):
            return [Unavailable(_text(requirement), "the index lists no wheel for it")]
        pinned = f"{requirement.name}==={newest}"
        return _fetch_files(
            releases[newest],
            lambda file, tags: _attempt(file, lambda: wheels.download(pinned, [*tags, *options])),
        )

    def _one(self, requirement: Requirement, options: Sequence[str]) -> list[Item]:
        if requirement.url and not parse_requirement(requirement.url, Path()):
            return [Unavailable(requirement.name, SOURCE_CODE)]
        if self.all_files and not requirement.url:
            return self._release(requirement, options)
        return [_download(_text(requirement), self._options(options))]

    def _merged(self, name: str, asked: Sequence[Requirement]) -> Requirement:
        merged = Requirement(name)
        merged.specifier = SpecifierSet(",".join(str(each.specifier) for each in asked))
        merged.extras = {extra for each in asked for extra in each.extras}
        merged.url = next((each.url for each in asked if each.url), None)
        return merged

    def requirements(self, wanted: Wanted, *, dependencies: bool) -> list[Item]:
        """The newest wheels that meet every specifier. Unlike pip, this never backtracks."""
        asked = [each for each in wanted.requirements if self._applies(each.marker)]
        limits = [each for each in wanted.constraints if self._applies(each.marker)]
        others: list[Item] = [Unavailable(line, SOURCE_CODE) for line in wanted.sources]
        found: dict[str, tuple[Requirement, list[Item]]] = {}

        def settle(name: str) -> tuple[Requirement, list[Item]]:
            same = [each for each in (*asked, *limits) if canonicalize_name(each.name) == name]
            merged, items = self._merged(name, same), found.get(name, (None, []))[1]
            if items and (not isinstance(items[0], Path) or _satisfies(items[0], merged)):
                return merged, items
            return merged, self._one(merged, wanted.pip_options)

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            known = -1
            while known < (known := len(asked)):
                names = list(dict.fromkeys(canonicalize_name(each.name) for each in asked))
                found = dict(zip(names, pool.map(settle, names), strict=True))
                for merged, items in found.values() if dependencies else ():
                    for each in _dependencies(items[0]) if isinstance(items[0], Path) else ():
                        if isinstance(each, str):
                            others.append(Unavailable(each, "it is not a valid requirement"))
                        elif each not in asked and self._applies(each.marker, merged.extras):
                            asked.append(each)
        hashes = {str(canonicalize_name(name)): it for name, it in wanted.hashes.items()}
        items = [_if_among(it, hashes.get(name)) for name in found for it in found[name][1]]
        return items + list(dict.fromkeys(others))

    def _locked(self, package: Locked, page: Path, tags: Sequence[str]) -> Item:
        """From the lock's own URL, or else the same bytes from the user's index."""
        pinned = f"{package.name}==={package.version}" if package.version else package.name
        found = _download(pinned, [*tags, "--no-index", f"--find-links={page}", "--retries=0"])
        if isinstance(found, Unavailable) and package.version and package.hashes:
            again = _if_among(
                _attempt(pinned, lambda: wheels.download(pinned, tags)), package.hashes
            )
            return again if isinstance(again, Path) else found
        return found

    def lock(self, packages: Sequence[Locked], groups: frozenset[str]) -> list[Item]:
        """The wheels that a pylock.toml would install."""
        machine = platforms.marker_values(self.platform, self.python_version)
        values: dict[str, str | frozenset[str]] = {**machine, "dependency_groups": groups}

        def fetch(package: Locked) -> list[Item]:
            if not package.wheels:
                return [Unavailable(package.name, SOURCE_CODE)]
            with tempfile.TemporaryDirectory() as folder:
                store.write_text(page := Path(folder, "links.html"), package.links_page())
                if not self.all_files:
                    return [self._locked(package, page, self._options(()))]
                return _fetch_files(package.wheels, lambda _, it: self._locked(package, page, it))

        chosen = [
            each
            for each in packages
            if self.all_files or not each.marker or each.marker.evaluate(values, "lock_file")
        ]
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return [item for items in pool.map(fetch, chosen) for item in items]


def _satisfies(wheel: Path, requirement: Requirement) -> bool:
    return requirement.specifier.contains(wheels.parse_name(wheel).version, prereleases=True)


def _if_among(item: Item, hashes: Iterable[str] | None) -> Item:
    if hashes and isinstance(item, Path) and store.sha256(item) not in hashes:
        return Unavailable(item.name, "its sha256 is not among those listed for it")
    return item
