"""What the instruction behind a reference does, for whole arrays of references at once."""

from enum import IntEnum

import numpy as np

from simdwheel.verify.binary.arrays import Bools, Ints
from simdwheel.verify.binary.formats.image import Image

WIDEST_ACCESS = 15
"""How far before a variable an access may begin, and still reach it."""


class Touch(IntEnum):
    """How code uses a variable."""

    ADDRESS = 0
    READ = 1
    WRITE = 2


# The last byte of an x86 opcode. Where the one-byte and the 0F maps differ, compilers use this one.
_LOADS = bytes.fromhex(
    "02030a0b10121618192223282a2e2f323338393a3b58595c636e6f7e84858a8b8da0a1afb6b7bebf"
)
_LOADS += bytes(range(0x40, 0x50))
# Opcodes that take part of their meaning from ModRM, with the values of its reg field that read.
_GROUPS = {0x80: [7], 0x81: [7], 0x83: [7], 0xBA: [4], 0xF6: [0], 0xF7: [0], 0xFF: [2, 4, 6]}
_WHOLE_VECTOR = (0x10, 0x28, 0x6F)


def _x86_opcodes(image: Image, sites: Ints) -> tuple[Ints, Ints, Ints]:
    """The two bytes before the opcode, the opcode, and ModRM. A site is a displacement."""
    raw = image.words_at(sites - 4, "<u4")
    # 32-bit code has a SIB byte now and then, and a short form with no ModRM.
    short = (raw >> 24 & 0xFC == 0xA0) & (image.word == 4)
    sib = (raw >> 16 & 0xC7 == 0x04) & (raw >> 24 & 0xC7 != 0x05) & ~short
    raw = np.where(short, raw >> 8, np.where(sib, raw << 8, raw))
    return raw & 0xFFFF, raw >> 16 & 0xFF, raw >> 24 & 0xFF


def writes(image: Image, sites: Ints) -> Bools:
    """Whether each access may write."""
    if image.arch == "aarch64":
        words = image.words_at(sites, "<u4")
        stores: Bools = (words & 0x3B400000 == 0x39000000) & (words & 0x04800000 != 0x00800000)
        return stores
    _, opcodes, modrm = _x86_opcodes(image, sites)
    reads = np.isin(opcodes, list(_LOADS))
    for opcode, fields in _GROUPS.items():
        reads |= (opcodes == opcode) & np.isin(modrm >> 3 & 7, fields)
    return ~reads


def widths(image: Image, sites: Ints) -> Ints:
    """The size of each load that fills a vector register, and 0 for the others."""
    if image.arch == "aarch64":
        words = image.words_at(sites, "<u4")
        return np.where((words & 0xFFC00000 == 0x3DC00000) | (words >> 24 == 0x9C), 16, 0)
    before, opcodes, _ = _x86_opcodes(image, sites)
    legacy = before >> 8 == 0x0F
    prefix = np.where(legacy, before & 0xFE == 0xF2, before >> 9 & 1)
    whole = np.isin(opcodes, _WHOLE_VECTOR) & ((opcodes != 0x10) | (prefix == 0))
    return np.where(whole, np.where(~legacy & (before >> 10 & 1 > 0), 32, 16), 0)


def leaves(image: Image, stops: Ints) -> Bools:
    """Whether each of a sweep's stops is a return or an indirect jump."""
    if image.arch == "aarch64":
        found: Bools = image.words_at(stops, "<u4") >> 24 >= 0xD6
        return found
    return ~np.isin(image.words_at(stops, "u1"), (0xE9, 0xEB, 0x0B))
