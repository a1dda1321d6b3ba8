"""Chooses versions that suit one another and the CPU, with the resolver that pip uses."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import resolvelib
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from simdwheel import wheels
from simdwheel.verify.advice.releases import Releases

_MOST_ROUNDS = 2000
# What a version requires if the CPU cannot run it. So it is audited only when it is to be chosen.
_ANOTHER_CPU = Requirement("another-cpu")

_Key = tuple[str, frozenset[str]]
"""A package with extras is resolved as another one, which requires the plain package."""


class Installed(NamedTuple):
    """A package that is there already, and those of its requirements that are met."""

    version: Version
    requires: tuple[Requirement, ...]


class Candidate(NamedTuple):
    """One version of a package."""

    name: str
    extras: frozenset[str]
    version: Version
    url: str | None = None
    source_only: bool = False
    """It has no wheel, so neither its code nor its requirements are known."""


def name_of(requirement: Requirement) -> str:
    """Its canonical name."""
    return canonicalize_name(requirement.name)


def all_of(requirements: Iterable[Requirement]) -> SpecifierSet:
    """What meets each of some requirements."""
    return SpecifierSet([it for each in requirements for it in each.specifier])


def nearest_first(versions: Sequence[Version], start: Version) -> list[Version]:
    """Newer and older ones in turn."""
    newer = sorted(it for it in versions if it > start)
    older = sorted((it for it in versions if it < start), reverse=True)
    steps = [*enumerate(newer), *enumerate(older)]
    return [version for _, version in sorted(steps, key=lambda it: it[0])]


@dataclass
class Search(resolvelib.AbstractProvider[Requirement, Candidate, _Key]):
    """Prefers the installed version and then those near it, or else the newest."""

    releases: Releases
    constraints: Sequence[Requirement] = ()
    installed: Mapping[str, Installed] = field(default_factory=dict)
    dependencies: bool = True
    _order: dict[_Key, int] = field(default_factory=dict)

    def identify(self, requirement_or_candidate: Requirement | Candidate) -> _Key:
        it = requirement_or_candidate
        key = ("" if it is _ANOTHER_CPU else canonicalize_name(it.name), frozenset(it.extras))
        self._order.setdefault(key, len(self._order))
        return key

    def get_preference(self, identifier: _Key, *_: Any, **__: Any) -> int:
        # Breadth first, so that what the user named gets its newest version.
        return self._order[identifier]

    def _candidates(self, key: _Key, asked: Sequence[Requirement]) -> Iterator[Candidate]:
        name, wanted = key[0], all_of(asked)
        if url := next((it.url for it in asked if it.url), None):
            if (file := Path(unquote(urlsplit(url).path))).suffix != ".whl":
                yield Candidate(*key, Version("0"), url, source_only=True)
            elif wanted.contains(version := Version(wheels.parse_name(file).version), True):
                yield Candidate(*key, version, url)
            return
        if (present := self.installed.get(name)) and wanted.contains(present.version, True):
            yield Candidate(*key, present.version)
        versions = self.releases.versions(name, wanted)
        versions = nearest_first(versions, present.version) if present else versions
        yield from (Candidate(*key, it) for it in self.releases.within_limit(name, versions))
        if not versions:
            for version in self.releases.versions(name, wanted, source=True)[:1]:
                yield Candidate(*key, version, source_only=True)

    def find_matches(
        self,
        identifier: _Key,
        requirements: Mapping[_Key, Iterator[Requirement]],
        incompatibilities: Mapping[_Key, Iterator[Candidate]],
    ) -> Callable[[], Iterator[Candidate]] | list[Candidate]:
        if not (name := identifier[0]):
            return []
        asked = [
            it for key in {identifier, (name, frozenset())} for it in requirements.get(key, ())
        ]
        asked += [it for it in self.constraints if name_of(it) == name]
        ruled_out = set(incompatibilities[identifier])
        return lambda: (it for it in self._candidates(identifier, asked) if it not in ruled_out)

    def is_satisfied_by(self, requirement: Requirement, candidate: Candidate) -> bool:
        same_file = requirement.url in (None, candidate.url)
        return same_file and requirement.specifier.contains(candidate.version, True)

    def get_dependencies(self, candidate: Candidate) -> list[Requirement]:
        name, extras, version, url, source_only = candidate
        present = self.installed.get(name)
        requires: Sequence[Requirement] = ()
        if present and present.version == version:
            requires = present.requires
        elif not source_only:
            if not (release := self.releases.release(name, version, url)).usable:
                return [_ANOTHER_CPU]
            requires = release.requires if self.dependencies else ()
        found = [it for it in requires if self.releases.index.applies(it.marker, extras)]
        self.releases.expect({name_of(it) for it in found if not it.url} - self.installed.keys())
        plain = Requirement(f"{name} @ {url}" if url else f"{name}==={version}")
        return [plain, *found] if extras else found

    def resolve(self, roots: Sequence[Requirement]) -> dict[Candidate, list[str]] | None:
        """Each choice, with the packages that require it. None if there is no way."""
        self.releases.expect({name_of(it) for it in roots if not it.url} - self.installed.keys())
        reporter: resolvelib.BaseReporter[Requirement, Candidate, _Key] = resolvelib.BaseReporter()
        try:
            result = resolvelib.Resolver(self, reporter).resolve(roots, _MOST_ROUNDS)
        except resolvelib.ResolutionImpossible:
            return None
        except resolvelib.ResolutionTooDeep:
            self.releases.cut_short.update(map(name_of, roots))
            return None
        parents: dict[str, set[str]] = {}
        for key in result.mapping:
            above = (it[0] for it in result.graph.iter_parents(key) if it)
            parents.setdefault(key[0], set()).update(it for it in above if it != key[0])
        chosen = sorted(result.mapping.items(), key=lambda it: self._order[it[0]])
        return {it: sorted(parents[it.name]) for _, it in chosen if not it.extras}
