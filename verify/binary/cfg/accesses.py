"""What the instruction behind a reference does, for whole arrays of references at once."""

from enum import IntEnum

import numpy as np

from simdwheel.verify.binary.arrays import Bools, Ints
from simdwheel.verify.binary.formats.image import Image

WIDEST_STORE = 64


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
# After 0F or a VEX prefix: setcc, cmpxchg, xadd, and the moves of one half or one scalar.
_NARROW_STORES = (*range(0x90, 0xA0), 0xB0, 0xB1, 0xC0, 0xC1, 0xC3, 0x13, 0x17, 0x7E, 0xD6)
# mov and the arithmetic that may write to memory. The first are no stores after such a prefix.
_ONLY_PLAIN = (0x80, 0x81, 0x83, 0x86, 0x87, 0x88, 0x89, 0xC6)
_PLAIN_STORES = (*range(0, 0x38, 8), *range(1, 0x38, 8), 0xA2, 0xA3, 0xFE, 0xFF)


def _x86_opcodes(image: Image, sites: Ints) -> tuple[Ints, Ints, Ints]:
    """The four bytes before the opcode, the opcode, and ModRM. A site is a displacement."""
    raw = image.words_at(sites - 4, "<u4") << 16 | image.words_at(sites - 6, "<u2")
    # 32-bit code has a SIB byte now and then, and a short form with no ModRM.
    short = (raw >> 40 & 0xFC == 0xA0) & (image.word == 4)
    sib = (raw >> 32 & 0x47 == 0x04) & (raw >> 40 & 0xC7 != 0x05) & ~short
    raw = np.where(short, raw >> 8, np.where(sib, raw << 8, raw))
    return raw & 0xFFFFFFFF, raw >> 32 & 0xFF, raw >> 40 & 0xFF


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


def load_widths(image: Image, sites: Ints) -> Ints:
    """The size of each load that fills a vector register, and 0 for the others."""
    if image.arch == "aarch64":
        words = image.words_at(sites, "<u4")
        return np.where((words & 0xFFC00000 == 0x3DC00000) | (words >> 24 == 0x9C), 16, 0)
    before, opcodes, _ = _x86_opcodes(image, sites)
    before >>= 16
    legacy = before >> 8 == 0x0F
    prefix = np.where(legacy, before & 0xFE == 0xF2, before >> 9 & 1)
    whole = np.isin(opcodes, _WHOLE_VECTOR) & ((opcodes != 0x10) | (prefix == 0))
    return np.where(whole, np.where(~legacy & (before >> 10 & 1 > 0), 32, 16), 0)


def store_widths(image: Image, sites: Ints) -> Ints:
    """The most bytes that each store may write."""
    if image.arch == "aarch64":
        words = image.words_at(sites, "<u4")
        return np.where(words & 0x04800000 == 0x04800000, 16, 1 << (words >> 30))
    before, opcodes, modrm = _x86_opcodes(image, sites)
    fourth, third, second, last = (before >> it & 0xFF for it in (0, 8, 16, 24))
    # The end of the instruction before may look like a prefix, so the widest reading counts.
    legacy, vex = last == 0x0F, (second == 0xC5) | (third == 0xC4)
    scalar = np.where(second & 0xF0 == 0x40, third, second) & 0xFE == 0xF2
    scalar = (opcodes == 0x11) & np.where(vex, last & 2 > 0, scalar)
    narrow = scalar | np.isin(opcodes, _NARROW_STORES)
    whole = np.where(vex & (last & 4 > 0), 32, 16)
    plain = np.where(last & 0xF8 == 0x48, 8, 4)
    found = np.where(np.isin(opcodes, _PLAIN_STORES), plain, 16)
    found = np.where(legacy | vex, np.where(narrow, 8, whole), found)
    found = np.where(fourth == 0x62, WIDEST_STORE, found)
    found = np.where(np.isin(opcodes, _ONLY_PLAIN) | (opcodes == 0xC7) & ~legacy, plain, found)
    return np.where(modrm & 7 == 4, WIDEST_STORE, found)  # An index may lead further.


def leaves(image: Image, stops: Ints) -> Bools:
    """Whether each of a sweep's stops is a return or an indirect jump."""
    if image.arch == "aarch64":
        found: Bools = image.words_at(stops, "<u4") >> 24 >= 0xD6
        return found
    return ~np.isin(image.words_at(stops, "u1"), (0xE9, 0xEB, 0x0B))
