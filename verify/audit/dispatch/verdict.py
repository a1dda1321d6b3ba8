"""Sorts the features of a binary into required, dispatched and unresolved."""

import hashlib
import re
from collections.abc import Iterator

import numpy as np

from simdwheel.verify.audit.dispatch import entries, evidence
from simdwheel.verify.audit.dispatch.checks import Checks
from simdwheel.verify.audit.dispatch.exposure import Exposure
from simdwheel.verify.audit.dispatch.search import Fork, Search
from simdwheel.verify.audit.messages import Analysis, AnalysisRequest
from simdwheel.verify.audit.results import Evidence, Reachability, ladder_of
from simdwheel.verify.binary.arrays import Bools, Ints, distinct, ints, joined
from simdwheel.verify.binary.cfg.graph import Graph, Needs
from simdwheel.verify.binary.features import RUNGS, masks_for, rank, union

_EVERYTHING = (1 << 64) - 1
_NAMES_A_CPU = re.compile(r"(?i)avx|sse\d|ssse|fma|sve|haswell|skylake|sandybridge|zen")
# The code of one library stays together when it is linked into a bigger one.
_SAME_LIBRARY = 1 << 20
_CALLS_UP = 2


def _all(needs: Needs) -> int:
    return int(np.bitwise_or.reduce(needs))


