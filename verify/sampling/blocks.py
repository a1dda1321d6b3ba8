"""Describes a sample by the straight run of instructions around it.

A timer's interrupt lands a few instructions after the one that took the time. In a loop of one
slow FMA and three quick integer instructions, the sampled instruction alone is never the FMA.
"""

import re
from collections.abc import Iterable
from itertools import islice, takewhile
from typing import NamedTuple

from simdwheel.levels import LEVELS, X86
from simdwheel.verify.binary.decode import aarch64, x86

UNKNOWN = "unknown"
# About as many as a CPU retires in one cycle.
_REACH = 8
_LONGEST_X86 = 15
_ENDS_A_RUN = re.compile(r"(\w+ )?(j\w+|ret|call|loop\w*|int3|ud2|hlt|syscall|nop)\b")


class BasicBlock(NamedTuple):
    """What some instructions have in them."""

    instruction_set: str
    """The highest level, or `scalar` where none uses a vector register."""
    packed: bool = False
    """Whether any works on a whole vector, not on one number in a vector register."""
    on_stack: float = 0
    """The share that read or write a local variable, as much of unoptimised code does."""


class _Instruction(NamedTuple):
    block: BasicBlock
    ends_a_run: bool


def packed_x86(text: str) -> bool:
    """Whether an instruction, in Intel's syntax, works on a whole vector."""
    mnemonic, _, operands = text.partition(" ")
    if re.search("[yzt]mm", operands):
        return True
    # Scalar code also copies and clears whole xmm registers.
    scalar = re.search(r"^v?(?!p).*s[sdh](2\w+)?$|^v?(mov[dq]|p?xor(p[sd])?)$", mnemonic)
    copy = "mov" in mnemonic and "[" not in operands
    return "xmm" in operands and not scalar and not copy


def _x86(code: bytes) -> _Instruction:
    text, name = x86.text_of(code, 0), x86.instruction_set(code)
    ends = name == UNKNOWN or bool(_ENDS_A_RUN.match(text))
    return _Instruction(BasicBlock(name, packed_x86(text), "[rbp-" in text), ends)


def _aarch64(code: bytes) -> _Instruction:
    word = int.from_bytes(code, "little")
    sve, vector = (word >> 25) & 0xF == 0b0010, (word >> 25) & 0x4F == 0b0111
    structure_load, q_load = word & 0xBE000000 == 0x0C000000, word & 0xFE800000 == 0x3C800000
    packed, through_sp = sve or vector or structure_load or q_load, word & 0x0A0003E0 == 0x080003E0
    is_branch = (word >> 26) & 0b111 == 0b101
    return _Instruction(BasicBlock(aarch64.instruction_set(code), packed, through_sp), is_branch)


def _split_x86(code: bytes) -> list[bytes]:
    """Bytes that are no instruction come out one by one."""
    found, at = [], 0
    while at < len(code):
        instruction = x86.decode(code[at : at + _LONGEST_X86])
        found.append(code[at : at + (instruction.len if instruction else 1)])
        at += len(found[-1])
    return found


def _leading_up_x86(before: bytes, code: bytes) -> list[bytes]:
    """x86 cannot be read backwards, but a reading from further back soon falls into step."""
    for start in range(min(len(before), _LONGEST_X86)):
        found, left = [], len(before) - start
        for piece in _split_x86(before[start:] + code[:_LONGEST_X86]):
            found.append(piece)
            if (left := left - len(piece)) <= 0:
                break
        if left == 0:
            return found
    return []


def _run(instructions: Iterable[_Instruction]) -> list[BasicBlock]:
    near = islice(instructions, _REACH)
    return [each.block for each in takewhile(lambda each: not each.ends_a_run, near)]


def block_at(before: bytes, code: bytes, arch: str) -> BasicBlock:
    """The instruction that `code` starts with, and its neighbours up to a branch on each side."""
    if arch == X86:
        read, earlier, later = _x86, _leading_up_x86(before, code), _split_x86(code)
    else:
        read = _aarch64
        earlier, later = ([d[at : at + 4] for at in range(0, len(d), 4)] for d in (before, code))
    if not later or (own := read(later[0]).block).instruction_set == UNKNOWN:
        return BasicBlock(UNKNOWN)
    blocks = [*_run(map(read, reversed(earlier))), *(_run(map(read, later)) or [own])]
    names = [each.instruction_set for each in blocks if each.instruction_set in LEVELS]
    return BasicBlock(
        max(names, key=lambda name: LEVELS[name].rank, default="scalar"),
        any(each.packed for each in blocks),
        sum(each.on_stack for each in blocks) / len(blocks),
    )
