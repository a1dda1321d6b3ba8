"""Tells which CPUs a wheel needs, without running any of its code."""

import hashlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache as remember
from pathlib import Path
from typing import Self

from simdwheel import __version__, levels, store
from simdwheel.errors import UnverifiableError, UsageError
from simdwheel.progress import activity
from simdwheel.verify.findings import AuditReport, Requirement, Target
from simdwheel.verify.formats.magic import HEAD, format_of
from simdwheel.verify.inputs.contents import Contents, from_files
from simdwheel.verify.linking import analyse_all
from simdwheel.verify.summary import summarise
from simdwheel.verify.workers import Workers

_ANALYSER = ("formats/*.py", "decode/*.py", "dispatch/*.py", "inputs/*.py", "*.py")

Progress = Callable[[str], None]


@remember
def analyser_version() -> str:
    """A digest of the code that makes a verdict, so that no change can leave one stale."""
    here = Path(__file__).parent
    files = [Path(levels.__file__), *(file for glob in _ANALYSER for file in sorted(here.glob(glob)))]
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

    def __init__(self, *, cache: bool = True) -> None:
        self._cache = cache
        self._workers = Workers()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._workers.close()

    def file(self, path: Path) -> Sequence[Target]:
        """The targets of a wheel or a binary."""
        try:
            with path.open("rb") as file:
                head = file.read(HEAD)
        except OSError as error:
            raise UsageError(f"{path}: {error.strerror}") from error

        def read(cleanup: ExitStack, progress: Progress) -> Contents:
            if format_of(head):
                return Contents({path.name: path})
            if not head.startswith(b"PK") and path.suffix.lower() not in (".whl", ".zip"):
                raise UnverifiableError("it is not a wheel, nor an ELF, PE or Mach-O binary")
            from simdwheel.verify.inputs.archive import unpack

            contents = unpack(path, cleanup.enter_context(_scratch()), progress)
            if path.suffix.lower() != ".whl" and not contents.binaries and not contents.errors:
                raise UnverifiableError("it is an archive that holds no binary, and not a wheel")
            return contents

        targets = self._audit(path.name, store.sha256(path), read)
        if format_of(head) and targets[0].arch is None and not targets[0].errors:
            reason = "it is an object file, GPU code or debugging data, which no CPU loads"
            return [replace(targets[0], errors=(reason,))]
        return targets

    def files(self, name: str, root: Path, files: Sequence[Path]) -> Sequence[Target]:
        """The targets of files that belong together: an installed package, or a folder."""
        contents = from_files(root, files)
        digest = hashlib.sha256(repr(contents.errors).encode())
        for member, path in contents.binaries.items():
            digest.update(f"{member!a} {store.sha256(path)}\n".encode())
        for member, text in contents.sources.items():
            digest.update(f"{member!a} {len(text)}\n".encode() + text)
        return self._audit(name, digest.hexdigest(), lambda cleanup, progress: contents)

    def _audit(
        self, name: str, sha256: str, read: Callable[[ExitStack, Progress], Contents]
    ) -> Sequence[Target]:
        saved = None
        if self._cache:
            with suppress(OSError, UnverifiableError):
                key = store.fingerprint(analyser_version(), name)
                saved = store.cache_dir("audits") / f"{sha256}-{key}.json"
                if saved.exists():
                    return store.load(saved, AuditReport).targets
        blank = Target(name, sha256, None, Requirement())
        with ExitStack() as cleanup, activity(f"Auditing {name}") as progress:
            try:
                contents = read(cleanup, progress)
            except UnverifiableError as error:
                return [replace(blank, errors=(str(error),))]
            units, failures = analyse_all(contents, self._workers, progress)
        blank = replace(blank, errors=tuple(contents.errors))
        targets = tuple(summarise(blank, units, failures, contents.sources))
        # An error may be this machine's, such as a lack of memory.
        if saved and not any(target.errors for target in targets):
            with suppress(OSError):
                store.save(saved, AuditReport(targets))
        return targets


def audit_file(path: Path, *, cache: bool = True) -> AuditReport:
    """Audit a wheel or a single binary."""
    with Auditor(cache=cache) as auditor:
        return AuditReport(tuple(auditor.file(path)))
