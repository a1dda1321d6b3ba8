"""The releases that an index has for one machine, each downloaded and audited when asked about."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from simdwheel import process, store, wheels
from simdwheel.cpus import Cpu
from simdwheel.errors import Exit, UnverifiableError, UsageError, worst
from simdwheel.progress import say
from simdwheel.verify.advice.results import Judged
from simdwheel.verify.audit.auditor import Auditor
from simdwheel.verify.audit.inputs.index import Index, requirements_of
from simdwheel.verify.audit.queries import Answer, runs_on
from simdwheel.verify.audit.results import Target, ladder_of, verdict_of

MAX_VERSIONS, MAX_MEGABYTES = 12, 2000
_LISTINGS_AT_ONCE = 2


@dataclass(frozen=True)
class Limits:
    """How far a search may go."""

    versions: int = MAX_VERSIONS
    """Of one package, under one set of requirements."""
    megabytes: int = MAX_MEGABYTES
    """No download starts once this much has been fetched."""

    def __post_init__(self) -> None:
        if self.versions < 1 or self.megabytes < 0:
            raise UsageError("--max-versions must be 1 or more, and --max-megabytes 0 or more.")


class Release(NamedTuple):
    """One version, and what it requires."""

    judged: Judged
    usable: bool
    """Whether it was audited, and may be recommended."""
    requires: tuple[Requirement, ...] = ()


def own_code(targets: Sequence[Target], cpu: Cpu) -> list[Target]:
    """Those of a package that a CPU could load. Some bundle helpers for every architecture."""
    return [it for it in targets if ladder_of(it.arch or cpu.arch) == ladder_of(cpu.arch)]


def judge(targets: Sequence[Target], cpu: Cpu, *, strict: bool = False) -> Answer:
    """Whether a CPU runs all of some targets."""
    answers = [runs_on(it, cpu, strict=strict) for it in targets]
    status = worst(it.exit_code for it in answers)
    nothing = Answer(Exit.PASSED, f"It holds no code for {cpu.arch}.")
    return next((it for it in answers if it.exit_code == status), nothing)


class Releases:
    """Remembers each answer, so a search may ask again freely."""

    def __init__(
        self,
        index: Index,
        auditor: Auditor,
        cpu: Cpu,
        limits: Limits,
        *,
        pip_options: Sequence[str] = (),
        strict: bool = False,
    ) -> None:
        self.index, self.auditor, self.cpu, self.limits = index, auditor, cpu, limits
        self.tried: dict[tuple[str, Version], Release] = {}
        self.unlisted: dict[str, str] = {}
        """pip's reason, for each package of which it lists nothing."""
        self.cut_short: set[str] = set()
        """The packages that had more versions to try than the limit allows."""
        self._other_python: dict[tuple[str, Version], Release] = {}
        """Listed only because the index does not give their Requires-Python."""
        self._options, self._strict, self._fetched = index.options(pip_options), strict, 0
        self._listings: dict[tuple[str, bool], Future[list[Version]]] = {}
        self._pool = ThreadPoolExecutor(_LISTINGS_AT_ONCE)

    def close(self) -> None:
        """Drop the listings that were never needed."""
        self._pool.shutdown(cancel_futures=True)

    def _list(self, name: str, source: bool) -> list[Version]:
        """pip leaves out yanked files, and those for other machines."""
        kind = "--no-binary=:all:" if source else "--only-binary=:all:"
        command = [*wheels.PIP, "index", "versions", "--pre", kind, *self._options, "--", name]
        result, found = process.capture(command, env={**os.environ, "PIP_QUIET": "0"}), []
        listed = re.search(r"(?m)^Available versions: (.*)", result.stdout)
        for text in listed[1].split(",") if listed else ():
            with suppress(InvalidVersion):
                found.append(Version(text))
        if not listed:
            self.unlisted[name] = result.stderr.strip().rpartition("\n")[2].removeprefix("ERROR: ")
        return sorted(found, reverse=True)

    def _listing(self, name: str, source: bool) -> "Future[list[Version]]":
        if (name, source) not in self._listings:
            self._listings[name, source] = self._pool.submit(self._list, name, source)
        return self._listings[name, source]

    def expect(self, names: Iterable[str]) -> None:
        """Start on listings that will be asked for."""
        for name in names:
            self._listing(name, False)

    def versions(self, name: str, wanted: SpecifierSet, *, source: bool = False) -> list[Version]:
        """Those that have a wheel, or an sdist, newest first."""
        listed = self._listing(name, source).result()
        return list(wanted.filter(listed, prereleases="--pre" in self._options or None))

    def within_limit(self, name: str, versions: Iterable[Version]) -> Iterator[Version]:
        """The first of some versions. One that proves to be for another Python is not counted."""
        counted = 0
        for version in versions:
            if counted == self.limits.versions:
                self.cut_short.add(name)
                return
            yield version
            counted += (name, version) not in self._other_python

    def pin(self, name: str, version: Version) -> str:
        """`==1.0` is met by `1.0+avx2` too, which installers prefer."""
        listed = self._listing(name, False).result()
        has_local = any(it.local and it.public == str(version) for it in listed)
        return f"{name}{'===' if has_local else '=='}{version}"

    def _download(self, requirement: str) -> Path:
        """pip keeps a file that is already in the folder, unless the index gives another hash."""
        settings = {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
        folder = store.cache_dir(
            "releases", store.fingerprint(requirement, self._options, settings)
        )
        with store.locked(folder):
            before = set(folder.iterdir())
            if not before and self._fetched >= self.limits.megabytes * 10**6:
                raise UnverifiableError("it was not downloaded, as --max-megabytes was reached")
            options = ["--no-deps", "--only-binary=:all:", "-d", str(folder), *self._options]
            command = [*wheels.PIP, "download", *options, "--", requirement]
            env = {**os.environ, "PIP_QUIET": "0", "PYTHONUTF8": "1"}
            output = process.check(command, "It could not be downloaded", env=env)
            named = re.search(r"(?m)^ *(Saved|File was already downloaded) (.*\.whl)\s*$", output)
            if not named:
                raise UnverifiableError("pip did not say which file it downloaded")
            wheel = folder / Path(named[2]).name
            # A local file has no hash, and may have been rebuilt under its name.
            is_local = bool(re.search(r"(?m)^Processing ", output))
            if not (is_local and wheel in before):
                self._fetched += 0 if wheel in before else wheel.stat().st_size
                return wheel
            shutil.rmtree(folder)
        return self._download(requirement)

    def _audited(self, name: str, version: Version, requirement: str) -> Release:
        try:
            wheel = self._download(requirement)
        except UnverifiableError as error:
            reason = str(error).strip().rpartition("\n")[2].strip()
            return Release(Judged(name, str(version), "unverified", reason), False)
        targets = self.auditor.item(wheel)
        mine = own_code(targets, self.cpu) or ([] if wheel.stem.endswith("-any") else targets)
        answer = judge(mine, self.cpu, strict=self._strict)
        message = answer.message.replace(wheel.name, f"{name} {version}")
        is_doubted = answer.exit_code == Exit.UNVERIFIED and not any(it.errors for it in mine)
        usable = answer.exit_code == Exit.PASSED or (is_doubted and not self._strict)
        requires = tuple(it for it in requirements_of(wheel) if isinstance(it, Requirement))
        judged = Judged(name, str(version), verdict_of(answer.exit_code), message)
        return Release(judged, usable, requires)

    def release(self, name: str, version: Version, url: str | None = None) -> Release:
        """Audit one version, or the wheel at a URL."""
        if release := self.tried.get(key := (name, version)) or self._other_python.get(key):
            return release
        say(f"Auditing {name} {version}")
        release = self._audited(name, version, url or f"{name}==={version}")
        is_for_another = "requires a different Python" in release.judged.message
        (self._other_python if is_for_another and not url else self.tried)[key] = release
        return release
