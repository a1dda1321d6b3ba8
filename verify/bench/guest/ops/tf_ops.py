"""Per-op times from TensorFlow: step statistics for sessions, and its profiler for eager code."""

import glob
import importlib
import re
import tempfile
import time
from bisect import bisect
from contextlib import contextmanager, suppress
from typing import Any, Iterator, List, Set, Tuple

import tensorflow as tf
from tensorflow.core.protobuf import config_pb2
from tensorflow.python.client import session
from tensorflow.python.framework import ops

from .trace import Trace

_XPLANE_HOMES = ("tensorflow.tsl", "tensorflow.core")
# The events of ops. All others are the runtime's own scopes.
_NODE = re.compile(r"[\w./-]+:(\w+)")
_EAGER_CALL = re.compile(r"EagerLocalExecute: (?!__)(\w+)")


def _flops(graph: Any, name: str, executed: Set[str], seen: Set[str]) -> float:
    """A fused node bears its last op's name, so it also counts the inputs that never ran."""
    if name in seen:
        return 0
    seen.add(name)
    try:
        op = graph.get_operation_by_name(name)
    except (KeyError, ValueError):
        return 0
    total = 0.0
    if re.search("Conv|MatMul", op.type):
        with suppress(ValueError):
            total = ops.get_stats_for_node_def(graph, op.node_def, "flops").value or 0
        return total
    absorbed = [each.op.name for each in op.inputs if each.op.name not in executed]
    return sum(_flops(graph, each, executed, seen) for each in absorbed)


def _add_step(trace: Trace, graph: Any, metadata: Any) -> None:
    devices = metadata.step_stats.dev_stats
    streams = [each for each in devices if each.device.endswith("stream:all")]
    trace.device = "gpu" if streams else "cpu"
    executors = [each for each in devices if each.device.startswith("/job:")]
    types = {}
    for node in (node for each in executors for node in each.node_stats):
        match = re.search(r"= (\w+)\(", node.timeline_label)
        types[node.node_name] = match[1] if match else node.node_name
    origin = time.monotonic() - time.time()
    executed, seen = set(types), set()  # type: Set[str], Set[str]
    for node in (node for each in streams or executors for node in each.node_stats):
        name = node.node_name.split(":")[0]
        start, seconds = origin + node.all_start_micros / 1e6, node.all_end_rel_micros / 1e6
        kind = types.get(name, name)
        flops = _flops(graph, name, executed, seen) if re.search("Conv|MatMul", kind) else 0
        trace.add(kind, start, start + seconds, seconds, flops)


@contextmanager
def _tracing_sessions(steps: List[Tuple[Any, Any]]) -> Iterator[None]:
    original = session.BaseSession.run

    def run(self: Any, fetches: Any, feed_dict: Any = None, *_: Any, **__: Any) -> Any:
        options = config_pb2.RunOptions(trace_level=config_pb2.RunOptions.FULL_TRACE)
        steps.append((self.graph, config_pb2.RunMetadata()))
        return original(self, fetches, feed_dict, options, steps[-1][1])

    session.BaseSession.run = run
    try:
        yield
    finally:
        session.BaseSession.run = original


def _read_xspace(path: str) -> Any:
    for home in _XPLANE_HOMES:
        with suppress(ImportError), open(path, "rb") as file:
            module = importlib.import_module(f"{home}.profiler.protobuf.xplane_pb2")
            return module.XSpace.FromString(file.read())
    raise ImportError("this TensorFlow has no reader for its own profiles")


def _add_xspace(trace: Trace, space: Any, started: float) -> None:
    on_gpu = [plane for plane in space.planes if plane.name.startswith("/device:GPU")]
    trace.device = "gpu" if on_gpu else "cpu"
    nodes: List[Tuple[float, float, str]] = []
    eager: List[Tuple[float, float, str]] = []
    for plane in on_gpu or space.planes:
        for line, event in ((each, event) for each in plane.lines for event in each.events):
            name = plane.event_metadata[event.metadata_id].name
            start = started + line.timestamp_ns / 1e9 + event.offset_ps / 1e12
            end = start + event.duration_ps / 1e12
            node, call = _NODE.fullmatch(name), _EAGER_CALL.fullmatch(name)
            if node or on_gpu:
                nodes.append((start, end, node[1] if node else name))
            elif call:
                eager.append((start, end, call[1]))
    # Some eager calls also show as the nodes that they ran, and must not count twice.
    starts = sorted(start for start, _, _ in nodes)
    alone = [each for each in eager if bisect(starts, each[0]) == bisect(starts, each[1])]
    for start, end, name in nodes + alone:
        trace.add(name, start, end, end - start, 0)


@contextmanager
def _tracing_eager(trace: Trace) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        tf.profiler.experimental.start(folder)
        started = time.monotonic()
        yield
        tf.profiler.experimental.stop()
        for path in glob.glob(f"{folder}/**/*.xplane.pb", recursive=True):
            _add_xspace(trace, _read_xspace(path), started)


@contextmanager
def tracing(trace: Trace, device: str) -> Iterator[None]:
    """Fill `trace` with what ran in the block."""
    steps: List[Tuple[Any, Any]] = []
    eager = hasattr(tf.profiler, "experimental") and tf.executing_eagerly()
    with _tracing_eager(trace) if eager else _tracing_sessions(steps):
        yield
    for graph, metadata in steps:
        _add_step(trace, graph, metadata)
