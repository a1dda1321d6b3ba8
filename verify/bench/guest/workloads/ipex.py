"""The hook of Intel's extension for PyTorch."""

from typing import Any

import intel_extension_for_pytorch as ipex

from ..driver import Options


def optimize(model: Any, options: Options) -> Any:
    """Let it repack the weights and fold the layers. In training it only swaps in its kernels."""
    if model.training or options.precision == "int8":
        return model
    # Without an example it may pack the weights for another shape, and repack them every step.
    return ipex.optimize(model, dtype=next(model.parameters()).dtype, sample_input=options.example)
