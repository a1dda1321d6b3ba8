"""What single AArch64 instructions need of a CPU, from a table of their fixed bits.

capstone 5 names none of these extensions, and capstone 6 is an alpha that reads 0.4 MB a second.
The tests check the features of the ladder against LLVM's assembler.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from simdwheel.levels import ARM
from simdwheel.verify.binary.arrays import Bools, Bytes, Ints, distinct
from simdwheel.verify.binary.features import masks_for

# Features, a name for the family, and its `mask=value` patterns. The first match counts.
_TABLE = """
rcpc       | ldapr            | 3ffffc00=38bfc000
lse        | atomic           | 3f208c00=38200000 3f20fc00=38208000
lse        | cas              | 3fa07c00=08a07c00
lse        | casp             | bfa07c00=08207c00
rcpc2      | ldapur/stlur     | 3f200c00=19000000
mops       | cpy/set          | fb200c00=19000400
crc32      | crc32            | 7fe0e000=1ac04000
rdm        | sqrdmlah/sqrdmlsh| bf20f400=2e008400 ff20f400=7e008400 bf00d400=2f00d000
rdm        | sqrdmlah/sqrdmlsh| ff00d400=7f00d000
dotprod    | sdot/udot        | 9fe0fc00=0e809400 9fc0f400=0f80e000
i8mm       | smmla/ummla      | dfe0fc00=4e80a400 ffe0fc00=4e80ac00
i8mm       | usdot/sudot      | bfe0fc00=0e809c00 bf40f400=0f00f000
bf16       | bfdot/bfmlal     | bf60fc00=2e40fc00 bf40f400=0f40f000
bf16       | bfmmla           | ffe0fc00=6e40ec00
bf16       | bfcvt            | bffffc00=0ea16800 fffffc00=1e634000
fp16 fhm   | fmlal/fmlsl      | bf60fc00=0e20ec00 bf60fc00=2e20cc00 bfc0b400=0f800000
fp16 fhm   | fmlal/fmlsl      | bfc0b400=2f808000
fcma       | fcmla/fcadd      | bf20e400=2e00c400 bf20ec00=2e00e400 bf009400=2f001000
jscvt      | fjcvtzs          | fffffc00=1e7e0000
frint      | frint32/frint64  | ffbe7c00=1e284000 9fbfec00=0e21e800
           | fcvt             | fffe7c00=1ee24000
