"""Picks the instructions, paths and functions that stand for a finding, and names them."""

import hashlib
import re
from collections.abc import Callable, Iterator

import numpy as np

from simdwheel.verify.audit.dispatch.checks import Checks
from simdwheel.verify.audit.dispatch.search import Search
from simdwheel.verify.audit.evaluation.values import Value
from simdwheel.verify.audit.results import Choice, Doubt, Evidence, FunctionCounts, Reachability
from simdwheel.verify.binary.cfg.graph import Graph, Needs
from simdwheel.verify.binary.decode import aarch64, pcode, x86
from simdwheel.verify.binary.features import Masks, union
from simdwheel.verify.binary.symbols import demangle

_FUNCTIONS_PER_LEVEL = 10
_LONGEST_PATH = 24
_MOST_CHOICES, _MOST_NAMES, _MOST_DIGESTED = 12, 3, 256
# What compilers add to a name, and number anew in each build.
_BUILD_MARKS = re.compile(
    r"(\.(llvm|constprop|isra|part|lto_priv|cold)(\.\d+)?|::h[0-9a-f]{16}| \[clone [^]]*\])+$"
)


def name_of(graph: Graph, node: int) -> str:
    """A node's symbol, or else its address, as disassemblers name a stripped function."""
    start = graph.span(node)[0]
    name = graph.imports.get(node) or graph.image.name_at(start)
    return demangle(name) if name else f"{'sub' if graph.is_code[node] else 'data'}_{start:x}"


def _text(graph: Graph, address: int) -> str:
    image, code = graph.image, graph.image.read(address, x86.LONGEST)
    return (
        aarch64.text_of(code)
        if image.arch == "aarch64"
        else x86.text_of(code, address, 8 * image.word)
    )


def _shown(checks: Checks, value: Value, cpu: int) -> str:
    def one(bits: int, unknown: int) -> str:
        node = checks.evaluator.space.node(bits)
        if node is not None and not unknown:
            return name_of(checks.graph, node)
        return "unknown" if unknown & 0xFF == 0xFF else f"{bits:#x}"

    return " or ".join(dict.fromkeys(one(*it) for it in checks.lanes.held(value, cpu)))


def _as_a_call(name: str) -> str:
    """A name from C++ has its parameters already."""
    return name if "(" in name else f"{name}()"


def _check(checks: Checks, path: list[int], cpu: int) -> str:
    """The last check on a path that a CPU comes to, with the answers that it has there."""
    graph, lanes, space = checks.graph, checks.lanes, checks.evaluator.space
    mine = lanes.of(1 << cpu) & ~lanes.early
    for node in reversed(path):
        if not (effects := checks.visits.get(node)):
            continue
        found = [
            f"{_as_a_call(name_of(graph, it))} = {_shown(checks, value, cpu)}"
            for it, value in effects.answers.items()
            if it != node and effects.followed.get(it, 0) & mine and lanes.held(value, cpu)
        ]
        for (pointer, size), value in effects.reads.items():
            if (
                size > 0
                and lanes.varies(value, lanes.every)
                and lanes.held(value, cpu)
                and (address := space.address(pointer))
            ):
                name = (
                    graph.imports.get(graph.node_at(address))
                    or graph.image.name_at(address)
                    or f"data_{address:x}"
                )
                found.append(f"{demangle(name)} = {_shown(checks, value, cpu)}")
        first, last = graph.span(node)
        branches = [
            (at, yes & mine, no & mine)
            for at, (yes, no) in effects.checks.items()
            if first <= at < last
        ]
        for at, yes, no in [it for it in sorted(branches) if it[1] or it[2]][-1:]:
            way = "may go either way" if yes and no else "is taken" if yes else "is not taken"
            found.append(f"the branch at {at:#x} {way}")
        if found:
            return f"in {name_of(graph, node)}, {'; '.join(found[-_MOST_NAMES:])}"
    return ""


