"""Works out which versions would replace the culprits, and suit the rest of an environment."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import distributions
from itertools import islice
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from simdwheel.errors import UnverifiableError
from simdwheel.text import plural
from simdwheel.verify.advice.releases import Releases
from simdwheel.verify.advice.resolver import Installed, Search, all_of, name_of, nearest_first
from simdwheel.verify.advice.results import Culprit, Judged, Pin
from simdwheel.verify.audit.inputs.index import Index

# If the holder of a pin has no release that accepts the nearest version, it may accept another.
_TARGETS_TO_TRY = 3
# These publish no sdist, and have a project in the shipped matrix.
_PROJECTS = {"tensorflow": "tensorflow", "tensorflow-cpu": "tensorflow", "torch": "torch"}


def installed_in(sites: Sequence[Path], index: Index) -> dict[str, Installed]:
    """A requirement that is already unmet is left out, as it holds nothing in place."""
    versions: dict[str, Version] = {}
    lines: dict[str, list[str]] = {}
    for package in reversed(list(distributions(path=list(map(str, sites))))):
        with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
            name = canonicalize_name(package.metadata["Name"])
            versions[name], lines[name] = Version(package.version), package.requires or []

    def met(name: str) -> Iterator[Requirement]:
        for line in lines[name]:
            with suppress(ValueError, KeyError, RecursionError, UnverifiableError):
                it = Requirement(line)
                if index.applies(it.marker) and it.specifier.contains(versions[name_of(it)], True):
                    yield Requirement(f"{it.name}{it.specifier}")

    return {name: Installed(version, tuple(met(name))) for name, version in versions.items()}


class Plan:
    """Takes the culprits one at a time, so that one with no cure does not hold up the others."""

    def __init__(self, releases: Releases, installed: Mapping[str, Installed]) -> None:
        self.releases, self.installed = releases, installed
        self.changes: dict[str, Judged] = {}
        self._targets: dict[str, Version] = {}
        self._moving: set[str] = set()

    def _requiring(self, name: str) -> list[tuple[str, Requirement]]:
        pairs = ((holder, each) for holder, it in self.installed.items() for each in it.requires)
        return [(holder, each) for holder, each in pairs if name_of(each) == name != holder]

    def _runnable(self, name: str, *, only_sure: bool) -> Iterator[Version]:
        """First those that the other packages accept."""
        listed = self.releases.versions(name, SpecifierSet())
        near = nearest_first(listed, self.installed[name].version)
        accepted = all_of(each for _, each in self._requiring(name))
        for within in (True, False):
            group = [it for it in near if accepted.contains(it, True) == within]
            for version in self.releases.within_limit(name, group):
                release = self.releases.release(name, version)
                if release.usable and (release.judged.verdict == "passed" or not only_sure):
                    yield version

    def _try(self, name: str, version: Version, holders: set[str]) -> bool:
        targets, moving = self._targets | {name: version}, self._moving | holders
        still = (it for key, it in self.installed.items() if key not in (*moving, *targets))
        search = Search(
            self.releases, [each for it in still for each in it.requires], self.installed
        )
        roots = [*(f"{key}==={it}" for key, it in targets.items()), *sorted(moving)]
        chosen = search.resolve(list(map(Requirement, roots)))
        if chosen is None or any(it.source_only for it in chosen):
            return False
        self._targets, self._moving = targets, moving
        self.changes = {
            it.name: self.releases.release(it.name, it.version).judged
            for it in chosen
            if it.name not in self.installed or self.installed[it.name].version != it.version
        }
        return True

    def _rebuild(self, name: str) -> str:
        version, level = self.installed[name].version, self.releases.cpu.level
        if name in _PROJECTS:
            return f"simdwheel build {level} --project {_PROJECTS[name]} --no-bench"
        has_sdist = self.releases.versions(name, SpecifierSet(f"=={version.public}"), source=True)
        source = f"{name}=={version.public}" if has_sdist else "PATH_TO_ITS_SOURCE"
        return f"simdwheel build {level} --source {source}"

    def _why_none(self, name: str) -> str:
        tried = [it.judged for key, it in self.releases.tried.items() if key[0] == name]
        others = set(self.releases.versions(name, SpecifierSet())) - {self.installed[name].version}
        if not others:
            reason = self.releases.unlisted.get(name)
            return "The index lists no other wheel of it" + (f": {reason}." if reason else ".")
        failed = sum(it.verdict == "failed" for it in tried)
        rest = f", and {len(tried) - failed} could not be verified" if failed < len(tried) else ""
        return f"Of its {plural(len(others), 'other version')}, {failed} were seen to fail{rest}."

    def mend(self, culprit: Culprit, *, only_sure: bool) -> Culprit:
        """`only_sure` passes over the versions about which the audit has a doubt."""
        if (name := str(canonicalize_name(culprit.name))) not in self.installed:
            return replace(culprit, note="Its metadata cannot be read. Install it again.")
        for version in islice(self._runnable(name, only_sure=only_sure), _TARGETS_TO_TRY):
            held = [
                it for it in self._requiring(name) if not it[1].specifier.contains(version, True)
            ]
            pins = tuple(Pin(f"{key} {self.installed[key].version}", str(it)) for key, it in held)
            found = replace(culprit, nearest=self.releases.release(name, version).judged, pins=pins)
            holders = {key for key, _ in held}
            above = holders | {key for it in holders for key, _ in self._requiring(it)}
            if self._try(name, version, holders) or (
                above != holders and self._try(name, version, above)
            ):
                return replace(found, is_mended=True)
            culprit = culprit if culprit.nearest else found
        note = "No set of versions was found that suits the other packages too."
        note = note if culprit.nearest else self._why_none(name)
        return replace(culprit, rebuild=self._rebuild(name), note=note)
