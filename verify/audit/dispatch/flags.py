"""Tells kernels, which a check may guard, from code that a compiler flag has changed."""

import numpy as np

from simdwheel.verify.binary.arrays import Bools
from simdwheel.verify.binary.cfg.graph import Graph, Needs

_BYTES_FOR_EACH = 24
_WIDEST_GAP = 4


def kernel_needs(graph: Graph) -> Needs:
    """What each function needs as a kernel, or as one that was compiled in a file with kernels.

    A linker keeps a file's functions together, and none built for AVX holds the older encoding.
    """
    holders = np.flatnonzero(graph.own)
    plain = (graph.vector_counts > 0).cumsum()
    apart = (np.diff(holders) > _WIDEST_GAP) | (plain[holders[1:]] > plain[holders[:-1] - 1])
    firsts = np.flatnonzero(np.concatenate([[True], apart]))
    found = np.where((graph.work != 0) & (graph.vector_counts == 0), graph.own, graph.work)
    if len(holders):
        of_files = np.bitwise_or.reduceat(graph.work[holders], firsts)
        found[holders] |= graph.own[holders] & np.repeat(
            of_files, np.diff(firsts, append=len(holders))
        )
    return found


def is_sparse(graph: Graph) -> Bools:
    """The functions with few vector instructions, and few above the baseline, for their size."""
    held = np.diff(graph.extended.searchsorted(graph.bounds))
    found: Bools = (held > 0) & ((4 * held + graph.vector_counts) * _BYTES_FOR_EACH < graph.sizes)
    return found
