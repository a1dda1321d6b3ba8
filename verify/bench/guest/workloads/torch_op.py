"""One torch op: mm, bmm or conv."""

from argparse import ArgumentParser

import torch

from ..driver import Options
from .torch_common import Step, placed, run, start, uniform

__all__ = ["run", "setup"]


def setup(options: Options) -> Step:
    """Make the operands."""
    parser = ArgumentParser("torch-OP")
    parser.add_argument("op", choices=("mm", "bmm", "conv"))
    parser.add_argument("--size", type=int, help="the matrices' or the image's width")
    args = parser.parse_args()
    start(options)
    size = args.size or {"mm": 384, "bmm": 96, "conv": 56}[args.op]
    op, left, right = {
        "mm": (torch.mm, (size, size), (size, size)),
        "bmm": (torch.bmm, (16, size, size), (16, size, size)),
        "conv": (torch.conv2d, (1, 64, size, size), (64, 64, 3, 3)),
    }[args.op]
    operands = [placed(uniform(*shape), options) for shape in (left, right)]
    return lambda: op(*operands)
