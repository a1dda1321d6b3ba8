"""Has the core analyse all the binaries of one package."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache as remember
from pathlib import Path

from simdwheel import store
from simdwheel.cpus import Cpu
from simdwheel.errors import UnverifiableError
from simdwheel.levels import in_order
from simdwheel.verify.audit.analysis.findings import AnalysedBinary, Reply, fates_in, read_reply
from simdwheel.verify.audit.analysis.judged import JudgedCpus
from simdwheel.verify.audit.analysis.linking import LinkedBinary, connect
from simdwheel.verify.audit.analysis.roots import Narrowing, Root, widest_roots
from simdwheel.verify.audit.inputs.contents import Contents
from simdwheel.verify.audit.python import NativeUses, native_uses
from simdwheel.verify.audit.results import Doubt, ladder_of
from simdwheel.verify.binary.links import Links, read_links
from simdwheel.verify.core import library
from simdwheel.verify.core.workers import CoreError, Record, Workers, decoded, encoded

Roots = Mapping[LinkedBinary, Root]


@dataclass(frozen=True)
class Failure:
    """Why a binary was not analysed."""

    name: str
    reason: str
    arch: str | None = None
    """Set if the reason is that nothing can read this architecture."""


@dataclass(frozen=True)
class Details:
    """What an analysis gives only when it is asked to."""

    reach: bool = False
    functions: tuple[str, ...] = ()


def _binary_records(roots: Roots) -> Iterator[Record]:
    indices = {binary: index for index, binary in enumerate(roots)}
    for binary, root in roots.items():
        may, must = JudgedCpus.mask(root.loaded.may), JudgedCpus.mask(root.loaded.must)
        eligible = JudgedCpus.mask(root.eligible)
        yield ["binary", binary.links.part, binary.stem, may, must, int(root.is_plug_in), eligible]
        for candidates in binary.candidates:
            yield ["library", *(indices[candidate] for candidate in candidates)]


def _with_chooser(
    analysed: AnalysedBinary, widest: Reply, chooser: str, judged: JudgedCpus
) -> AnalysedBinary:
    """Say what it is that keeps CPUs from a binary, or that may."""
    was_required = frozenset().union(*(fate.required for fate in fates_in(widest, judged)))
    doubted = was_required & frozenset().union(*(fate.unresolved for fate in analysed.fates))
    evidence = [
        replace(item, reason=chooser)
        if item.status != "required" and not was_required.isdisjoint(item.features)
        else item
        for item in analysed.evidence
    ]
    # Where the doubt is whether it is loaded, that is one doubt, and not one for each function.
    doubts = [doubt for doubt in analysed.doubts if not doubted.issuperset(doubt.features)]
    if doubted:
        doubts.append(Doubt("(its loading)", in_order(judged.arch, doubted)))
    return replace(
        analysed, evidence=tuple(evidence), doubts=tuple(doubts), checked=analysed.checked | doubted
    )


def _only_doubted(analysed: AnalysedBinary) -> AnalysedBinary:
    evidence = [
        replace(item, status="unresolved") if item.status == "required" else item
        for item in analysed.evidence
    ]
    functions = [
        replace(function, status="unresolved") if function.status == "required" else function
        for function in analysed.functions
    ]
    fates = tuple(fate.only_doubted() for fate in analysed.fates)
    return replace(analysed, fates=fates, evidence=tuple(evidence), functions=tuple(functions))


def _checksum(reply: bytes) -> bytes:
    """What a cached reply begins with, so that a damaged one is never read."""
    return hashlib.sha256(reply).hexdigest().encode()


class Analyser:
    """Analyses any number of packages, for one list of CPUs."""

    def __init__(
        self, workers: Workers, cpus: Sequence[Cpu], *, cache: bool, details: Details
    ) -> None:
        self._workers, self._cache, self._details = workers, cache, details
        self._judged = remember(lambda arch: JudgedCpus(arch, cpus))
        self._cpu_records = remember(lambda arch: encoded(self._judged(arch).records()))

    def analyse(
        self, contents: Contents, progress: Callable[[str], None]
    ) -> tuple[list[AnalysedBinary], list[Failure]]:
        """The binaries that were analysed, and those that were not."""
        by_arch: dict[str, list[LinkedBinary]] = {}
        failures = []
        for name, path in contents.binaries.items():
            try:
                parts = read_links(path, self._workers)
            except CoreError as error:
                failures.append(Failure(name, str(error)))
                continue
            for part in parts:
                if isinstance(part, Links):
                    by_arch.setdefault(part.arch, []).append(LinkedBinary(name, path, part))
                else:
                    reason = f"its architecture, {part.arch}, cannot be audited"
                    failures.append(Failure(name, reason, part.arch))
        analysed = []
        for binaries in by_arch.values():
            progress(binaries[0].name if len(binaries) == 1 else f"{len(binaries)} binaries")
            while binaries:
                try:
                    analysed += self._analyse_program(binaries, contents.sources)
                    break
                except CoreError as error:
                    # One binary that cannot be read leaves the others to be judged without it.
                    failed = list(binaries) if error.file is None else [binaries[error.file]]
                    failures += [Failure(binary.name, str(error)) for binary in failed]
                    binaries = [binary for binary in binaries if binary not in failed]
        return analysed, sorted(failures, key=lambda failure: failure.name)

    def _analyse_program(
        self, binaries: Sequence[LinkedBinary], sources: Mapping[str, bytes]
    ) -> list[AnalysedBinary]:
        judged = self._judged(ladder_of(binaries[0].links.arch))
        connect(binaries)
        uses = native_uses(sources)
        widest = widest_roots(binaries, judged)
        first = self._ask(widest, uses, judged)
        narrowing = Narrowing(first, sources, judged)
        roots = narrowing.narrowed(widest)
        replies = first if roots == widest else self._ask(roots, uses, judged)

        found = []
        for binary, reply in replies.items():
            analysed = read_reply(binary, reply, judged, self._details.functions)
            choosers = [roots[member].chooser for member in (binary, *binary.importers)]
            steering = narrowing.steering(binary, roots[binary], analysed.fates)
            if excuse := steering or narrowing.fallback(binary):
                analysed, choosers = _only_doubted(analysed), [excuse]
            if chooser := next(filter(None, choosers), ""):
                analysed = _with_chooser(analysed, first[binary], chooser, judged)
            found.append(analysed)
        return found

    def _ask(self, roots: Roots, uses: NativeUses, judged: JudgedCpus) -> dict[LinkedBinary, Reply]:
        records: list[Record] = [
            *_binary_records(roots),
            ["called", *sorted(uses.foreign_names)],
            ["called_on_import", *sorted(uses.called_on_import)],
        ]
        if uses.computes_names:
            records.append(["computes_names"])
        if self._details.reach:
            records.append(["want", "reach"])
        if self._details.functions:
            records.append(["want", "functions"])
        request = encoded([["audit"]]) + self._cpu_records(judged.arch) + encoded(records)
        return dict(
            zip(roots, self._replies_to(request, [binary.path for binary in roots]), strict=True)
        )

    def _replies_to(self, request: bytes, files: Sequence[Path]) -> list[Reply]:
        """The cache goes by the binaries' contents, so a wheel and its installed copy share it."""
        saved = None
        with suppress(OSError, ValueError, UnverifiableError):
            if self._cache:
                digests = " ".join([library.version(), *map(store.sha256, files)])
                key = hashlib.sha256(digests.encode() + request).hexdigest()
                saved = store.cache_dir("audits") / f"{key}.reply"
                checksum, _, reply = saved.read_bytes().partition(b"\n")
                if checksum == _checksum(reply):
                    saved.touch()  # The cache is pruned by the time of last use.
                    cached: list[Reply] = decoded(reply)
                    return cached
        reply = self._workers.reply_to(request, files)
        replies: list[Reply] = decoded(reply)
        if saved:
            with suppress(OSError), store.replacing(saved) as temporary:
                temporary.write_bytes(_checksum(reply) + b"\n" + reply)
        return replies
