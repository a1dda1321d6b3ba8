"""Tells which CPUs a wheel needs, without running any of its code."""

import hashlib
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache as remember
from pathlib import Path
from typing import Self

from simdwheel import __version__, embedded, levels, store
from simdwheel.cpus import Cpu, parse_cpu
from simdwheel.errors import NothingSelectedError, UnverifiableError, UsageError
from simdwheel.progress import activity
from simdwheel.store import AnyPath
from simdwheel.verify.audit import acceptance, loading
from simdwheel.verify.audit.evaluation.lanes import Lanes
from simdwheel.verify.audit.inputs.contents import Contents, from_files
from simdwheel.verify.audit.inputs.items import Item, Package, Unavailable
from simdwheel.verify.audit.inputs.selection import Selection
from simdwheel.verify.audit.queries import BASELINE, Questions, platform_cpus
from simdwheel.verify.audit.results import AuditCheck, AuditReport, Requirement, Target, ladder_of
from simdwheel.verify.audit.summary import summarise
from simdwheel.verify.audit.workers.pool import Workers
from simdwheel.verify.audit.workers.schedule import analyse_all
from simdwheel.verify.binary.formats.magic import HEAD, format_of

_log = logging.getLogger(__name__)
_BIG = 8 << 20

Progress = Callable[[str], None]


@remember
def analyser_version() -> str:
    """A digest of the code that makes a verdict, so that no change can leave one stale."""
    trees = (Path(__file__).parent, Path(__file__).parent.with_name("binary"))
    files = [
        Path(levels.__file__),
        *sorted(Path(embedded.__file__).parent.glob("*.py")),
        *(file for tree in trees for file in sorted(tree.rglob("*.py"))),
    ]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files)) + __version__.encode()).hexdigest()


@contextmanager
def _scratch() -> Iterator[Path]:
    # /tmp may be memory, which a CUDA wheel would fill.
    try:
        folder = tempfile.TemporaryDirectory(dir=store.cache_dir("scratch"))
    except OSError:
        folder = tempfile.TemporaryDirectory(prefix="simdwheel-")
    with folder as name:
        yield Path(name)


class Auditor:
    """Audits any number of things with one set of workers. What cannot be read is in `errors`."""

    def __init__(self, *, cache: bool = True, cpus: Sequence[Cpu] = ()) -> None:
        self._cache, self._cpus = cache, tuple(dict.fromkeys(cpus))
        self._workers = Workers()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._workers.close()

    def item(self, item: Item) -> Sequence[Target]:
        """One target for each architecture in it."""
        if isinstance(item, Unavailable):
            return [Target(item.name, "", None, Requirement(), errors=(item.reason,))]
        return self._package(item) if isinstance(item, Package) else self._file(item)

    def _file(self, path: Path) -> Sequence[Target]:
        try:
            with path.open("rb") as file:
                head = file.read(HEAD)
        except OSError as error:
            return self.item(Unavailable(path.name, error.strerror or "it cannot be read"))

        def read(cleanup: ExitStack, progress: Progress) -> Contents:
            if format_of(head):
                return Contents({path.name: path})
            if not head.startswith(b"PK") and path.suffix.lower() not in (".whl", ".zip"):
                raise UnverifiableError("it is not a wheel, nor an ELF, PE or Mach-O binary")
            from simdwheel.verify.audit.inputs.archive import unpack

            if path.stat().st_size > _BIG:
                self._workers.warm_up()
            contents = unpack(path, cleanup.enter_context(_scratch()), progress)
            if path.suffix.lower() != ".whl" and not contents.binaries and not contents.errors:
                raise UnverifiableError("it is an archive that holds no binary, and not a wheel")
            return contents

        targets = self._audit(path.name, store.sha256(path), read)
        if format_of(head) and targets[0].arch is None and not targets[0].errors:
            reason = "it is an object file, GPU code or debugging data, which no CPU loads"
            return [replace(targets[0], errors=(reason,))]
        return targets

    def with_libraries(self, wheel: Path) -> Sequence[Target]:
        """A wheel that the user has built, with the libraries that it takes from this machine."""
        from simdwheel.verify.audit.inputs import archive, outside

        targets = self._file(wheel)
        if not any(target.external for target in targets):
            return targets
        with _scratch() as scratch:
            contents = archive.unpack(wheel, scratch, lambda _: None)
            found = outside.find(
                contents.binaries.values(), {Path(it).name for it in contents.binaries}
            )
            contents.binaries |= {str(path): path for path in found}
            key = store.fingerprint([(path, store.sha256(path)) for path in found])
            sha256 = targets[0].sha256
            return self._audit(wheel.name, sha256, lambda *_: contents, key) if found else targets

    def _package(self, package: Package) -> Sequence[Target]:
        contents = from_files(package.root, package.files)
        digest = hashlib.sha256(repr(contents.errors).encode())
        for member, path in contents.binaries.items():
            digest.update(f"{member!a} {store.sha256(path)}\n".encode())
        for member, text in contents.sources.items():
            digest.update(f"{member!a} {len(text)}\n".encode() + text)
        return self._audit(package.name, digest.hexdigest(), lambda cleanup, progress: contents)

    def _audit(
        self,
        name: str,
        sha256: str,
        read: Callable[[ExitStack, Progress], Contents],
        more: str = "",
    ) -> Sequence[Target]:
        saved = None
        if self._cache:
            with suppress(OSError, UnverifiableError):
                asked = [(it.name, it.arch, sorted(it.features)) for it in self._cpus]
                key = store.fingerprint(analyser_version(), name, repr(asked), more)
                saved = store.cache_dir("audits") / f"{sha256}-{key}.json"
                if saved.exists():
                    _log.debug("%s has a cached audit: %s", name, saved)
                    return store.load(saved, AuditReport).targets
        blank = Target(name, sha256, None, Requirement())
        with ExitStack() as cleanup, activity(f"Auditing {name}") as progress:
            try:
                contents = read(cleanup, progress)
            except UnverifiableError as error:
                return [replace(blank, errors=(str(error),))]
            # Getting ready to write JSON takes as long as a small analysis, so the two overlap.
            cleanup.enter_context(ThreadPoolExecutor(1)).submit(store.adapter, AuditReport)
            units, failures = analyse_all(contents, self._workers, progress, self._cpus)
            for arch in {unit.links.arch for unit in units}:
                mine, lanes = (
                    [it for it in units if it.links.arch == arch],
                    Lanes(ladder_of(arch), self._cpus),
                )
                loading.settle(
                    mine, contents.sources, lanes, lambda job: self._workers.analyse(job, progress)
                )
        blank = replace(blank, errors=tuple(contents.errors))
        targets = tuple(summarise(blank, units, failures, self._cpus))
        # An error may be this machine's, such as a lack of memory.
        if saved and not any(target.errors for target in targets):
            with suppress(OSError):
                store.save(saved, AuditReport(targets))
        return targets


