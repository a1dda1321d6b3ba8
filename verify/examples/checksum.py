"""Hashes a buffer that fits in the cache with xxhash's XXH3, which picks its code when compiled."""

from importlib import import_module

_BUFFER = bytes(range(256)) * 512
_hash = import_module("xxhash").xxh3_64_intdigest


def run() -> object:
    """A hundred hashes. It gives the low bits of each."""
    return [_hash(_BUFFER, seed) & 0xFFFF for seed in range(100)]
