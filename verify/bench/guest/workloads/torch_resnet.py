"""ResNet-18 and ResNet-50 with random weights, for evaluation or training."""

from argparse import ArgumentParser
from typing import Any, List

import torch
from torch import nn

from ..driver import Options
from .torch_common import Step, placed, run, start, uniform

__all__ = ["run", "setup"]

_BLOCKS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}
_CLASSES = 1000


def _conv(inputs: int, outputs: int, size: int, stride: int = 1) -> List[Any]:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return [conv, nn.BatchNorm2d(outputs)]


class _Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs = width * 4 if bottleneck else width
        if bottleneck:
            layers = [*_conv(inputs, width, 1), nn.ReLU(), *_conv(width, width, 3, stride)]
        else:
            layers = _conv(inputs, width, 3, stride)
        last = _conv(width, self.outputs, 1 if bottleneck else 3)
        self.body = nn.Sequential(*layers, nn.ReLU(), *last)
        reshapes = stride > 1 or inputs != self.outputs
        self.shortcut = nn.Sequential(*(_conv(inputs, self.outputs, 1, stride) if reshapes else []))

    def forward(self, x: Any) -> Any:
        return torch.relu(self.body(x) + self.shortcut(x))


def _resnet(depth: int) -> Any:
    layers, channels = [*_conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for stage, count in enumerate(_BLOCKS[depth]):
        for index in range(count):
            stride = 2 if stage and not index else 1
            layers.append(_Residual(channels, 64 << stage, stride, bottleneck=depth == 50))
            channels = layers[-1].outputs
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, _CLASSES, bias=False)]
    return nn.Sequential(*layers, *head)


def _quantised(model: Any, images: Any) -> Any:
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    mapping = get_default_qconfig_mapping(torch.backends.quantized.engine)
    observed = quantize_fx.prepare_fx(model, mapping, (images,))
    observed(images)
    return quantize_fx.convert_fx(observed)


def _training_step(model: Any, images: Any) -> Step:
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-4)
    labels = torch.arange(len(images), device=images.device) % _CLASSES

    def step() -> Any:
        optimiser.zero_grad()
        logits = model(images).float()
        loss = nn.functional.cross_entropy(logits, labels)
        loss.backward()
        optimiser.step()
        # The first layer's gradient has come back through every other layer. Rounding flips a few
        # ReLUs on the way, so its tenth root is compared, which allows it ten times the error.
        return {"loss": loss, "gradient": next(model.parameters()).grad.float().norm() ** 0.1}

    return step


def setup(options: Options) -> Step:
    """Build the model and a batch."""
    parser = ArgumentParser("torch-resnet")
    parser.add_argument("--depth", type=int, choices=_BLOCKS)
    parser.add_argument("--train", action="store_true")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--size", type=int, default=224)
    args = parser.parse_args()
    start(options)
    model = placed(_resnet(args.depth), options).train(args.train)
    # At full strength, the untrained branches make the gradient explode, and its rounding with it.
    for block in (it for it in model if args.train and isinstance(it, _Residual)):
        nn.init.constant_(block.body[-1].weight, 0.1)
    images = placed(uniform(args.batch or 1 + args.train, 3, args.size, args.size), options)
    if args.train:
        return _training_step(options.optimize(model, images), images)
    torch.set_grad_enabled(False)
    model = _quantised(model, images) if options.precision == "int8" else model
    model = options.optimize(model, images)
    return lambda: model(images)
