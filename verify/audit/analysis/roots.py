"""Decides which CPUs load each binary that Python or the user loads, and not just another binary.

At first every such root is taken to be loaded on every CPU. Python is evaluated only for those
which then lead a CPU to code that it lacks.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from simdwheel.levels import NEARLY_UNIVERSAL, level_needed
from simdwheel.verify.audit.analysis.findings import Fate, Reply, fates_in
from simdwheel.verify.audit.analysis.judged import JudgedCpus
from simdwheel.verify.audit.analysis.linking import LinkedBinary
from simdwheel.verify.audit.loading import PackageLoading, by_glibc
from simdwheel.verify.audit.python import NativeResults, OnCpus


@dataclass(frozen=True)
class Root:
    """How one binary comes to be loaded, other than by being linked to."""

    loaded: OnCpus
    eligible: frozenset[int]
    """The CPUs for which the dynamic loader can pick it at all."""
    is_plug_in: bool = False
    """Whether only the native code that holds its name opens it."""
    chooser: str = ""
    """What keeps other CPUs from it."""


def widest_roots(binaries: Sequence[LinkedBinary], judged: JudgedCpus) -> dict[LinkedBinary, Root]:
    """Each binary that nothing else loads is loaded on every CPU, and so is each module."""
    roots = {}
    for binary in binaries:
        is_importable = binary.links.is_module and binary.name.endswith((".so", ".pyd"))
        # Libraries may link to each other in a ring, which nothing outside it links to.
        is_root = is_importable or all(user in binary.libraries for user in binary.importers)
        by_level = by_glibc(binary.name, judged.cpus)
        eligible = by_level.cpus.may if by_level else judged.all
        loaded = OnCpus.certainly(eligible if is_root else ())
        roots[binary] = Root(loaded, eligible, chooser=by_level.reason if by_level else "")
    return roots


def _native_results(replies: Mapping[LinkedBinary, Reply]) -> NativeResults:
    return {
        binary.name: {
            method: [None if values is None else frozenset(values) for values in by_cpu]
            for method, by_cpu in reply["results"].items()
        }
        for binary, reply in replies.items()
        if reply["asks_cpu"]
    }


class Narrowing:
    """Works out the real roots, from what the core found with the widest."""

    def __init__(
        self,
        replies: Mapping[LinkedBinary, Reply],
        sources: Mapping[str, bytes],
        judged: JudgedCpus,
    ) -> None:
        self._replies, self._judged = replies, judged
        # The first CPU lacks even what all real ones have.
        self._fates = {binary: fates_in(reply, judged) for binary, reply in replies.items()}
        self._met = {
            binary: frozenset().union(*(fate.met() for fate in fates[1:]))
            for binary, fates in self._fates.items()
        }
        self._lost = {0}
        """The CPUs that are known to fail on import. Nothing more is worked out for their sake."""
        names = [binary.name for binary in replies]
        binary_format = next(iter(replies)).links.format
        results = _native_results(replies)
        self._loading = PackageLoading(sources, names, judged.cpus, binary_format, results)

    def _rank_of(self, binaries: Iterable[LinkedBinary]) -> int:
        met = frozenset().union(*(self._met[binary] for binary in binaries))
        return level_needed(self._judged.arch, met).rank

    def _is_faulty(self, binary: LinkedBinary) -> bool:
        """Whether it, or a library that it brings, leads some CPU to code that it lacks."""
        cpus = self._judged.all - self._lost
        own = [library for library in binary.libraries if self._is_to_blame(binary, library, cpus)]
        return any(self._fates[member][cpu].met() for member in (binary, *own) for cpu in cpus)

    def _is_to_blame(self, binary: LinkedBinary, library: LinkedBinary, cpus: Set[int]) -> bool:
        """Whether keeping CPUs from a binary might change the verdict on one of its libraries."""
        # Test programs come by the dozen, with names that any Python file may hold.
        if binary.links.is_program:
            return all(user.links.is_program for user in library.importers)
        # A doubt in a library that a module uses too is not worth a second analysis of it all.
        is_shared = any(
            module.links.is_module and module is not binary and library in module.libraries
            for module in self._replies
        )
        has_required = any(self._fates[library][cpu].required for cpu in cpus)
        return binary.links.is_module or has_required or not is_shared

    def _requires_more(self, binary: LinkedBinary) -> bool:
        """Whether it, or a library that it brings, is sure to fail on a real CPU."""
        return any(
            fate.required - NEARLY_UNIVERSAL
            for member in (binary, *binary.libraries)
            for fate in self._fates[member]
        )

    def _has_plainer_twin(self, binary: LinkedBinary) -> bool:
        """Whether another binary has the same exports, and needs a lower level."""
        digest, rank = (
            self._replies[binary]["exports_digest"],
            self._rank_of([binary, *binary.libraries]),
        )
        return bool(digest) and any(
            reply["exports_digest"] == digest and self._rank_of([other, *other.libraries]) < rank
            for other, reply in self._replies.items()
        )

    def narrowed(self, widest: Mapping[LinkedBinary, Root]) -> dict[LinkedBinary, Root]:
        """How each binary really comes to be loaded."""
        roots = {}
        # A module that refuses some CPUs is the main one, as in NumPy, and settles the others.
        for binary in sorted(widest, key=lambda binary: not self._replies[binary]["refused"]):
            roots[binary] = root = self._narrowed(binary, widest[binary])
            refused = self._judged.members(self._replies[binary]["refused"])
            self._lost |= refused & root.loaded.must
        return {binary: roots[binary] for binary in widest}

    def _narrowed(self, binary: LinkedBinary, widest: Root) -> Root:
        if not self._is_faulty(binary):
            return widest
        if fused := self._loading.by_the_fused_loader(binary.name):
            return replace(widest, loaded=fused.cpus, chooser=fused.reason)
        if not widest.loaded.may or binary.importers:
            return widest
        cpus, chooser = self._loading.by_python(binary.name)
        if chooser:
            # A doubt about its loading adds nothing to doubts about its code.
            if cpus.may >= widest.loaded.may and not self._requires_more(binary):
                return widest
            return replace(widest, loaded=cpus & widest.loaded, chooser=chooser)
        if self._loading.is_named_by_python(binary.name):
            return widest
        if self._replies[binary]["is_named"] and not binary.links.is_module:
            return replace(
                widest, is_plug_in=True, chooser="native code chooses whether to open it"
            )
        # Native code may put together the name of one of several builds of a plug-in.
        asks_cpu = any(reply["asks_cpu"] for reply in self._replies.values())
        if asks_cpu and self._has_plainer_twin(binary):
            chooser = "it has a twin for older CPUs, but the code that picks one was not found"
            return replace(widest, loaded=OnCpus(widest.loaded.may), chooser=chooser)
        return widest

    def fallback(self, binary: LinkedBinary) -> str:
        """Why it is merely a doubt that a module refuses some CPUs. Empty if it is not."""
        reply = self._replies[binary]
        real_cpus = self._judged.mask(self._judged.all - {0})
        # A CPU that is refused never gets to call anything.
        may_crash = any(
            (cpus & ~reply["refused"] | reply["at_load"].get(feature, 0)) & real_cpus
            for feature, cpus in reply["required"].items()
            if feature not in NEARLY_UNIVERSAL
        )
        return self._loading.fallback(binary.name) if reply["refused"] and not may_crash else ""

    def steering(self, binary: LinkedBinary, root: Root, fates: Sequence[Fate]) -> str:
        """Why what only a call requires of a binary is merely a doubt. Empty if it is not."""
        open_fates = (fates[cpu] for cpu in self._judged.all - self._lost)
        on_use = [fate for fate in open_fates if fate.required - NEARLY_UNIVERSAL]
        if (
            binary.importers
            or not on_use
            or any(fate.at_load - NEARLY_UNIVERSAL for fate in on_use)
        ):
            return ""
        return self._loading.steering(
            binary.name, root.loaded.may, is_module=binary.links.is_module
        )