fp16       | half-precision   | 9f60c400=0e400400 df60c400=5e400400 9f7e0c00=0e780800
fp16       | half-precision   | df7e0c00=5e780800 5ec00000=1ec00000 bfc0b400=0f001000
fp16       | half-precision   | 9fc0f400=0f009000 ffc0b400=5f001000 dfc0f400=5f009000
fp16       | half-precision   | bff8fc00=0f00fc00 bf7fcc00=0e30c800 ff7fcc00=5e30c800
fp16       | half-precision   | 9ff0fc00=0f10e400 9ff0fc00=0f10fc00 dff0fc00=5f10e400
fp16       | half-precision   | dff0fc00=5f10fc00
aes        | aes              | ffffcc00=4e284800
aes        | pmull            | bfe0fc00=0ee0e000
sha2       | sha1/sha256      | ffe08c00=5e000000 ffffcc00=5e280800
sha3       | eor3/bcax/xar    | ffc08000=ce000000 ffe0fc00=ce608c00 ffe00000=ce800000
sha512     | sha512           | ffe0f000=ce608000 fffffc00=cec08000
sm4        | sm4              | fffffc00=cec08400 ffe0fc00=ce60c800
sm3        | sm3              | ffc00000=ce400000
pauth      | pac/aut          | ffff8000=dac10000 ffe0fc00=9ac03000 ff200400=f8200400
pauth      | braa/retaa       | fe9ff800=d61f0800
flagm      | cfinv/rmif/setf  | ffffffff=d500401f ffe07c10=ba000400 ffffbc1f=3a00080d
cpuid      | mrs              | fffff000=d5380000
sme        | sme              | 9e000000=80000000 fffff8ff=d503407f
sve        | sdot/udot        | ff00f800=44000000
sve i8mm   | smmla/usdot      | ffe0fc00=44807800 ffe0f800=44a01800 ff20fc00=45009800
sve bf16   | bfdot/bfmmla     | ffe0fc00=64608000 ffe0fc00=64604000 ffe0fc00=6460e400
sve bf16   | bfmlal/bfcvt     | ffe0f800=64e08000 ffe0f000=64e04000 feffe000=648aa000
sve        | sve              | ff20fc00=04203000
sve sve2   | sve2             | fe000000=44000000 ff20e000=04206000 ff20f000=04203000
sve sve2   | sve2             | ffe0e000=05600000 ff20f800=05202800 ff3fe000=052d8000
sve sve2   | sve2             | ff20e400=25200000 ff20fc00=25203000 ff38e000=64108000
sve sve2   | sve2             | ffe0d800=64a08000 ffe0d000=64a04000 ff3ce000=6408a000
sve sve2   | sve2             | fff9e000=6518a000 ff37e000=04078000 ff3fe000=04068000
sve sve2   | sve2             | ff3ee000=040c8000 ffffe000=650aa000 fe60c000=84008000
sve sve2   | sve2             | fe60a000=c4008000 fe20e000=e4002000
sve        | sve              | 1e000000=04000000
"""
_ATOMICS = ("ldadd", "ldclr", "ldeor", "ldset", "ldsmax", "ldsmin", "ldumax", "ldumin", "swp")


class Row(NamedTuple):
    """Instructions whose bits under `mask` are `value`."""

    mask: int
    value: int
    needs: int
    name: str


@cache
def rows() -> list[Row]:
    """The table, after a first row that matches nothing."""
    found = [Row(0, 1, 0, "")]
    for line in _TABLE.strip().splitlines():
        features, name, patterns = line.split("|")
        for pattern in patterns.split():
            mask, value = (int(half, 16) for half in pattern.split("="))
            found.append(Row(mask, value, masks_for(ARM).of(features.split()), name.strip()))
    return found


@cache
def _rows_by_top_byte() -> list[list[Row]]:
    return [
        [row for row in rows() if top & row.mask >> 24 == row.value >> 24] for top in range(256)
    ]


def row_of(word: int) -> Row:
    """The row of one instruction."""
    for row in _rows_by_top_byte()[word >> 24]:
        if word & row.mask == row.value:
            return row
    return rows()[0]


def classify(words: Ints) -> Bytes:
    """For each instruction, the index of its row."""
    possible = np.array([len(found) > 1 for found in _rows_by_top_byte()])
    chosen = np.flatnonzero(possible[words >> 24])
    unique = distinct(words[chosen])
    indexes = np.zeros(len(unique), np.uint8)
    for index, row in reversed(list(enumerate(rows()))):
        indexes[unique & row.mask == row.value] = index
    classes = np.zeros(len(words), np.uint8)
    classes[chosen] = indexes[np.searchsorted(unique, words[chosen])]
    return classes


def unallocated(words: Ints) -> Bools:
    """Whether each word lies in a group of encodings that holds no instruction."""
    found: Bools = (words & 0x1A000000 == 0x02000000) | (words & 0x9E000000 == 0)
    return found


def is_vector(words: Ints) -> Bools:
    """Whether each word computes with, loads or stores NEON or floating-point registers."""
    found: Bools = words & 0x0C000000 == 0x0C000000
    return found


def text_of(code: bytes, address: int = 0) -> str:
    """The first instruction: its family and its encoding, or the whole text of an atomic."""
    word = int.from_bytes(code[:4], "little")
    name = row_of(word).name
    if name not in ("atomic", "cas"):
        return f"{name} (.inst {word:#010x})".strip()
    if name == "atomic":
        name, acquire, release = _ATOMICS[word >> 12 & 15], word >> 23 & 1, word >> 22 & 1
    else:
        acquire, release = word >> 22 & 1, word >> 15 & 1
    size = word >> 30
    mnemonic = name + "a" * acquire + "l" * release + ("b", "h", "", "")[size]
    first, second = (
        "wx"[size == 3] + ("zr" if number == 31 else str(number))
        for number in (word >> 16 & 31, word & 31)
    )
    base = word >> 5 & 31
    return f"{mnemonic} {first}, {second}, [{'sp' if base == 31 else f'x{base}'}]"


def instruction_set(code: bytes) -> str:
    """The level of the first instruction, `scalar` for general-purpose code, or `unknown`."""
    words = np.array([int.from_bytes(code[:4], "little")], np.int64)
    if len(code) < 4 or unallocated(words)[0]:
        return "unknown"
    level = masks_for(ARM).level(row_of(int(words[0])).needs)
    return level.name if level.rank or is_vector(words)[0] else "scalar"
