"""A small CNN for TensorFlow Lite. The model is written here, so no converter is needed."""

import importlib
import importlib.util
import struct
from argparse import ArgumentParser
from typing import Any, Dict, List, Sequence, Tuple

import numpy as np

from ..driver import Options
from .flatbuffer import Inline, Vector, serialise

# From TensorFlow Lite's schema: each operator's code, and the type code of its options.
_POOL, _CONV, _DEPTHWISE, _DENSE = (1, 5), (3, 1), (4, 2), (9, 8)
_OPERATORS = [_POOL, _CONV, _DEPTHWISE, _DENSE]
_VALID, _RELU = Inline("b", 1), Inline("b", 1)


def _ints(*values: int) -> Vector:
    return Vector(len(values), struct.pack(f"<{len(values)}i", *values))


def _int(value: int) -> Inline:
    return Inline("i", value)


class _Graph:
    """A chain of float32 layers, each of which takes the one before."""

    def __init__(self, shape: Sequence[int]) -> None:
        self._random = np.random.RandomState(0)
        self._buffers: List[Dict[int, Any]] = [{}]
        self._tensors: List[Dict[int, Any]] = []
        self._operators: List[Dict[int, Any]] = []
        self._last = self._tensor(shape)

    def _tensor(self, shape: Sequence[int], buffer: int = 0) -> int:
        name = f"t{len(self._tensors)}".encode()
        self._tensors.append({0: _ints(*shape), 2: _int(buffer), 3: Vector(len(name), name)})
        return len(self._tensors) - 1

    def weights(self, fan_in: int, *shape: int) -> int:
        limit = (6 / fan_in) ** 0.5
        data = self._random.uniform(-limit, limit, shape).astype("<f4").tobytes()
        self._buffers.append({0: Vector(len(data), data)})
        return self._tensor(shape, len(self._buffers) - 1)

    def layer(
        self, kind: Tuple[int, int], options: Dict[int, Any], shape: Sequence[int], *weights: int
    ) -> None:
        bias = [self.weights(600, shape[-1])] if weights else []
        inputs, self._last = _ints(self._last, *weights, *bias), self._tensor(shape)
        code, options_type = _int(_OPERATORS.index(kind)), Inline("B", kind[1])
        self._operators.append(
            {0: code, 1: inputs, 2: _ints(self._last), 3: options_type, 4: options}
        )

    def model(self) -> bytes:
        codes = [{0: Inline("b", code), 3: _int(code)} for code, _ in _OPERATORS]
        graph = {0: self._tensors, 1: _ints(0), 2: _ints(self._last), 3: self._operators}
        return serialise({0: _int(3), 1: codes, 2: [graph], 4: self._buffers}, b"TFL3")


def _model(size: int) -> bytes:
    graph, channels = _Graph((1, size, size, 3)), 3
    for width in (32, 64, 128, 256):
        size = (size + 1) // 2
        shape = (1, size, size, width)
        kernel = graph.weights(9 * channels, width, 3, 3, channels)
        graph.layer(_CONV, {1: _int(2), 2: _int(2), 3: _RELU}, shape, kernel)
        kernel = graph.weights(9, 1, 3, 3, width)
        graph.layer(_DEPTHWISE, {1: _int(1), 2: _int(1), 3: _int(1), 4: _RELU}, shape, kernel)
        kernel = graph.weights(width, width, 1, 1, width)
        graph.layer(_CONV, {1: _int(1), 2: _int(1), 3: _RELU}, shape, kernel)
        channels = width
    whole = {0: _VALID, 1: _int(1), 2: _int(1), 3: _int(size), 4: _int(size)}
    graph.layer(_POOL, whole, (1, 1, 1, channels))
    graph.layer(_DENSE, {}, (1, 100), graph.weights(channels, 100, channels))
    return graph.model()


def _interpreter_class() -> Any:
    for package in ("tflite_runtime", "ai_edge_litert"):
        if importlib.util.find_spec(package):
            return importlib.import_module(f"{package}.interpreter").Interpreter
    return importlib.import_module("tensorflow").lite.Interpreter


def setup(options: Options) -> Tuple[Any, Any]:
    """Load the model, and make an image."""
    parser = ArgumentParser("tflite-cnn")
    parser.add_argument("--size", type=int, default=128)
    size = parser.parse_args().size
    interpreter = _interpreter_class()(model_content=_model(size), num_threads=options.threads)
    interpreter.allocate_tensors()
    return interpreter, np.random.RandomState(1).rand(1, size, size, 3).astype("float32")


def run(state: Tuple[Any, Any]) -> Any:
    """Classify the image."""
    interpreter, image = state
    interpreter.set_tensor(0, image)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
