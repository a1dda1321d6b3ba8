"""Instructions reduced to how they move values, the same on every architecture."""

from typing import NamedTuple

(
    MOVE,
    STORE,
    LEA,
    COMPUTE,
    MASK,
    SHIFT,
    UPDATE,
    SELECT,
    PROBE,
    NOTHING,
    CALL,
    JUMP,
    BRANCH,
    RETURN,
    TRAP,
) = range(15)
"""
MOVE     writes = a register, memory or the constant.
STORE    memory = a register or the constant.
LEA      writes = the address of the memory operand.
COMPUTE  writes = some function of reads, memory and the constant.
MASK     writes = some function of those bits of one operand that the constant has.
SHIFT    writes = one operand, shifted right by the constant.
UPDATE   memory = some function of itself and reads.
SELECT   writes = one of two values, by the flags.
PROBE    writes = what the CPU says of itself.
"""

FLAGS = -1


class Memory(NamedTuple):
    """An operand. Without a base register, `offset` is an address."""

    base: int | None
    scaled: int | None
    offset: int
    size: int = 8


class Step(NamedTuple):
    """One instruction, or a part of one."""

    op: int
    writes: tuple[int, ...] = ()
    reads: tuple[int, ...] = ()
    memory: Memory | None = None
    constant: int | None = None
    """An immediate, or the target of a direct call or jump."""
    flaglike: bool = False
    """For a comparison, that it is of 32 bits at most. For a branch, that it is on equality."""


class Convention(NamedTuple):
    """How functions pass values."""

    arguments: tuple[int, ...]
    results: tuple[int, ...]
    preserved: frozenset[int]
    stack: int
    general: tuple[int, ...]
    on_stack: bool = False
    """Whether `arguments` stand for the first slots of the stack, as in 32-bit x86."""


Listing = list[tuple[int, Step]]
"""Steps after their addresses."""
