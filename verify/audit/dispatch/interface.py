"""What a binary takes from the rest of its package, and what it has to tell the rest."""

import re
from collections.abc import Iterator

import numpy as np

from simdwheel.verify.audit.dispatch import trampolines
from simdwheel.verify.audit.dispatch.checks import Checks
from simdwheel.verify.audit.dispatch.search import Search
from simdwheel.verify.audit.evaluation.lanes import MAY
from simdwheel.verify.audit.evaluation.values import WORD, Value, cases, of_cases
from simdwheel.verify.audit.messages import AnalysisRequest, Answer
from simdwheel.verify.binary.cfg.graph import Graph
from simdwheel.verify.binary.features import RUNGS

_LONGEST_NAME = 128


def stand_ins(graph: Graph, job: AnalysisRequest) -> Iterator[tuple[int, str]]:
    """The nodes that stand for code in other binaries: imports, and the names of files."""
    imported = set(graph.imports.values())
    yield from ((node, name) for node, name in graph.imports.items() if name in job.needs)
    for name in (it for it in job.needs if it not in imported):
        word = re.escape(name.encode())
        for node in graph.spelling(rb"%s(?<![\w-]%s)(?![\w-])" % (word, word)):
            yield node, name


def export_needs(search: Search, names: frozenset[str]) -> dict[str, int]:
    """For each of some exports, the features that a CPU may lack on calling it."""
    graph, ways, found = search.graph, search.ways, dict[str, int]()
    nodes = {
        name: graph.node_at(graph.image.exports[name])
        for name in names & graph.image.exports.keys()
    }
    faults = search.faults() & np.uint64(MAY)
    everything = int(np.bitwise_or.reduce(ways.sites.needs[faults != 0])) & ~RUNGS
    if not nodes or not everything:
        return found
    # Going back with features in place of CPUs, an edge passes those that a CPU on it lacks.
    kinds, index = np.unique(np.concatenate([ways.masks, faults]), return_inverse=True)
    lacks = search.lanes.lacks
    lacked = [
        np.bitwise_or.reduce([lacks[at] for at in search.lanes.members(it)] or [0])
        for it in kinds.tolist()
    ]
    passed = np.array(lacked, np.uint64)[index]
    needs = ways.backward(
        ways.by_node(ways.sites.needs & passed[len(ways.masks) :]), passed[: len(ways.masks)]
    )
    return {
        name: search.lanes.masks.whole(int(needs[node]))
        for name, node in nodes.items()
        if int(needs[node]) & ~(search.lanes.common | RUNGS)
    }


def _portable(checks: Checks, value: Value) -> tuple[tuple[int, int, int], ...]:
    """A value's cases, with those unknown that point into this binary or into a frame."""
    space = checks.evaluator.space
    return tuple(
        (it[0], 0, WORD) if space.node(it[1]) is not None or space.on_stack(it[1]) else it
        for it in cases(value)
    )


def export_answers(checks: Checks, job: AnalysisRequest) -> dict[str, Answer]:
    """What some exports, and the methods of a Python module, say about the CPU."""
    graph, image, found = checks.graph, checks.graph.image, dict[str, Answer]()
    names, is_library = job.called & image.exports.keys(), job.imported is not None
    named = [(name, graph.node_at(image.exports[name])) for name in names]
    for node in checks.evaluator.answering:
        # A method's definition begins with its name, and the function follows.
        for site in graph.sites[graph.incoming.of(node)].tolist() if checks.result_of(node) else ():
            if (text := graph.pointer_at(site - image.word)) is not None and graph.pointer_at(site):
                spelt = image.read(text, _LONGEST_NAME).partition(b"\0")[0]
                named.append((spelt.decode(errors="replace"), node))
    cells = [it for cells in checks.variables.tracked.values() for it in cells]
    homes = graph.nodes_at(it[0] - checks.evaluator.space.origin for it in cells).tolist()
    by_home: dict[int, Answer] = {}
    for (pointer, size, value, _, _), home in zip(cells, homes, strict=True):
        by_home.setdefault(home, {})[
            pointer - checks.evaluator.space.pointer(graph.span(home)[0])
        ] = size, _portable(checks, value)
    # Another binary may export a check or a flag of the same name, and the loader picks one.
    for node in (*by_home, *(checks.evaluator.answering if is_library else ())):
        if (name := image.name_at(graph.span(node)[0])) in image.exports and image.format == "elf":
            named.insert(0, (name, node))
    for name, entry in (it for it in named if it[0]):
        behind = trampolines.targets(checks, entry) if checks.any else set()
        known = [it for it in behind if it is not None and checks.result_of(it)]
        node = known[0] if len(known) == len(behind) == 1 else entry
        result = _portable(checks, returned := checks.result_of(node))
        # What a kernel happens to leave in the register is no answer.
        telling = not checks.evaluator.watched[node] or checks.lanes.about_known(of_cases(result))
        if returned is not None and telling:
            found[name] = {None: (image.word, result)}
        elif node in by_home or checks.consults.get(node) or known:
            found[name] = by_home.get(node, {})
    return found
