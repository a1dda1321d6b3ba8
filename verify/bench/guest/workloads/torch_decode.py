"""One decode step of a small transformer language model, against a filled key-value cache."""

from argparse import ArgumentParser
from typing import Any

import torch
from torch import nn

from ..driver import Options
from .torch_common import Step, placed, run, start, uniform

__all__ = ["run", "setup"]

_HEAD_WIDTH = 64


def _normalised(x: Any) -> Any:
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


class _Layer(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, context: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.mix = nn.Linear(width, width, bias=False)
        self.up = nn.Linear(width, 6 * width, bias=False)
        self.down = nn.Linear(3 * width, width, bias=False)
        for name in ("keys", "values"):
            self.register_buffer(name, uniform(width // _HEAD_WIDTH, context, _HEAD_WIDTH))

    def forward(self, x: Any) -> Any:
        query, key, value = self.qkv(_normalised(x)).view(3, -1, 1, _HEAD_WIDTH)
        # Every step decodes the last position again, so all steps cost the same.
        self.keys[:, -1:], self.values[:, -1:] = key, value
        scores = torch.bmm(query, self.keys.transpose(1, 2)) / _HEAD_WIDTH**0.5
        weights = scores.float().softmax(-1).to(x.dtype)
        x = x + self.mix(torch.bmm(weights, self.values).view(1, -1))
        gate, up = self.up(_normalised(x)).chunk(2, -1)
        return x + self.down(nn.functional.silu(gate) * up)


def setup(options: Options) -> Step:
    """Build the model and its cache."""
    parser = ArgumentParser("torch-decode")
    parser.add_argument("--width", type=int, default=1024)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--context", type=int, default=128)
    args = parser.parse_args()
    start(options)
    torch.set_grad_enabled(False)
    layers = [_Layer(args.width, args.context) for _ in range(args.layers)]
    model = placed(nn.Sequential(*layers, nn.Linear(args.width, 4096, bias=False)), options).eval()
    if options.precision == "int8":
        model = torch.ao.quantization.quantize_dynamic(model, {nn.Linear})
    token = placed(uniform(1, args.width), options)
    model = options.optimize(model, token)
    return lambda: model(token)
