"""Gets published wheels through pip. Only wheels are asked for, so no build is ever started."""

import hashlib
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from packaging.markers import EvaluateContext, Marker
from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from simdwheel import process, store, wheels
from simdwheel.errors import UnverifiableError, UsageError
from simdwheel.progress import say
from simdwheel.verify.audit.inputs import platforms
from simdwheel.verify.audit.inputs.archive import metadata_of
from simdwheel.verify.audit.inputs.items import Item, Unavailable
from simdwheel.verify.audit.inputs.requirements import (
    SOURCE_CODE,
    Digest,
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


def _holds(
    marker: Marker | None,
    values: Mapping[str, str | frozenset[str]],
    context: EvaluateContext = "metadata",
) -> bool:
    try:
        return marker is None or marker.evaluate(values, context)
    except (ValueError, KeyError, RecursionError) as error:
        raise UnverifiableError(f"The marker '{marker}' cannot be evaluated: {error}") from error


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


def requirements_of(wheel: Path) -> Iterator[Requirement | str]:
    """What a wheel requires. A string is a requirement that no wheel can meet."""
    with suppress(UnverifiableError):  # The audit of the wheel says what is wrong with it.
        for line in parse_email(metadata_of(wheel))[0].get("requires_dist", ()):
            try:
                yield parse_requirement(line, wheel.parent) or Requirement(line)
            except (ValueError, RecursionError):
                yield line


@dataclass(frozen=True)
class Index:
    """The user's package index, as one kind of machine sees it."""

    platform: str | None = None
    python_version: str | None = None
    all_files: bool = False

    def options(self, more: Sequence[str]) -> list[str]:
        """pip's options for that machine."""
        return [*platforms.pip_options(self.platform, self.python_version), *more]

    def applies(self, marker: Marker | None, extras: Iterable[str] = ()) -> bool:
        """Whether a marker holds on that machine."""
        machine = platforms.marker_values(self.platform, self.python_version)
        return any(_holds(marker, machine | {"extra": it}) for it in ("", *extras))

    def _release(self, requirement: Requirement, options: Sequence[str]) -> list[Item]:
        """pip has no command that lists files, but its debugging log names each that it sees."""
        command = [*wheels.PIP, "index", "versions", "-vv", *options, "--", requirement.name]
        releases: dict[Version, dict[str, str]] = {}
        for url, file in re.findall(
            r"((?:\w+://\S*/)?([\w.+!%-]+\.whl))", process.capture(command).stdout
        ):
            with suppress(UsageError):
                name = wheels.parse_name(Path(unquote(file)))
                if name.project == canonicalize_name(requirement.name):
                    releases.setdefault(Version(name.version), {}).setdefault(unquote(file), url)
        if not (newest := max(requirement.specifier.filter(releases), default=None)):
            return [Unavailable(_text(requirement), "the index lists no wheel for it")]
        pinned, urls = f"{requirement.name}==={newest}", releases[newest]
        variants = sorted(filter(wheels.is_variant, urls))
        return _fetch_files(
            urls.keys() - variants,
            lambda file, tags: _attempt(file, lambda: wheels.download(pinned, [*tags, *options])),
        ) + [_attempt(it, partial(wheels.download_variant, urls[it])) for it in variants]

    def _one(self, requirement: Requirement, options: Sequence[str]) -> list[Item]:
        if requirement.url and not parse_requirement(requirement.url, Path()):
            return [Unavailable(requirement.name, SOURCE_CODE)]
        if self.all_files and not requirement.url:
            return self._release(requirement, options)
        return [_download(_text(requirement), self.options(options))]

    def _listed(self, requirement: Requirement, wanted: Wanted) -> list[Item]:
        """The same, held to the hashes. pip would pass over a better wheel that is not listed."""
        allowed = wanted.hashes.get(requirement.url or canonicalize_name(requirement.name))
        options = wanted.pip_options
        found = [_if_among(it, allowed) for it in self._one(requirement, options)]
        if allowed and not (requirement.url or self.all_files or isinstance(found[0], Path)):
            with tempfile.TemporaryDirectory() as folder, suppress(UnverifiableError):
                hashes = (f"--hash={name}:{value}" for name, value in allowed)
                store.write_text(file := Path(folder, "r"), " ".join([_text(requirement), *hashes]))
                again = [*self.options(options), f"--requirement={file}"]
                return [_if_among(wheels.download(_text(requirement), again), allowed)]
        return found

    def _merged(self, name: str, asked: Sequence[Requirement]) -> Requirement:
        merged = Requirement(name)
        merged.specifier = SpecifierSet(",".join(str(each.specifier) for each in asked))
        merged.extras = {extra for each in asked for extra in each.extras}
        merged.url = next((each.url for each in asked if each.url), None)
        return merged

    def requirements(self, wanted: Wanted, *, dependencies: bool) -> list[Item]:
        """The newest wheels that meet every specifier. Unlike pip, this never backtracks."""
        asked = [each for each in wanted.requirements if self.applies(each.marker)]
        limits = [each for each in wanted.constraints if self.applies(each.marker)]
        others: list[Item] = [Unavailable(line, SOURCE_CODE) for line in wanted.sources]
        found: dict[str, tuple[Requirement, list[Item]]] = {}

        def settle(name: str) -> tuple[Requirement, list[Item]]:
            same = [each for each in (*asked, *limits) if canonicalize_name(each.name) == name]
            merged, items = self._merged(name, same), found.get(name, (None, []))[1]
            if items and (not isinstance(items[0], Path) or _satisfies(items[0], merged)):
                return merged, items
            return merged, self._listed(merged, wanted)

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            known = -1
            while known < (known := len(asked)):
                names = list(dict.fromkeys(canonicalize_name(each.name) for each in asked))
                found = dict(zip(names, pool.map(settle, names), strict=True))
                for merged, items in found.values() if dependencies else ():
                    for each in requirements_of(items[0]) if isinstance(items[0], Path) else ():
                        if isinstance(each, str):
                            others.append(Unavailable(each, "it is not a valid requirement"))
                        elif each not in asked and self.applies(each.marker, merged.extras):
                            asked.append(each)
        # Several lines may each name a file of one package.
        taken = {merged.url for merged, _ in found.values()}
        for each in {it.url: it for it in asked if it.url and it.url not in taken}.values():
            others += self._listed(each, wanted)
        return [it for _, items in found.values() for it in items] + list(dict.fromkeys(others))

    def _locked(self, package: Locked, page: Path, tags: Sequence[str]) -> Item:
        """From the lock's own URL, or else the same bytes from the user's index."""
        pinned = f"{package.name}==={package.version}" if package.version else package.name
        found = _download(pinned, [*tags, "--no-index", f"--find-links={page}", "--retries=0"])
        if isinstance(found, Unavailable) and package.version:
            again = _attempt(pinned, lambda: wheels.download(pinned, tags))
            found = again if again.name in package.hashes and isinstance(again, Path) else found
        for digest in package.hashes.get(found.name, ()):
            found = _if_among(found, {digest})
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
                    return [self._locked(package, page, self.options(()))]
                return _fetch_files(package.wheels, lambda _, it: self._locked(package, page, it))

        chosen = [
            each for each in packages if self.all_files or _holds(each.marker, values, "lock_file")
        ]
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return [item for items in pool.map(fetch, chosen) for item in items]


def _satisfies(wheel: Path, requirement: Requirement) -> bool:
    return requirement.specifier.contains(wheels.parse_name(wheel).version, prereleases=True)


def _matches(wheel: Path, digest: Digest) -> bool:
    with wheel.open("rb") as file:
        return hashlib.file_digest(file, digest[0]).hexdigest() == digest[1]


def _if_among(item: Item, allowed: set[Digest] | None) -> Item:
    if allowed and isinstance(item, Path) and not any(_matches(item, it) for it in allowed):
        algorithms = " or ".join(sorted({name for name, _ in allowed}))
        return Unavailable(item.name, f"its {algorithms} is not among those listed for it")
    return item
