"""Evaluates the functions that stand between a CPU and code that it cannot run."""

import numpy as np

from simdwheel.verify.audit.dispatch import flags
from simdwheel.verify.audit.dispatch.checks import Checks
from simdwheel.verify.audit.dispatch.reach import ALWAYS, EVERYONE, NONE, Ways, for_each
from simdwheel.verify.audit.evaluation.lanes import MAY, SURE
from simdwheel.verify.binary.arrays import Bools, Ints, distinct, ints
from simdwheel.verify.binary.cfg.graph import Needs
from simdwheel.verify.binary.features import RUNGS, union
from simdwheel.verify.binary.formats.reader import release

_MOST_ROUNDS, _MOST_IN_VAIN = 24, 200
_MOST_CALLS_UP, _MOST_CALLERS, _FOR_CALLERS = 4, 120, 40_000
_SMALL, _READERS_BYTES = 256, 100_000
_SOME, _MANY, _SHARE = 4, 100, 0.03


class Search:
    """`reach` holds the mask of each node, from the masks of `roots`."""

    def __init__(self, checks: Checks, ways: Ways, roots: Needs) -> None:
        self.checks, self.ways, self.roots = checks, ways, roots
        self.graph, self.lanes = checks.graph, checks.lanes
        self.reach = ways.forward(roots)
        self.settled = self.lanes.common
        """The features that need no more search: those of a level that is plainly required."""
        self._blind = np.uint64(self.graph.image.arch == "aarch64")
        """The first Arm CPU hides its ID registers, so code reads the same numbers from /sys, where
        they are unknown. A doubt about that CPU counts only if the second shares it."""
        self.is_doubting = False
        """Whether what is required has been found, so that only doubts are left."""

    def _unvisited(self) -> Bools:
        found: Bools = self.graph.is_code & ~self.checks.crowd()
        found[ints(self.checks.visits)] = False
        return found

    def _evaluate(self, nodes: Ints) -> None:
        self.checks.evaluate(nodes.tolist())
        release(self.graph.image.blob)
        self.ways.update()
        self.reach = self.ways.forward(self.roots)

    def faults(self, reach: Needs | None = None, ignored: int = 0) -> Needs:
        """For each site, the mask of the CPUs that get there and lack what it needs."""
        sites = self.ways.sites
        lacking = for_each(sites.needs & ~np.uint64(ignored), self.lanes.lacking)
        reached: Needs = (self.reach if reach is None else reach)[sites.nodes] & sites.masks
        found = reached & (lacking | lacking << np.uint64(SURE))
        if self.is_doubting and self._blind:
            shared = found >> np.uint64(1) | ~self._blind
            found = np.where(sites.needs & np.uint64(self.lanes.common), found, found & shared)
        return found

    def _update_writers(self) -> bool:
        """Let each writer of a variable count only for the CPUs that call it."""
        variables, ways = self.checks.variables, self.ways
        writers = ints(variables.writers())
        if not ways.wanted[writers].all():
            ways.want(ways.wanted | self.graph.leads_to(writers))
            self.reach = ways.forward(self.roots)
        # The loader calls a resolver whether or not anything calls the function that it picks.
        reach = {it: int(self.reach[it]) & MAY for it in writers.tolist()}
        reach |= dict.fromkeys(self.checks.evaluator.resolvers, self.lanes.all)
        if reach == variables.reach:
            return False
        variables.reach = reach
        return self.checks.refresh()

    def leading(self, stops: Bools | None = None) -> Bools:
        """The nodes on the way to a fault that is not settled, back to the first of some stops."""
        ways = self.ways
        seeds = ways.by_node(self.faults(ignored=self.settled) & EVERYONE & ~self._blind)
        through = None if stops is None else np.where(stops, NONE, EVERYONE)
        return ways.backward(seeds, ways.masks & self.reach[ways.sources], through).astype(bool)

    def _met(self, marks: Bools, past: Needs, least: float) -> int:
        """The levels with enough marked functions that are surely reached, not by `past`."""
        ways, masks, found = self.ways, self.lanes.masks, 0
        homes = ways.sites.homes
        if not marks[homes].any():
            return 0
        # Where the CPU is asked about, a function whose address is stored may never be called.
        stored = (
            (ways.kinds > ALWAYS)
            & marks[ways.targets]
            & (self.graph.is_code[ways.sources] | (least == 1))
        )
        closed = np.where(stored & bool(self.checks.told), EVERYONE, past[ways.targets])
        reach = ways.forward(self.roots, ways.masks & ~(closed << np.uint64(SURE)))
        sure = np.where(marks[homes], self.faults(reach), NONE)
        for cpu in self.lanes.members(self.lanes.ladder):
            met = sure >> np.uint64(cpu + SURE) & np.uint64(1) != 0
            lacked = ways.sites.needs[met] & np.uint64(self.lanes.lacks[cpu])
            for name in masks.features(int(np.bitwise_or.reduce(lacked))):
                if len(distinct(homes[met][lacked & np.uint64(masks.bits[name]) != 0])) >= least:
                    found |= masks.of(masks.level(masks.of([name])).features)
        return found

    def _find_settled(self) -> None:
        """Look for the marks of a compiler flag on the sure ways.

        One function that does no real work is enough, if no kernel is near. Of functions that
        do a little, it takes a good share of all that use vectors.
        """
        graph, ways = self.graph, self.ways
        faults = self.faults(ignored=self.settled)
        if not (faults >> np.uint64(SURE)).any():
            return
        kernels, holds = (
            ways.by_node(self.kernels(-1)),
            graph.own & ~np.uint64(self.lanes.common | RUNGS) != 0,
        )
        wrapped = ways.backward(kernels, ways.by_node(faults)[ways.sources] & ways.masks)
        self.settled |= self._met(holds & (ways.work == 0), wrapped, 1)
        marks = holds & (flags.is_sparse(graph) | (graph.work == 0))
        plain = int(np.count_nonzero((graph.vector_counts > 0) & ~holds))
        least = max(_SOME, int(np.count_nonzero(marks)) * _SHARE)
        if np.count_nonzero(marks) <= plain:
            marks, least = marks & (graph.work != 0), max(_MANY, plain * _SHARE)
        if np.count_nonzero(marks) >= least:
            self.settled |= self._met(marks, np.where(marks, NONE, kernels), least)
        sure = np.zeros(len(graph), np.uint64)
        met = self.faults() >> np.uint64(SURE) & np.uint64(self.lanes.ladder) != 0
        np.bitwise_or.at(sure, ways.sites.homes[met], ways.sites.needs[met])
        masks = self.lanes.masks
        for name in masks.features(flags.spread_throughout(graph, sure & ~np.uint64(RUNGS))):
            self.settled |= masks.of(masks.level(masks.of([name])).features)

    def settle(self, *, writers: bool = True) -> None:
        """Go on until each aware function on a way to a fault has been evaluated."""
        aware = self.checks.evaluator.aware
        self._evaluate(ints())
        for _ in range(_MOST_ROUNDS):
            if writers and self._update_writers():
                self._evaluate(ints())
                continue
            self._find_settled()
            if not len(nodes := self._next(aware & self._unvisited())):
                return
            self._evaluate(nodes)

    def _next(self, waiting: Bools) -> Ints:
        """The waiting functions that are nearest to a fault, less any crowd that proves nothing.

        One with code of its own above the baseline is mostly a kernel, and so is left for last:
        a check above it may make it needless.
        """
        gates = waiting & (self.graph.own == 0)
        leading = self.leading(gates)
        if not (leading & gates).any():
            kernels = np.flatnonzero(leading & waiting)
            return kernels if len(kernels) <= _MOST_IN_VAIN else ints()
        # These consult only what tells no CPUs apart, such as the size of a cache.
        vague = np.zeros_like(waiting)
        vague[ints(it for it, about in self.checks.consults.items() if not about)] = True
        if np.count_nonzero(leading & gates & vague) > _MOST_IN_VAIN:
            return self._next(waiting & ~vague)
        return np.flatnonzero(leading & gates)

    def follow_readers(self) -> None:
        """Evaluate the functions that may use an answer, where that could settle a sure fault."""
        checks = self.checks
        left = ints(it for it in checks.consults if it not in checks.visits)
        sure = self.kernels(-1) << np.uint64(SURE) & self.faults()
        if len(left) and sure.any() and self.graph.sizes[left].sum() <= _READERS_BYTES:
            self._evaluate(left)
            self.settle()

    def lost(self) -> int:
        """What the answers are about that went where they cannot be traced."""
        checks, graph = self.checks, self.graph
        unfollowed = (it for it in checks.first_hand() if not checks.visits.get(it))
        if checks.live[ints([*unfollowed, *checks.unmodelled])].any():
            return self.lanes.anything
        found = union(
            about for node, about in checks.consults.items() if not checks.visits.get(node)
        )
        found |= union(
            self.lanes.about_known(checks.result_of(it)) for it in checks.evaluator.inscrutable
        )
        for node, effects in checks.visits.items():
            if effects and (self.reach[node] or not self.ways.wanted[node]):
                found |= effects.lost_about
                incoming = graph.incoming.of(node)
                if self.roots[node]:
                    found |= union(map(self.lanes.about, checks.pointed_at_by_result(node)))
                if (
                    len(graph.calls(incoming)) < len(incoming)
                    and node not in checks.evaluator.resolvers
                ):
                    found |= self.lanes.about(checks.result_of(node))
        return found

    def by_cpu(self, faults: Needs, shift: int = 0) -> list[int]:
        """The features that each judged CPU lacks at its faults. SURE picks the sure faults."""
        needs, faults = self.ways.sites.needs[faults != 0], faults[faults != 0]
        return [
            int(np.bitwise_or.reduce(needs[faults & np.uint64(1 << at + shift) != 0]))
            & self.lanes.lacks[at]
            for at in self.lanes.members(self.lanes.judged)
        ]

    def kernels(self, about: int, *, anything: bool = False) -> Needs:
        """For each site, the CPUs at fault there that answers about something could keep from it.

        Only kernels count: functions that do real work with a feature that is not settled.
        Code that the CPUs with its features never reach is a fallback, and no kernel.
        """
        sites, lanes = self.ways.sites, self.lanes
        work = (self.ways.own if anything else self.ways.work)[sites.homes]
        able = for_each(sites.needs, lambda it: lanes.all & ~lanes.lacking(it))
        is_fallback = (able != 0) & (self.reach[sites.nodes] & sites.masks & able == 0)
        # Among the judged CPUs, only those of a higher level may have a feature beside the levels.
        is_fallback &= (
            sites.needs & ~np.uint64(lanes.masks.of(lanes.masks.ladder[-1].features) | RUNGS) == 0
        )
        work = np.where(is_fallback, NONE, work & ~np.uint64(self.settled))
        return for_each(work, lambda it: lanes.kept_from(it, about)) & self.faults()

    def above(self, about: int, *, always: bool) -> Needs:
        """The CPUs that each node leads to a kernel, by calls that have been evaluated.

        With `always`, only as far as each calls the next on every path.
        """
        ways = self.ways
        seeds = ways.by_node(self.kernels(about) & (ways.sites.always if always else EVERYONE))
        known = (
            (ways.kinds == ALWAYS)
            if always
            else (ways.kinds <= ALWAYS) & ~self._unvisited()[ways.sources]
        )
        return ways.backward(seeds, np.where(known, ways.masks & self.reach[ways.sources], NONE))

    def evaluate_above(self, about: int, *, always: bool) -> Needs:
        """Evaluate the callers of kernels, and theirs. Returns what `above` then gives."""
        ways, sizes, evaluator = self.ways, self.graph.sizes, self.checks.evaluator
        limit = evaluator.steps + _FOR_CALLERS
        for _ in range(_MOST_CALLS_UP):
            wide, unvisited = self.above(about, always=always), self._unvisited()
            # A small function may well take a kernel's address only to call it.
            small = unvisited & (sizes <= _SMALL) & (not always)
            near = (ways.kinds <= ALWAYS) | small[ways.sources]
            near &= wide[ways.targets] & ways.masks & self.reach[ways.sources] != 0
            callers = unvisited & (wide == 0 if always else ways.work == 0)
            nodes = np.unique(ways.sources[near & callers[ways.sources]])
            nodes = nodes[np.argsort(sizes[nodes], kind="stable")][:_MOST_CALLERS]
            nodes = nodes[sizes[nodes].cumsum() < 4 * (limit - evaluator.steps)]
            if not len(nodes):
                return wide
            for at in range(0, len(nodes), _SOME):
                if evaluator.steps < limit + _FOR_CALLERS:
                    self.checks.evaluate(nodes[at : at + _SOME].tolist())
            self._evaluate(ints())
        return self.above(about, always=always)
