"""Finds the faults that are certain: those on a path where no step could depend on the CPU."""

from dataclasses import dataclass

import numpy as np

from simdwheel.verify.audit.dispatch import twins
from simdwheel.verify.audit.dispatch.entries import Entries, lists_methods
from simdwheel.verify.audit.dispatch.reach import ALWAYS, CALL, EVERYONE, NONE
from simdwheel.verify.audit.dispatch.search import Search
from simdwheel.verify.audit.evaluation.lanes import MAY, SURE
from simdwheel.verify.binary.cfg.accesses import Touch
from simdwheel.verify.binary.cfg.graph import Needs


@dataclass
class Certain:
    """Masks for the roots, the edges and the sites, which hold only the sure ways."""

    roots: Needs
    edges: Needs
    faults: Needs


def _without(masks: Needs, cpus: Needs) -> Needs:
    return masks & ~np.uint64(MAY) & ~(cpus << np.uint64(SURE))


def _left_to_a_flag(search: Search, unasked: int) -> Needs:
    """For each call of a kernel, the CPUs that a flag of unknown value may give a twin instead."""
    graph, cpus = search.graph, twins.on_a_flag(search, unasked, stored=True)
    # A variable may be on from the start, and a bit of an answer may be set on every CPU.
    may_know = search.checks.evaluator.aware.copy()
    may_know[graph.touchers[graph.touches == Touch.READ]] = True
    return np.where(may_know[search.ways.sources], NONE, cpus)


def certain(search: Search, entries: Entries, lost: int) -> Certain:
    """The sure ways, less those into a kernel at a step that an untraced answer may decide.

    A branch may do so if an answer was lost. A pointer that is stored, or an export, is in doubt
    wherever the binary asks the CPU about that feature at all. Where it never asks, a flag that
    picks a kernel or its twin may be off for good, or be set by a caller that has asked.
    """
    ways, told, lost = search.ways, *map(search.lanes.at_most, (search.checks.told | lost, lost))
    unasked = search.lanes.anything & ~told

    def meets(kernels: Needs) -> bool:
        return bool((kernels << np.uint64(SURE) & search.faults()).any())

    if is_guarded := meets(search.kernels(told, anything=True)):
        for about in (told, told, lost):  # Each has a budget of its own.
            search.evaluate_above(about, always=True)
    flagged = _left_to_a_flag(search, unasked) if meets(search.kernels(unasked)) else NONE
    # Evaluation changes the edges and the sites, so all of it comes before this.
    pointed = branched = np.zeros(len(search.graph), np.uint64)
    inline = np.zeros_like(ways.sites.masks)
    if is_guarded:
        pointed, branched = (search.above(it, always=True) for it in (told, lost))
        pointed |= ways.by_node(search.kernels(told, anything=True)) & np.uint64(MAY)
        inline = search.kernels(lost) & ~ways.sites.always
    doubted = np.where(ways.kinds == CALL, branched[ways.targets] | flagged, pointed[ways.targets])
    # A table may list a wrapper in place of the kernel itself.
    in_code = np.where(search.graph.is_code[ways.sources], pointed[ways.targets], NONE)
    wrappers = np.zeros_like(pointed)
    np.bitwise_or.at(wrappers, ways.sources, in_code & ways.masks)
    doubted |= np.where(search.graph.is_code[ways.sources], NONE, wrappers[ways.targets])
    named = [
        it
        for it in np.unique(ways.sources[doubted != 0]).tolist()
        if lists_methods(search.graph, it)
    ]
    edges = _without(
        ways.masks, np.where((ways.kinds == ALWAYS) | np.isin(ways.sources, named), NONE, doubted)
    )
    roots = search.roots & ~EVERYONE
    kernels = entries.public[ways.work[entries.public] != 0]
    roots[kernels] = _without(roots[kernels], pointed[kernels])
    return Certain(roots, edges, _without(search.faults(ways.forward(roots, edges)), inline))


def at_load(search: Search, entries: Entries, found: Certain) -> Certain:
    """Those of the sure ways that loading takes, by calls alone."""
    roots = np.zeros_like(found.roots)
    roots[entries.loading] = found.roots[entries.loading]
    edges = np.where(search.ways.kinds <= ALWAYS, found.edges, NONE)
    return Certain(roots, edges, search.faults(search.ways.forward(roots, edges)) & found.faults)