def cite(
    search: Search, roots: Needs, edges: Needs, sites: Needs, bit: int, feature: int, cpu: int
) -> Evidence | None:
    """The nearest instruction with a feature, by one bit of the masks, as `cpu` finds its way."""
    graph, ways, masks = search.graph, search.ways, search.lanes.masks
    chosen = (sites & np.uint64(bit) != 0) & (ways.sites.needs & np.uint64(feature) != 0)
    chosen = np.flatnonzero(chosen & graph.is_code[ways.sites.nodes])
    goals = np.zeros(len(graph), bool)
    goals[ways.sites.nodes[chosen]] = True
    if not len(chosen) or not (path := ways.path(roots, edges, bit, goals)):
        return None
    site = chosen[ways.sites.nodes[chosen] == path[-1]][0]
    addresses, needs = graph.instructions(ways.sites.starts[site], ways.sites.ends[site])
    at = np.flatnonzero(needs & np.uint64(feature))[0]
    address, mask, check = int(addresses[at]), int(needs[at]), _check(search.checks, path, cpu)
    names = [name_of(graph, node) for node in dict.fromkeys([*path, graph.node_at(address)])]
    if len(names) > _LONGEST_PATH:
        names[_LONGEST_PATH // 2 : -_LONGEST_PATH // 2] = ["..."]
    found = names[-1], address, _text(graph, address), masks.label(mask), masks.features(mask)
    return Evidence(*found, path=tuple(names), cpu=search.lanes.cpus[cpu].name, check=check)


def _lasting_name(graph: Graph, node: int) -> str:
    """A name that survives a rebuild: the symbol, or else a digest of the mnemonics."""
    if graph.image.name_at(graph.span(node)[0]):
        return _BUILD_MARKS.sub("", name_of(graph, node))
    addresses = graph.instructions(*graph.span(node))[0].tolist()
    # SLEIGH is on every host, so a file of accepted findings holds on each.
    codes = (graph.image.read(it, x86.LONGEST) for it in addresses[:_MOST_DIGESTED])
    mnemonics = [pcode.disassemble(graph.image.arch, it).partition(" ")[0] for it in codes]
    digest = hashlib.sha256(f"{len(addresses)} {' '.join(mnemonics)}".encode())
    return f"#{digest.hexdigest()[:12]}"


def doubts(search: Search, faults: Needs, features: int) -> Iterator[Doubt]:
    """Each function in which a CPU may meet any of some features that it lacks."""
    graph, lanes, sites = search.graph, search.lanes, search.ways.sites
    chosen = np.flatnonzero((faults & np.uint64(lanes.judged) != 0) & graph.is_code[sites.nodes])
    found: dict[int, int] = {}
    for node, site in zip(sites.homes[chosen].tolist(), chosen.tolist(), strict=True):
        lacked = union(lanes.lacks[at] for at in lanes.members(int(faults[site]) & lanes.judged))
        found[node] = found.get(node, 0) | int(sites.needs[site]) & lacked & features
    for node in filter(found.get, found):
        yield Doubt(_lasting_name(graph, node), lanes.masks.features(found[node]))


def _choices(search: Search) -> Iterator[Choice]:
    graph, lanes = search.graph, search.lanes
    for node, effects in search.checks.visits.items():
        if not effects or not search.reach[node]:
            continue
        gets: dict[int, list[int]] = {at: [] for at in lanes.members(lanes.judged)}
        first = set(graph.targets[graph.outgoing.of_all(np.array(list(effects.followed)))].tolist())
        picked = effects.pointers | effects.calls
        values = (
            [it[2] for cells in effects.exit.memory.values() for it in cells]
            if effects.exit
            else []
        )
        for value in (*values, effects.answers.get(node)):
            for held, target in search.checks.evaluator.space.nodes(value):
                picked[target] = picked.get(target, 0) | held
        for target in first.intersection(picked):
            cpus = lanes.cpus_of(picked[target] & lanes.every & ~lanes.early) & lanes.judged
            if cpus != lanes.judged and graph.image.name_at(graph.span(target)[0]):
                for at in lanes.members(cpus):
                    gets[at].append(target)
        if any(search.checks.evaluator.watched[it] for found in gets.values() for it in found):
            names = {
                lanes.cpus[at].name: tuple(sorted(name_of(graph, it) for it in found[:_MOST_NAMES]))
                for at, found in gets.items()
            }
            yield Choice(name_of(graph, node), graph.span(node)[0], names)


def choices(search: Search) -> tuple[Choice, ...]:
    """The functions that choose among most versions, where those have names."""
    found = []
    for choice in _choices(search):
        found.append(choice)
        if len(found) > 16 * _MOST_CHOICES:
            break
    found.sort(key=lambda it: (-len(set(it.gets.values())), it.address))
    return tuple(found[:_MOST_CHOICES])


def counts(graph: Graph, masks: Masks) -> dict[str, int]:
    """How many vector and extension instructions each level has."""
    found = {masks.label(0): int(graph.vector_counts.sum())}
    for mask, count in zip(
        graph.class_masks.tolist(), np.bincount(graph.classes).tolist(), strict=False
    ):
        found[masks.label(mask)] = found.get(masks.label(mask), 0) + count
    return {name: found[name] for name in (*map(str, masks.ladder), "other") if found.get(name)}


def functions(
    graph: Graph, masks: Masks, status_of: Callable[[int], Reachability]
) -> tuple[FunctionCounts, ...]:
    """The functions with most instructions of each level."""
    labels = [masks.label(mask) for mask in graph.class_masks.tolist()]
    holders = np.flatnonzero(graph.own)
    firsts = np.searchsorted(graph.extended, graph.bounds[holders])
    by_label = {}
    for label in dict.fromkeys(labels) if len(holders) else ():
        belongs = np.array([it == label for it in labels])[graph.classes]
        by_label[label] = np.add.reduceat(belongs, firsts, dtype=np.int32)
    tops = [np.argsort(-it, kind="stable")[:_FUNCTIONS_PER_LEVEL] for it in by_label.values()]
    found = []
    for at in dict.fromkeys(
        it
        for top, totals in zip(tops, by_label.values(), strict=True)
        for it in top.tolist()
        if totals[it]
    ):
        node = int(holders[at])
        held = {label: int(totals[at]) for label, totals in by_label.items() if totals[at]}
        found.append(
            FunctionCounts(name_of(graph, node), graph.span(node)[0], held, status_of(node))
        )
    return tuple(sorted(found, key=lambda it: -sum(it.instructions.values())))
