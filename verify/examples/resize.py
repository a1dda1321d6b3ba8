"""Shrinks a generated image with Pillow."""

import random
from importlib import import_module
from typing import Any

_SIZE = (1024, 768)
_state: dict[str, Any] = {}


def setup() -> None:
    """Make the image."""
    pillow = import_module("PIL.Image")
    pixels = random.Random(0).randbytes(3 * _SIZE[0] * _SIZE[1])
    _state.update(image=pillow.frombytes("RGB", _SIZE, pixels), kind=pillow.Resampling.LANCZOS)


def run() -> object:
    """One resize. It gives the pixels."""
    return _state["image"].resize((320, 240), _state["kind"]).tobytes()
