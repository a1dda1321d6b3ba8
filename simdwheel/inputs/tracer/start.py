"""Starts the tracer as a package of its own, so that the rest of simdwheel is not imported."""

import os
import sys
from importlib import import_module

if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(__file__)))
    import_module("tracer.main").main(sys.argv[1], sys.argv[2:])
