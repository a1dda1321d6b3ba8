"""Tells kernels, which a check may guard, from code that a compiler flag has changed."""

import numpy as np

from simdwheel.levels import X86
from simdwheel.verify.binary.arrays import Bools
from simdwheel.verify.binary.cfg.graph import Graph, Needs
from simdwheel.verify.binary.decode.sweep import Ref
from simdwheel.verify.binary.features import masks_for

_BYTES_FOR_EACH = 24
_WIDEST_GAP, _PACKED = 4, 4
_STRETCHES = 32


def _packs_pointers(graph: Graph) -> Bools:
    """The functions that use vectors only to store the addresses of several others at once.

    On aarch64, that takes nothing above the baseline.
    """
    taken = (graph.kinds == Ref.ADDRESS) & graph.is_code[graph.targets]
    counts = np.bincount(graph.sources[taken], minlength=len(graph))
    found: Bools = (counts >= _PACKED) & (graph.extended_counts <= 2 * counts)
    return found & (graph.image.arch != "aarch64")


def kernel_needs(graph: Graph) -> Needs:
    """What each function needs as a kernel, or as one that was compiled in a file with kernels.

    A linker keeps a file's functions together, and none built for AVX holds the older encoding.
    """
    holders = np.flatnonzero(graph.own)
    plain = (graph.vector_counts > 0).cumsum()
    apart = (np.diff(holders) > _WIDEST_GAP) | (plain[holders[1:]] > plain[holders[:-1] - 1])
    firsts = np.flatnonzero(np.concatenate([[True], apart]))
    work = np.where(_packs_pointers(graph), np.uint64(0), graph.work)
    found = np.where((work != 0) & (graph.vector_counts == 0), graph.own, work)
    if len(holders):
        of_files = np.bitwise_or.reduceat(work[holders], firsts)
        found[holders] |= graph.own[holders] & np.repeat(
            of_files, np.diff(firsts, append=len(holders))
        )
    # A compiler puts the cold parts of a kernel elsewhere. Nothing else leads to them.
    edges = graph.incoming.of_all(holders)
    given = np.where(graph.kinds[edges] == Ref.JUMP, found[graph.sources[edges]], np.uint64(0))
    shared = np.where(np.diff(graph.incoming.first) > 0, graph.own, np.uint64(0))
    np.bitwise_and.at(shared, graph.targets[edges], given)
    needs: Needs = np.bitwise_or(found, shared, dtype=np.uint64)
    return needs


def is_sparse(graph: Graph) -> Bools:
    """The functions with few vector instructions, and few above the baseline, for their size."""
    held = graph.extended_counts
    found: Bools = (held > 0) & ((4 * held + graph.vector_counts) * _BYTES_FOR_EACH < graph.sizes)
    return found


def spread_throughout(graph: Graph, needs: Needs) -> int:
    """The features of `needs` that lie in over half of the code, if the marks of a flag do too.

    Kernels keep to a few files, and so to a few stretches of the code. A flag reaches them all.
    """
    functions = np.flatnonzero(graph.is_code)
    if len(functions) < _STRETCHES or graph.image.arch == "aarch64":
        return 0
    firsts = np.arange(_STRETCHES) * len(functions) // _STRETCHES

    def common(each: Needs) -> int:
        stretches = np.bitwise_or.reduceat(each[functions], firsts).tolist()
        bits = (1 << at for at in range(64))
        return sum(bit for bit in bits if 2 * sum(it & bit != 0 for it in stretches) > _STRETCHES)

    marks = np.where(is_sparse(graph) | (graph.work == 0), needs, np.uint64(0))
    return common(needs) if common(marks) & masks_for(X86).bits["avx"] else 0
