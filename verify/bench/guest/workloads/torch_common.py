"""What the torch workloads share."""

from typing import Any, Callable

import torch

from ..driver import Options

Step = Callable[[], Any]
_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def start(options: Options) -> None:
    """Fix the threads and the seed."""
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)


def uniform(*shape: int) -> Any:
    """Between -1 and 1. `randn` would not do, as its AVX2 kernel gives slightly other numbers."""
    return torch.rand(*shape) * 2 - 1


def placed(value: Any, options: Options) -> Any:
    """A tensor or a model, on the device and in the precision that were asked for."""
    device = options.device.replace("gpu", "cuda")
    return value.to(device, _DTYPES.get(options.precision, torch.float32))


def run(step: Step) -> Any:
    """One step."""
    return step()
