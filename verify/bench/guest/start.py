"""Starts one run: `python start.py MODULE REQUEST.json`, where the module is driver or step."""

import importlib
import os
import sys
import types

if __name__ == "__main__":
    # This folder becomes a package and leaves the path, where its names could hide others.
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != here]
    package = sys.modules["_simdwheel"] = types.ModuleType("_simdwheel")
    package.__path__ = [here]
    importlib.import_module(f"_simdwheel.{sys.argv[1]}").main(sys.argv[2])
