"""Writes the table of `x86_forms` by asking iced-x86 about every form.

Run it with `python -m` after a change to the keys, to the features of `levels`, or to iced-x86.
"""

import re
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from iced_x86 import Instruction

from simdwheel.levels import LADDERS, X86
from simdwheel.verify.binary.arrays import ints
from simdwheel.verify.binary.decode import x86, x86_forms
from simdwheel.verify.binary.decode import x86_marks as marks
from simdwheel.verify.binary.features import masks_for
from simdwheel.verify.binary.formats.image import Blob

_ROOM = 16
_IDLE = re.compile(
    r"v(mov\w+|zero\w+|p?(xor|and|andn|or)(p[sd]|[dq])?|p?broadcast\w+|(pinsr|pextr|insert|extract)\w+"
    r"|p?unpck\w+|cvtt?s[sdi]2\w+|(ld|st)mxcsr|(?![fp])\w+s[sd])"
)


def needs_of(instruction: Instruction) -> str:
    """Its features, and `idle` if it is only what `-mavx` makes of ordinary code."""
    features, text = masks_for(X86).features(x86.mask_of(instruction)), format(instruction, "i")
    is_idle = features and _IDLE.fullmatch(text.split()[0]) and not re.search("[yz]mm", text)
    is_of_a_level = set(features) <= LADDERS[X86][-1].features
    return " ".join([*features, *["idle"] * bool(is_idle and is_of_a_level)])


def _operands() -> Iterator[bytes]:
    """Each ModRM form. Gathers and AMX want a SIB byte and distinct registers, and some want 0."""
    for register in range(8):
        other = (register + 1) % 7
        yield bytes([register << 3 | 4, other << 3])
        yield from (bytes([0xC0 | register << 3 | it]) for it in (other, 0))


def _heads(bits: int) -> Iterator[tuple[bytes, bool]]:
    """What stands before an opcode, and whether that has a register in `vvvv`."""
    for vvvv, wide, pp in product((15, 8, 9), (0, 0x80), range(4)):
        second, uses_vvvv = wide | vvvv << 3 | pp, vvvv != 15
        for table, length in product((1, 2, 3, 8, 9, 10), (0, 4)):
            yield bytes([0x8F if table & 8 else 0xC4, 0xE0 | table, second | length]), uses_vvvv
        for table, size, mask in product((1, 2, 3, 5, 6), range(8), (0, 1)):
            yield bytes([0x62, 0xF0 | table, second | 4, size << 4 | 8 | mask]), uses_vvvv
    optional = (0xF0, 0x66, 0xF2, 0xF3, *[0x48] * (bits == 64))
    for prefixes in product(*((b"", bytes([it])) for it in optional)):
        for escape in (b"\x0f", b"\x0f\x38", b"\x0f\x3a", b"\x0f\x0f\xc0"):
            yield b"".join(prefixes) + escape, False


def _table(bits: int, needs: list[str]) -> dict[int, int]:
    tails = [bytes([opcode]) + it for opcode in range(256) for it in _operands()]
    found: dict[int, int] = {}
    with_vvvv = set()
    for head, uses_vvvv in _heads(bits):
        tried = ((head + tail).ljust(_ROOM, b"\0") for tail in tails)
        if not (valid := [(it, one) for it in tried if (one := x86.decode(it, bits))]):
            continue
        # Where there is no ModRM, as in vzeroupper, the next instruction takes its place in a key.
        padded = (it[: max(one.len, len(head) + 2)].ljust(_ROOM, b"\x90") for it, one in valid)
        code = Blob(memoryview(b"".join(padded) + bytes(x86_forms.PADDING)))
        marked = marks.mark(code.bytes, np.arange(len(valid)) * _ROOM, bits)
        kinds = marked & (marks.LAST - 1)
        vex, escaped = (np.flatnonzero(kinds == it) for it in (marks.Mark.VEX, marks.Mark.EXTENDED))
        starts, keys, _ = x86_forms.keys_of(code, marked, vex, escaped)
        whole = starts % _ROOM == 0
        for start, key in zip(starts[whole].tolist(), keys[whole].tolist(), strict=True):
            if (line := needs_of(valid[start // _ROOM][1])) not in needs[1:]:
                needs.append(line)
            found.setdefault(key, needs.index(line, 1))
            with_vvvv |= {key} if uses_vvvv else set()
    return {key: it | x86_forms.NO_VVVV * (key not in with_vvvv) for key, it in found.items()}


def main() -> None:
    """Replace the table. Keys are stored as the steps between them, which compress far better."""
    needs = ["", ""]
    arrays: dict[str, Any] = {}
    for bits in (32, 64):
        keys, classes = zip(*sorted(_table(bits, needs).items()), strict=True)
        arrays[f"steps{bits}"] = np.diff(ints(keys), prepend=0).astype(np.uint32)
        arrays[f"classes{bits}"] = np.array(classes, np.uint16)
    assert len(needs) <= x86_forms.NO_VVVV
    np.savez_compressed(x86_forms.TABLE, needs=np.array(needs), **arrays)


if __name__ == "__main__":
    main()
