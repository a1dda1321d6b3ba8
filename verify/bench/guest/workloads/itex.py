"""The hook of Intel's extension for TensorFlow, which TensorFlow loads as a plug-in by itself."""

import importlib
import sys

from ..probes import loaded_binaries


def setup() -> None:
    """A plug-in that fails to load only logs a line, and both sides would then be the same."""
    importlib.import_module("tensorflow")
    if not any("libitex_cpu" in path or "libitex_gpu" in path for path in loaded_binaries()):
        sys.exit("TensorFlow did not load the Intel extension, which needs TensorFlow 2.15.")
