"""Turns what a step returned into leaves that another Python can compare."""

import base64
import hashlib
import numbers
from array import array
from collections.abc import Mapping
from typing import Any, Dict, Iterator, List, Sequence

Leaf = Dict[str, Any]
_INT64 = range(-(2**63), 2**63)
_LONGEST_RECORD = 16
_LONGEST_TEXT = 200


class NotComparableError(Exception):
    """The value is of a type whose contents are unknown."""


def _numbers(path: str, kind: str, shape: Sequence[int], data: bytes) -> Leaf:
    return {
        "path": path,
        "kind": kind,
        "shape": list(shape),
        "data": base64.b64encode(data).decode(),
    }


def _text(path: str, text: str) -> Leaf:
    if len(text) > _LONGEST_TEXT:
        digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
        text = f"{text[:40]}... (sha256 {digest[:32]})"
    return {"path": path, "kind": "text", "shape": [], "data": text}


def _sequence(path: str, values: Sequence[Any], shape: Sequence[int]) -> Iterator[Leaf]:
    if values and all(isinstance(each, float) for each in values):
        yield _numbers(path, "float", shape, array("d", values).tobytes())
    elif values and all(isinstance(each, int) and int(each) in _INT64 for each in values):
        yield _numbers(path, "int", shape, array("q", values).tobytes())
    else:
        for index, each in enumerate(values):
            yield from _leaves(f"{path}[{index}]", each)


def _ndarray(path: str, values: Any) -> Iterator[Leaf]:
    if values.dtype.kind == "f" or values.dtype.name == "bfloat16":
        yield _numbers(path, "float", values.shape, values.astype("float64").tobytes())
    elif values.dtype.kind in "iub":
        yield _numbers(path, "int", values.shape, values.astype("int64").tobytes())
    elif values.dtype.kind == "c":
        yield from _leaves(path, {"real": values.real, "imag": values.imag})
    else:
        yield from _leaves(path, values.tolist())


def _foreign(path: str, value: Any) -> Iterator[Leaf]:
    if hasattr(value, "detach") and hasattr(value, "is_quantized"):
        # A torch tensor. Going through a list needs no NumPy, and suits bfloat16 too.
        tensor = (value.dequantize() if value.is_quantized else value).detach()
        yield from _sequence(path, tensor.reshape(-1).tolist(), tensor.shape)
    elif hasattr(value, "__array__"):
        yield from _ndarray(path, value.__array__())
    elif hasattr(value, "tolist"):
        yield from _leaves(path, value.tolist())
    elif hasattr(value, "getbands"):
        # A Pillow image. Its bytes are compared as numbers, so that a tolerance can apply.
        wide = value.mode[0] in "FI"
        yield from _leaves(
            path, {"size": value.size, "pixels": list(value.getdata() if wide else value.tobytes())}
        )
    elif hasattr(value, "__dataclass_fields__"):
        yield from _leaves(
            path, {name: getattr(value, name) for name in value.__dataclass_fields__}
        )
    else:
        raise NotComparableError(f"{path} is a {type(value).__name__}, which cannot be compared")


def _leaves(path: str, value: Any) -> Iterator[Leaf]:
    if isinstance(value, float) or (isinstance(value, int) and int(value) in _INT64):
        yield from _sequence(path, [value], [])
    elif isinstance(value, complex):
        yield from _sequence(path, [value.real, value.imag], [2])
    elif value is None or isinstance(value, (str, bytes, bytearray, int)):
        yield _text(path, repr(value))
    elif isinstance(value, Mapping):
        for key in sorted(value, key=repr):
            yield from _leaves(f"{path}[{key!r}]", value[key])
    elif isinstance(value, (set, frozenset)):
        yield from _leaves(path, sorted(value, key=repr))
    elif isinstance(value, tuple) and len(value) <= _LONGEST_RECORD:
        # Its items are different things, each with a scale of its own.
        for index, each in enumerate(value):
            yield from _leaves(f"{path}[{index}]", each)
    elif isinstance(value, (list, tuple, range)):
        yield from _sequence(path, value, [len(value)])
    elif isinstance(value, numbers.Number) and not hasattr(value, "dtype"):
        yield _text(path, str(value))
    else:
        yield from _foreign(path, value)


def flatten(value: Any) -> List[Leaf]:
    """The numbers and texts in a result, each with its place in it."""
    return [] if value is None else list(_leaves("result", value))
