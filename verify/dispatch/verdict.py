"""Decides what a binary needs."""

import numpy as np

from simdwheel.verify.dispatch.graph import Graph
from simdwheel.verify.findings import ladder_of
from simdwheel.verify.jobs import Analysis, Job
from simdwheel.verify.masks import masks_for


def judge(graph: Graph, job: Job) -> Analysis:
    """Code is required where the binary never asks about the CPU, and otherwise unresolved."""
    masks = masks_for(ladder_of(graph.image.arch))
    counts = {masks.label(0): int(graph.vector_counts.sum())}
    for mask, count in zip(graph.class_masks.tolist(), np.bincount(graph.classes).tolist()):
        counts[masks.label(mask)] = counts.get(masks.label(mask), 0) + count
    held = int(np.bitwise_or.reduce(graph.own))
    doubts = held if len(graph.probes) else 0
    return Analysis(graph.image.format, held & ~doubts, unresolved=doubts, instructions=counts)
