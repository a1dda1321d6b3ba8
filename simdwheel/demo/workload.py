"""Classifies a batch of generated images with the demo network."""

import math
from array import array
from importlib import import_module

_IMAGES = 4
_pixels = array("f")


def setup() -> None:
    """Make the images."""
    size = import_module("simdwheel_demo").IMAGE_FLOATS
    _pixels.extend(math.sin(index * 0.37 + index // size) for index in range(_IMAGES * size))


def run() -> object:
    """One batch. Its class scores are compared between builds."""
    return import_module("simdwheel_demo").classify(_pixels)
