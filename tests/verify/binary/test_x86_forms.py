"""The committed table of forms says what iced-x86 says."""

import random

import numpy as np
import pytest

from simdwheel.levels import X86
from simdwheel.verify.binary.decode import make_x86_forms, x86, x86_forms, x86_marks
from simdwheel.verify.binary.features import IDLE, masks_for
from simdwheel.verify.binary.formats.image import Blob

HEADS = (
    "c5 c4e1 c4e2 c4e3 8fe8 8fe9 8fea 62f1 62f2 62f3 62f5 62f6 0f 0f38 660f38 660f3a f20f f30f f00f"
)


@pytest.mark.parametrize("bits", [32, 64])
def test_random_instructions_need_what_iced_says(bits):
    heads, chance = list(map(bytes.fromhex, HEADS.split())), random.Random(bits)
    tried = (chance.choice(heads) + chance.randbytes(12) for _ in range(150_000))
    valid = [(it[: one.len], one) for it in tried if (one := x86.decode(it, bits))]
    valid = [it for it in valid if x86.mask_of(it[1])]
    padded = b"".join(it.ljust(16, b"\x90") for it, _ in valid) + bytes(x86_forms.PADDING)
    code = Blob(memoryview(padded))
    marked = x86_marks.mark(code.bytes, np.arange(len(valid)) * 16, bits)
    kinds = (x86_marks.Mark.VEX, x86_marks.Mark.EXTENDED)
    places = (np.flatnonzero(marked & (x86_marks.LAST - 1) == it) for it in kinds)
    found = dict(zip(*x86_forms.classify(code, marked, *places, bits), strict=True))
    assert len(valid) > 5_000
    for at, (_, instruction) in enumerate(valid):
        mask = x86_forms.forms(bits).masks[found[16 * at]]
        words = [*masks_for(X86).features(mask), *["idle"] * bool(mask & IDLE)]
        assert " ".join(words) == make_x86_forms.needs_of(instruction), str(instruction)


@pytest.mark.parametrize(
    ("code", "features"),
    [
        ("c5fdfec1", ("avx", "avx2")),
        ("0f0b", ()),
        ("0f0f0f0f", ()),
        ("c5f410c1", ()),
        ("0f0fc19e", ("3dnow",)),
    ],
)
def test_one_instruction_and_bytes_that_only_look_like_one(code, features):
    assert masks_for(X86).features(x86_forms.needs_of(bytes.fromhex(code))) == features


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize(("code", "feature"), [("c5f877", "avx"), ("0f0e", "3dnow")])
def test_what_follows_an_instruction_does_not_change_it(code, feature, bits):
    found = {x86_forms.needs_of(bytes.fromhex(f"{code}{it:02x}"), bits) for it in range(256)}
    assert found == {masks_for(X86).of([feature])}