class _Judge:
    def __init__(self, graph: Graph, job: AnalysisRequest) -> None:
        self.graph, self.job = graph, job
        self.masks = masks_for(ladder_of(graph.image.arch))
        first = entries.initialisers(graph)
        self.entries = entries.find(graph, job, first)
        self.checks = Checks(graph, job.import_checks, first)
        if graph.own.any() or job.import_needs or job.imported:
            self.checks.spread()
        self.loading = entries.near_loading(graph, self.entries)
        roots = joined([self.entries.own, self.entries.imported, self.entries.public])
        self.live: Bools = graph.reach(distinct(roots)) >= 0
        self.exposure = self._exposure(graph.own, self.live)
        self.search = Search(self.exposure)
        self.evidence: list[Evidence] = []

    def _exposure(self, own: Needs, among: Bools) -> Exposure:
        return Exposure(self.checks, self.masks, own, self.loading, among)

    def _whole(self, mask: int) -> int:
        """A mask with its rungs, from its features."""
        return self.masks.of(self.masks.features(mask))

    def _behind_checks(self) -> Bools:
        """The nodes that a proven check leads to, and all that they use."""
        graph, needs = self.graph, self.exposure.needs
        held = np.flatnonzero(needs[graph.targets] & ~self.search.passes)
        return (
            graph.reach(distinct(graph.targets[held]), lambda it: it[needs[graph.targets[it]] != 0])
            >= 0
        )

    def _public(self) -> tuple[Ints, Ints]:
        """The exports that count as entries, and those that may be meant for callers who check."""
        graph, public = self.graph, self.entries.public
        public = public[self.exposure.needs[public] != 0]
        if not self.checks.any or not len(public):
            return public, ints()
        # An export that the binary itself dispatches to is visible only by default.
        public = public[~self._behind_checks()[public]]
        names = (graph.image.name_at(graph.span(node)[0]) or "" for node in public.tolist())
        special = np.array([bool(_NAMES_A_CPU.search(name)) for name in names], bool)
        return public[~special], public[special]

    def _informed(self) -> tuple[Ints, Bools]:
        """Where the functions are that keep the CPU's description, and what may get it."""
        graph = self.graph
        keepers = nodes = self.checks.keepers()
        for _ in range(_CALLS_UP):
            nodes = distinct(
                joined([nodes, graph.sources[graph.calls(graph.incoming.of_all(nodes))]])
            )
        return graph.bounds[keepers], graph.reach(nodes) >= 0

    def _doubtful_forks(self, required: int) -> list[Fork]:
        """The forks whose flag cannot well have come from a CPU check."""
        forks = self.search.deciding_forks()
        forks = [it for it in forks if it.hides & ~required and not it.in_sight]
        if not forks:
            return []
        keepers, near = self._informed()
        return [
            fork
            for fork in forks
            if not near[fork.node]
            and not (abs(keepers - self.graph.bounds[fork.node]) < _SAME_LIBRARY).any()
        ]

    def _cite(self, path: list[int], feature: int, status: Reachability, reason: str) -> int:
        """Record the evidence at the end of a path, and return the features that it stands for."""
        if not path:
            return 0
        guarded = self.search.guarded.get(path[-1]) if status == "required" else None
        item = evidence.at_end_of(self.graph, self.masks, path, feature, status, reason, guarded)
        self.evidence.append(item)
        return self.masks.of(item.features)

    def _open_path(self, roots: Ints, feature: int, *, calls: bool = False) -> list[int]:
        """A shortest way to a feature, of those that pass no fork."""
        search = self.search
        while True:
            ways = search.open_passes, search.open_own, feature
            path = evidence.nearest(self.graph, roots, *ways, calls=calls)
            if not search.finds_a_fork(path, feature):
                return path

    def _cite_required(self, roots: Ints, required: int) -> int:
        """Returns the part that loading reaches by direct calls."""
        at_load = shown = 0
        for feature in evidence.leading_features(self.masks, required):
            if path := self._open_path(self.entries.loading, feature, calls=True):
                at_load |= feature
            if not feature & shown:
                reason = f"no CPU check lies on the way from {'loading' if path else 'an entry'}"
                path = path or self._open_path(roots, feature)
                shown |= self._cite(path, feature, "required", reason)
        return self._whole(at_load)

    def _cite_others(self, starts: Ints, mask: int, status: Reachability, reason: str) -> None:
        """One instruction for each level in `mask`, with the way to it from one of `starts`."""
        graph, shown = self.graph, set()
        for feature in evidence.leading_features(self.masks, mask):
            if (label := self.masks.label(self._whole(feature))) not in shown or (
                label == "other" and status == "unresolved"
            ):
                shown.add(label)
                needs = np.where(self.live, self.exposure.needs | graph.own, np.uint64(feature))
                path = evidence.nearest(graph, starts, needs[graph.targets], graph.own, feature)
                self._cite(path, feature, status, reason)

    def _guarded_imports(self, roots: Ints) -> frozenset[str]:
        graph, wanted = self.graph, self.job.import_needs
        nodes = {node: name for node, name in graph.imports.items() if name in wanted}
        if not nodes or not self.checks.any:
            return frozenset()
        own = np.zeros(len(graph), np.uint64)
        own[list(nodes)] = [wanted[name] for name in nodes.values()]
        passes = self._exposure(own, self.live).passes()[0]
        reached = graph.reach(roots, lambda edges: edges[passes[edges] != 0]) >= 0
        return frozenset(name for node, name in nodes.items() if not reached[node])

    def _export_needs(self, required: int) -> Iterator[tuple[str, int]]:
        exports = self.graph.image.exports
        names = list((self.job.imported or frozenset()) & exports.keys())
        needs = self.exposure.needs[self.graph.nodes_at(exports[name] for name in names)]
        for name, mask in zip(names, needs.tolist(), strict=True):
            if mask & required & ~RUNGS:
                yield name, self._whole(mask & required)

    def _strays(self, wanted: int) -> int:
        """The features, of those `wanted`, that no check guards in the code without an entry."""
        graph, live = self.graph, self.live
        orphans = np.flatnonzero(~live & (np.diff(graph.incoming.first) == 0))
        adopted = graph.reach(orphans, lambda it: it[~live[graph.targets[it]]]) >= 0
        orphans = joined([orphans, np.flatnonzero(~live & ~adopted)])
        found = Search(self._exposure(graph.own, np.ones_like(live))).open_needs(orphans, wanted)
        reason = "neither a way to it nor a CPU check was found"
        self._cite_others(orphans, found, "unresolved", reason)
        return found

    def judge(self) -> Analysis:
        graph, search, checks = self.graph, self.search, self.checks
        public, special = self._public()
        own = joined([self.entries.own, public])
        without_importers = search.open_needs(own, _EVERYTHING)
        required = without_importers | search.open_needs(self.entries.imported, ~without_importers)
        roots = distinct(joined([own, self.entries.imported]))
        at_load = self._cite_required(roots, required)

        forks = self._doubtful_forks(required)
        unresolved = union(fork.hides for fork in forks) & ~required
        reason = "a flag chooses it, and that flag was not traced to a CPU check"
        self._cite_others(ints(fork.node for fork in forks), unresolved, "unresolved", reason)
        offered = search.open_needs(special, ~required & ~unresolved)
        reason = "it is exported under the name of a CPU, and the check is left to the caller"
        self._cite_others(special, offered, "unresolved", reason)
        unresolved |= offered

        live = self.live
        dispatched = _all(graph.own[live]) & ~RUNGS & ~required
        doubts = unresolved
        offering = graph.sources[self.exposure.offers.edges]
        guards = joined([ints(search.guarded), checks.beside_checks(), offering])
        self._cite_others(
            guards[live[guards]], dispatched & ~doubts, "dispatched", "a CPU check chooses it"
        )
        dispatched &= ~unresolved

        # Code that nothing refers to is dead, or is reached in a way that was not seen. Beside
        # other code of its level, it adds nothing to the verdict.
        highest = rank(self._whole(required | dispatched))
        wanted = self.masks.above(self._whole(_all(graph.own[~live])), highest) & ~unresolved
        strays = self._strays(wanted) if wanted else 0
        dispatched |= wanted & ~strays & ~RUNGS
        unresolved |= strays

        exposed = graph.reach(roots, lambda it: it[search.open_passes[it] != 0]) >= 0

        def status_of(node: int) -> Reachability:
            mask = int(graph.own[node])
            if exposed[node] and mask & ~RUNGS & ~(int(search.open_own[node]) & required) == 0:
                return "required"
            return "unresolved" if mask & unresolved else "dispatched" if live[node] else "unused"

        names = "\n".join(sorted(graph.image.exports)).encode(errors="replace")
        return Analysis(
            format=graph.image.format,
            required=self._whole(required),
            at_load=at_load,
            dispatched=self._whole(dispatched),
            unresolved=self._whole(unresolved),
            evidence=tuple(self.evidence),
            instructions=evidence.counts(graph, self.masks),
            functions=evidence.functions(graph, self.masks, status_of),
            function_count=int(np.count_nonzero(graph.own)),
            module=self.entries.module,
            checks_cpu=checks.any,
            interface=hashlib.sha256(names).hexdigest() if names else "",
            without_importers=self._whole(without_importers),
            export_needs=dict(self._export_needs(required)),
            export_checks=checks.exported(),
            guarded_imports=self._guarded_imports(roots),
        )


def judge(graph: Graph, job: AnalysisRequest) -> Analysis:
    """What a binary needs, with the evidence."""
    return _Judge(graph, job).judge()
