"""Searches generated vectors exhaustively with hnswlib, so that every build finds the same ones."""

from importlib import import_module
from typing import Any

import numpy as np

_VECTORS, _DIMENSIONS, _QUERIES = 1000, 128, 100
_state: dict[str, Any] = {}


def setup() -> None:
    """Fill the index."""
    random = np.random.default_rng(0)
    index = import_module("hnswlib").BFIndex("l2", _DIMENSIONS)
    index.init_index(_VECTORS)
    index.set_num_threads(1)
    index.add_items(random.random((_VECTORS, _DIMENSIONS), dtype=np.float32))
    _state.update(index=index, queries=random.random((_QUERIES, _DIMENSIONS), dtype=np.float32))


def run() -> object:
    """One batch of queries. It gives the distances."""
    return _state["index"].knn_query(_state["queries"], k=5)[1]
