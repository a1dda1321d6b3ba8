"""Detects the language of a spectrogram with whisper.cpp, on a small model of random weights."""

import struct
import tempfile
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numpy as np

_MAGIC, _MULTILINGUAL_VOCABULARY = 0x67676D6C, 51865
_FRAMES, _WIDTH, _HEADS, _LAYERS, _MELS, _TOKENS = 256, 192, 3, 4, 80, 32
_random = np.random.default_rng(0)
_state: dict[str, Any] = {}


def _block(name: str, attentions: tuple[str, ...]) -> Iterator[tuple[str, tuple[int, ...]]]:
    layers = {"mlp_ln": (_WIDTH,), "mlp.0": (4 * _WIDTH, _WIDTH), "mlp.2": (_WIDTH, 4 * _WIDTH)}
    for kind in attentions:
        layers[f"{kind}_ln"] = (_WIDTH,)
        layers |= {f"{kind}.{part}": (_WIDTH, _WIDTH) for part in ("query", "key", "value", "out")}
    for layer, shape in layers.items():
        yield f"{name}.{layer}.weight", shape
        if not layer.endswith("key"):
            yield f"{name}.{layer}.bias", shape[:1]


def _tensors() -> Iterator[tuple[str, tuple[int, ...]]]:
    yield "encoder.positional_embedding", (_FRAMES, _WIDTH)
    yield "decoder.positional_embedding", (_TOKENS, _WIDTH)
    yield "decoder.token_embedding.weight", (_MULTILINGUAL_VOCABULARY, _WIDTH)
    for name, inputs in (("conv1", _MELS), ("conv2", _WIDTH)):
        yield f"encoder.{name}.weight", (_WIDTH, inputs, 3)
        yield f"encoder.{name}.bias", (_WIDTH, 1)
    for name in ("encoder.ln_post", "decoder.ln"):
        yield from ((f"{name}.{part}", (_WIDTH,)) for part in ("weight", "bias"))
    for number in range(_LAYERS):
        yield from _block(f"encoder.blocks.{number}", ("attn",))
        yield from _block(f"decoder.blocks.{number}", ("attn", "cross_attn"))


def _model() -> Iterator[bytes]:
    """The parts of a ggml file with 16-bit weights, and empty filters and vocabulary."""
    stack = (_WIDTH, _HEADS, _LAYERS)
    sizes = (_MULTILINGUAL_VOCABULARY, _FRAMES, *stack, _TOKENS, *stack, _MELS)
    header = (_MAGIC, *sizes, 1, _MELS, 0, 0)
    yield struct.pack(f"<{len(header)}i", *header)
    for name, shape in _tensors():
        is_half = name.endswith("weight") and len(shape) > 1
        is_scale = name.endswith("weight") and not is_half
        values = is_scale + 0.05 * _random.standard_normal(shape, dtype=np.float32)
        yield struct.pack(f"<{3 + len(shape)}i", len(shape), len(name), is_half, *shape[::-1])
        yield name.encode() + values.astype("<f2" if is_half else "<f4").tobytes()


def setup() -> None:
    """Load the model and the spectrogram."""
    whisper = import_module("_pywhispercpp")
    with tempfile.NamedTemporaryFile() as file:
        file.writelines(_model())
        file.flush()
        settings = whisper.whisper_context_default_params()
        context = whisper.whisper_init_from_file_with_params(file.name, settings)
    spectrogram = _random.standard_normal((_MELS, 2 * _FRAMES), dtype=np.float32)
    whisper.whisper_set_mel(context, spectrogram, 2 * _FRAMES, _MELS)
    _state.update(whisper=whisper, context=context)


def run() -> object:
    """One pass of the encoder and one step of the decoder. It gives each language's chance."""
    whisper = _state["whisper"]
    chances = np.zeros(whisper.whisper_lang_max_id() + 1, dtype=np.float32)
    if whisper.whisper_lang_auto_detect(_state["context"], 0, 1, chances) < 0:
        raise RuntimeError("whisper.cpp could not run the model")
    return chances
