"""The places at which a binary is entered: on loading it, and on using it."""

import re
from dataclasses import dataclass
from itertools import chain

import numpy as np

from simdwheel.verify.audit.messages import AnalysisRequest
from simdwheel.verify.binary.arrays import Ints, distinct, ints, joined
from simdwheel.verify.binary.cfg.graph import Graph
from simdwheel.verify.binary.decode.sweep import Ref

_MODULE = re.compile(r"PyInitU?_|PyModExport|HPyInit")
_CREATE_SLOT, _EXECUTE_SLOT = 1, 2
_LARGEST_DEFINITION = 256


@dataclass(frozen=True)
class Entries:
    """Sets of nodes."""

    loading: Ints
    """Initialisers, and the functions that set up a Python module."""
    own: Ints
    """Those, and what else runs whether or not another binary calls it."""
    imported: Ints
    """The exports that other binaries of the package use."""
    public: Ints
    """The exports that anyone may call, where nothing shows which are meant for it."""
    modules: Ints
    """The functions by which Python imports it."""
    set_up: Ints
    """The functions that those name for the rest of the import."""


def _set_up_functions(graph: Graph, initialisers: Ints) -> Ints:
    """The functions that a module's definition names for its creation, unlike its methods."""
    edges = graph.outgoing.of_all(initialisers)
    helpers = graph.targets[edges[graph.kinds[edges] != Ref.ADDRESS]]
    first = graph.targets[
        graph.addresses(joined([initialisers, helpers[graph.sizes[helpers] < 512]]))
    ]
    objects = first[~graph.is_code[first]]
    second = graph.targets[graph.addresses(objects[graph.sizes[objects] <= _LARGEST_DEFINITION])]
    direct = second[graph.is_code[second]]
    edges = graph.addresses(joined([objects, second[~graph.is_code[second]]]))
    kinds = graph.image.words_at(graph.sites[edges] - graph.image.word)
    slots = graph.targets[edges[(kinds == _CREATE_SLOT) | (kinds == _EXECUTE_SLOT)]]
    # A PyInit that does little but hand over one function leaves the work to it.
    handed = first[graph.is_code[first]]
    few = [it for it in (handed, direct) if len(distinct(it)) <= 2]
    return joined([*few, slots[graph.is_code[slots]]])


def _listed_initialisers(graph: Graph, starts: Ints) -> Ints:
    """On Windows, the constructors in the tables that the C runtime walks from the entry point."""
    edges = np.flatnonzero(graph.reach(starts, graph.calls)[graph.sources] >= 0)
    tables = graph.targets[edges[graph.kinds[edges] == Ref.ADDRESS]]
    tables = tables[~graph.is_code[tables]]
    # Each table begins with a null pointer.
    tables = tables[graph.image.words_at(graph.bounds[tables]) == 0]
    found = graph.targets[graph.addresses(distinct(tables))]
    return found[graph.is_code[found]]


def initialisers(graph: Graph) -> Ints:
    """The functions that the loader runs."""
    found = graph.nodes_at(graph.image.initialisers)
    if graph.image.format == "pe":
        found = joined([found, _listed_initialisers(graph, found)])
    return distinct(found)


def find(graph: Graph, job: AnalysisRequest, first: Ints) -> Entries:
    """The entries of a binary. `first` are its initialisers."""
    image, exports = graph.image, graph.image.exports

    def named(names: frozenset[str]) -> Ints:
        return graph.nodes_at(exports[name] for name in names & exports.keys())

    modules = named(frozenset(filter(_MODULE.match, exports)))
    set_up = _set_up_functions(graph, modules)
    loading = distinct(joined([first, modules, set_up]))
    own = [loading, graph.nodes_at(image.finalisers), named(job.named)]
    known = len(modules) or image.program or job.imported is not None
    public = ints() if known else graph.nodes_at(exports.values())
    imported = named(job.called)
    return Entries(
        loading, distinct(joined(own)), distinct(imported), distinct(public), modules, set_up
    )


def lists_methods(graph: Graph, node: int) -> bool:
    """Whether an object is laid out as an array of PyMethodDef: name, function, flags, doc."""
    start, word = graph.span(node)[0], graph.image.word
    name, function, flags = (graph.pointer_at(start + at * word) for at in range(3))
    if graph.is_code[node] or name is None or function is None or flags is not None:
        return False
    text = graph.image.read(name, 64).partition(b"\0")[0].decode("latin-1")
    if graph.is_code[graph.node_at(name)] or not text.isidentifier():
        return False
    # A library that knows nothing of Python may list its kernels just so.
    symbols = chain(graph.imports.values(), graph.image.exports)
    return any(it.lstrip("_").startswith("Py") for it in symbols)