def _log_evidence(targets: Sequence[Target]) -> None:
    for binary in (binary for target in targets for binary in target.binaries):
        for it in binary.evidence:
            place = f"{binary.path}, {it.function} at {it.address:#x}"
            _log.debug("%s: %s is %s, as %s", place, ", ".join(it.features), it.status, it.reason)


def _listed(values: str | Sequence[str]) -> Sequence[str]:
    return [values] if isinstance(values, str) else values


def audit(
    *targets: AnyPath,
    requirements: Sequence[AnyPath] = (),
    environments: Sequence[AnyPath | None] = (),
    max_level: str | Sequence[str] = (),
    expect: str | Sequence[str] = (),
    libraries: str | Sequence[str] = (),
    cpu: str | Sequence[str] = (),
    platform: str | None = None,
    python_version: str | None = None,
    all_files: bool = False,
    dependencies: bool | None = None,
    cache: bool = True,
    strict: bool = False,
    accepted: AnyPath | None = None,
) -> AuditReport:
    """Audit wheels, binaries, folders and requirements, as `simdwheel audit` does.

    A target that cannot be read has `errors`. An environment of None is the active one.
    """
    if not (targets or requirements or environments):
        raise UsageError("Name a wheel, binary, folder or requirement, or use -r or --env.")
    if libraries and not expect:
        raise UsageError("--library limits --expect, so give that too.")
    questions = Questions(
        [levels.parse_level(name) for name in _listed(max_level) if name.lower() != BASELINE],
        [levels.parse_level(name) for name in _listed(expect)],
        _listed(libraries),
        [parse_cpu(name) for name in _listed(cpu)],
        strict,
        BASELINE in map(str.lower, _listed(max_level)),
    )
    reviewed = acceptance.read(Path(accepted)) if accepted else ()
    selection = Selection(platform, python_version, all_files, dependencies)
    if not (items := selection.of(targets, requirements, environments)):
        raise NothingSelectedError("There is no wheel, package or binary to audit.")
    found: list[Target] = []
    checks: list[AuditCheck] = []
    with Auditor(
        cache=cache, cpus=[*questions.cpus, *(platform_cpus() if questions.baseline else ())]
    ) as auditor:
        for item in items:
            parts = [acceptance.apply(it, reviewed) for it in auditor.item(item)]
            # A copy, such as that in a package index, adds nothing.
            if parts[0] not in found:
                _log_evidence(parts)
                found += parts
                checks += questions.checks(parts)
    return AuditReport(tuple(found), tuple(checks))
