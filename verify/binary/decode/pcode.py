"""What instructions do, lifted to P-code by Ghidra's SLEIGH and reduced to operations on words.

A slot is a word of a register, a flag or a temporary. Wider values take several slots.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import pypcode

from simdwheel.verify.binary.decode.flow import Flow
from simdwheel.verify.binary.decode.operations import operation

CALC, COPY, LOAD, STORE, HAVOC, IF, LABEL = range(7)
Op = tuple[int, int, int, Any, int, Any, Any]
"""A kind, an output slot, two operands of a slot and a constant each, and a detail.

CALC   The detail is an `Operation`.
LOAD   From `a + b * scale + offset`. The detail is the size, the scale and the offset.
STORE  The same, with the value in the output slot.
HAVOC  Some function of the slots in the detail.
IF     If `a`, go to the op whose index is the detail.
"""
Operand = tuple[int, int | None]

CONSTANT = -1
"""The slot of an operand that is a constant."""
TEMPORARY = 1 << 20
TARGET, RESULT = TEMPORARY, TEMPORARY + 1
"""The instruction's target; and the condition of a branch, or where an indirect one goes."""
_FRESH = range(2 * TEMPORARY, 3 * TEMPORARY)
"""Temporaries that are written only once."""
_ZERO: Operand = (CONSTANT, 0)
# No immediate is likely to be taken for a target near here. It is the start of a page, for adrp.
_ORIGIN = 0x5A5A_7A5A_5000
_NEUTRAL = {"MULT": 1} | dict.fromkeys(("OR", "XOR", "ADD", "SUB", "LEFT", "RIGHT"), 0)
_BITWISE = ("AND", "OR", "XOR", "NEGATE")


class Language(NamedTuple):
    """Where SLEIGH keeps the registers of one architecture."""

    name: str
    word: int
    flags: range
    scratch: range
    """Flags that are not kept from one instruction to the next."""
    vectors: range
    """The step is the room of each vector register, of which the upper half is left out."""


_X86 = range(0x200, 0x20C), range(0x202, 0x205), range(0x1200, 0x1A00, 64)
_ARM = range(0x100, 0x109), range(0x104, 0x109), range(0x5000, 0x5400, 32)
LANGUAGES = {
    "x86_64": Language("x86:LE:64:default", 8, *_X86),
    "i686": Language("x86:LE:32:default", 4, *_X86),
    "aarch64": Language("AARCH64:LE:64:v8A", 8, *_ARM),
}


class Lifted(NamedTuple):
    """One form of instruction."""

    ops: tuple[Op, ...]
    quiet: tuple[Op, ...]
    """The same, for where nothing reads the flags that it sets."""
    reads: frozenset[int]
    writes: frozenset[int]
    branches: bool


@cache
def _context(arch: str) -> pypcode.Context:
    return pypcode.Context(LANGUAGES[arch].name)


@cache
def slots(arch: str, names: str) -> tuple[int, ...]:
    """The slots of some registers, by SLEIGH's names."""
    registers = _context(arch).registers
    return tuple(registers[name].offset for name in names.split())


def disassemble(arch: str, code: bytes, address: int = 0) -> str:
    """The text of the first instruction, or nothing if SLEIGH does not know it."""
    try:
        (found,) = _context(arch).disassemble(code, address, max_instructions=1).instructions
    except (pypcode.BadDataError, pypcode.UnimplError, IndexError, ValueError):
        return ""
    return f"{found.mnem} {found.body}".strip().lower()


def _inputs(op: Op) -> Iterable[int]:
    return op[6] if op[0] == HAVOC else (op[2], op[4], op[1] if op[0] == STORE else CONSTANT)


def _live_ops(ops: list[Op], live: set[int], branches: bool) -> tuple[Op, ...]:
    """Without the ops whose results nothing reads, and with labels turned into indexes."""
    for _ in range(1 + 2 * branches):
        kept = []
        for op in reversed(ops):
            if op[0] in (STORE, IF, LABEL) or op[1] in live:
                if not branches and op[0] != STORE:
                    live.discard(op[1])
                live.update(_inputs(op))
                kept.append(op)
    kept.reverse()
    if not branches:
        return tuple(kept)
    labels = {op[6]: at for at, op in enumerate(kept) if op[0] == LABEL}
    return tuple((*op[:6], labels[op[6]]) if op[0] == IF else op for op in kept)


@cache
def _pieces(size: int, word: int) -> tuple[tuple[int, int], ...]:
    return tuple((at, min(word, size - at)) for at in range(0, size, word))


@cache
def _name(opcode: Any) -> str:
    return str(opcode.name).removeprefix("INT_")


class _Lifter:
    def __init__(self, arch: str, target: int) -> None:
        self.arch, self.language, self.target = arch, LANGUAGES[arch], target
        self.word = self.language.word
        self.ops: list[Op] = []
        self.fresh = iter(_FRESH)
        self.sizes: dict[int, int] = {}
        self.copies: dict[int, Operand] = {}
        self.sums: dict[int, tuple[dict[int, int], int]] = {}
        """Temporaries that are a sum of scaled slots and a constant, as addresses are."""
        self.parts: dict[tuple[int, int, int], Operand] = {}
        self.masks = dict.fromkeys(self.language.flags, 1)
        """The bits that may be set in a slot that is written only once, or in a flag."""

    def emit(
        self, kind: int, out: int, a: Operand = _ZERO, b: Operand = _ZERO, detail: Any = 0
    ) -> Operand:
        self.ops.append((kind, out, *a, *b, detail))
        if kind == LABEL:
            self.copies, self.sums, self.parts = {}, {}, {}
        elif kind not in (STORE, IF) and out not in _FRESH:
            self.forget(out)
        return out, None

    def forget(self, slot: int) -> None:
        """Drop what is known in terms of a slot that was just written."""
        self.copies = {k: v for k, v in self.copies.items() if k != slot != v[0]}
        if self.sums:
            self.sums = {k: v for k, v in self.sums.items() if k != slot and slot not in v[0]}
        if self.parts:
            self.parts = {k: v for k, v in self.parts.items() if k[0] != slot != v[0]}

    def sum_of(self, a: Operand) -> tuple[dict[int, int], int]:
        return ({}, a[1]) if a[1] is not None else self.sums.get(a[0], ({a[0]: 1}, 0))

    def calc(
        self, name: str, size: int, out: int, a: Operand, b: Operand = _ZERO, shift: int = 0
    ) -> Operand:
        if (op := operation(name, size, out, shift)) is None:
            return self.emit(HAVOC, next(self.fresh), detail=(a[0], b[0]))
        name = name.removeprefix("BOOL_")
        if a[1] is not None and b[1] is not None:
            return CONSTANT, op.exact(a[1], b[1])
        if a == b and (op.compares or name in ("XOR", "SUB")) and "CARRY" not in name:
            return CONSTANT, op.exact(0, 0)
        a, b = (
            (b, a) if a[1] is not None and name in ("AND", "OR", "XOR", "ADD", "MULT") else (a, b)
        )
        kept = op.mask if name == "EXTRACT" and not shift else b[1] if name == "AND" else None
        if (
            kept is not None
            and not self.masks.get(a[0], op.input_mask | (name != "AND") << 64) & ~kept
        ):
            return a
        if b[1] == _NEUTRAL.get(name, -1) or (a == b and name in ("AND", "OR")):
            return a
        if b == _ZERO and name in ("AND", "MULT"):
            return _ZERO
        (terms, offset), (others, more) = self.sum_of(a), self.sum_of(b)
        result = self.emit(CALC, next(self.fresh), a, b, op)
        self.masks[result[0]] = op.mask
        if size == self.word and name == "ADD":
            terms = {it: terms.get(it, 0) + others.get(it, 0) for it in terms | others}
            self.sums[result[0]] = terms, offset + more
        elif size == self.word and name in ("MULT", "LEFT") and not others:
            scale = more if name == "MULT" else 1 << more % 64
            self.sums[result[0]] = {it: scale * by for it, by in terms.items()}, scale * offset
        return result

    def access(self, kind: int, slot: int, address: Operand, at: int, size: int) -> Operand:
        terms, offset = self.sum_of(address)
        ordered = sorted(terms, key=terms.__getitem__)
        if len(ordered) > 2 or (len(ordered) == 2 and terms[ordered[0]] != 1):
            terms, offset, ordered = {address[0]: 1}, 0, [address[0]]
        index = ordered.pop() if ordered and (len(ordered) == 2 or terms[ordered[0]] != 1) else None
        base: Operand = (ordered[0], None) if ordered else _ZERO
        detail = size, terms[index] if index is not None else 0, offset + at
        return self.emit(kind, slot, base, _ZERO if index is None else (index, None), detail)

    def constant(self, value: int) -> Operand:
        return (TARGET, None) if value == self.target else (CONSTANT, value)

    def place(self, space: str, offset: int) -> tuple[int, int, int]:
        """The slot that holds a byte of a register or temporary, the shift to it, and its size."""
        if space == "register" and offset in self.language.flags:
            return offset, 0, 1
        slot = offset - offset % self.word + (space == "unique") * 4 * TEMPORARY
        return slot, offset % self.word * 8, self.sizes.get(slot, self.word * (space != "unique"))

    def read(self, node: pypcode.Varnode) -> list[Operand]:
        space, offset, found = node.space.name, node.offset, []
        for at, size in _pieces(node.size, self.word):
            if space == "const":
                found.append(self.constant(offset >> 8 * at & (1 << 8 * size) - 1))
            elif space == "ram":
                found.append(self.access(LOAD, next(self.fresh), self.constant(offset), at, size))
            else:
                slot, shift, held = self.place(space, offset + at)
                whole = self.copies.get(slot, (slot, None))
                if (shift or size < held) and (key := (slot, shift, size)) not in self.parts:
                    self.parts[key] = self.calc("EXTRACT", size, size, whole, shift=shift)
                found.append(self.parts[slot, shift, size] if shift or size < held else whole)
        return found

    def store(self, address: Operand, values: list[Operand], size: int) -> None:
        for (at, part), value in zip(_pieces(size, self.word), values, strict=True):
            slot = value[0] if value[1] is None else self.emit(COPY, next(self.fresh), value)[0]
            self.access(STORE, slot, address, at, part)

    def write(self, node: pypcode.Varnode, values: list[Operand]) -> None:
        space, offset, vectors = node.space.name, node.offset, self.language.vectors
        if space == "ram":
            return self.store(self.constant(offset), values, node.size)
        for (at, size), value in zip(_pieces(node.size, self.word), values, strict=True):
            slot, shift, held = self.place(space, offset + at)
            if vectors.start <= slot < vectors.stop and slot % vectors.step >= vectors.step // 2:
                continue
            # On x86-64, writing 32 bits of a general register clears the rest.
            clears = self.arch == "x86_64" and slot < 0xC0 and size == 4
            if shift or (size < held and not clears):
                old = self.copies.get(slot, (slot, None)) if held else _ZERO
                value = self.calc("INSERT", size, self.word, old, value, shift)
            self.sizes[slot] = max(held, shift // 8 + size)
            if value[0] != slot:
                self.emit(COPY, slot, value)
                self.copies[slot] = value
        return None

    def compute(
        self, name: str, out: pypcode.Varnode, nodes: list[pypcode.Varnode]
    ) -> list[Operand]:
        size, pieces = nodes[0].size, _pieces(out.size, self.word)
        if name == "LOAD":
            address = self.read(nodes[1])[0]
            return [self.access(LOAD, next(self.fresh), address, *piece) for piece in pieces]
        a, b, *_ = *map(self.read, nodes), [_ZERO] * 8, [_ZERO]
        if name in ("COPY", "ZEXT"):
            return (a + [_ZERO] * len(pieces))[: len(pieces)]
        if name == "SUBPIECE" and nodes[1].offset % self.word + pieces[0][1] <= self.word:
            first, shift = divmod(8 * nodes[1].offset, 8 * self.word)
            parts = zip(pieces, a[first:], strict=False)
            return [self.calc("EXTRACT", n, n, it, shift=shift) for (_, n), it in parts]
        if name in _BITWISE:
            return [self.calc(name, n, n, x, y) for (_, n), x, y in zip(pieces, a, b, strict=False)]
        if len(a) == len(pieces) == 1 and len(nodes) <= 2:
            return [self.calc(name, size, out.size, a[0], b[0])]
        inputs = tuple(slot for node in nodes for slot, _ in self.read(node))
        return [self.emit(HAVOC, next(self.fresh), detail=inputs)] * len(pieces)

    def lift(self, ops: list[pypcode.PcodeOp], flow: Flow) -> None:
        if self.arch != "aarch64":
            self.copies[slots(self.arch, "DF")[0]] = _ZERO  # Every calling convention clears it.
        jumps: dict[int, int] = {}
        names = [_name(op.opcode) for op in ops]
        for at, op in enumerate(ops):
            if names[at] in ("BRANCH", "CBRANCH") and flow == Flow.NEXT:
                to = op.inputs[0]
                distance = (to.offset & 0xFFFFFFFF ^ 1 << 31) - (1 << 31)
                repeats = to.offset == ops[0].inputs[0].offset
                jumps[at] = (
                    at + distance if to.space.name == "const" else 0 if repeats else len(ops)
                )
        for at, op in enumerate(ops):
            name, nodes = names[at], op.inputs
            if at in jumps.values():
                self.emit(LABEL, 0, detail=at)
                self.copies = dict.fromkeys(
                    slots(self.arch, "DF" * (self.arch != "aarch64")), _ZERO
                )
            if at in jumps:
                self.emit(
                    IF, 0, self.read(nodes[1])[0] if nodes[1:] else (CONSTANT, 1), detail=jumps[at]
                )
            elif name in ("CBRANCH", "BRANCHIND", "CALLIND"):
                self.emit(COPY, RESULT, self.read(nodes[-1])[0])
            elif name == "STORE" and flow == Flow.NEXT:
                self.store(self.read(nodes[1])[0], self.read(nodes[2]), nodes[2].size)
            elif op.output is not None:
                self.write(op.output, self.compute(name, op.output, nodes))
        if jumps:
            self.emit(LABEL, 0, detail=len(ops))


def _coalesced(ops: tuple[Op, ...]) -> tuple[Op, ...]:
    """The same operations, without the temporaries that are only copied to a register."""
    done: list[Op] = []
    for at, op in enumerate(ops):
        alone = op[0] == COPY and op[2] >= TEMPORARY and done and done[-1][0] < STORE
        if alone and done[-1][1] == op[2] and not any(op[2] in _inputs(it) for it in ops[at + 1 :]):
            done[-1] = (done[-1][0], op[1], *done[-1][2:])
        else:
            done.append(op)
    return tuple(done)


@cache
def lift(arch: str, form: bytes, flow: Flow) -> Lifted | None:
    """An instruction's ops, less what a call does to the stack. None if SLEIGH does not know it."""
    language = LANGUAGES[arch]
    origin = _ORIGIN if language.word == 8 else _ORIGIN >> 16
    lifter = _Lifter(arch, origin + len(form) * (arch != "aarch64"))
    try:
        lifter.lift(_context(arch).translate(form, origin, max_instructions=1).ops, flow)
    except (pypcode.BadDataError, pypcode.UnimplError, pypcode.LowlevelError, IndexError):
        return None
    kept = {op[1] for op in lifter.ops if op[0] not in (STORE, IF, LABEL) and op[1] < TEMPORARY}
    kept = {it for it in kept if it not in language.scratch and flow in (Flow.NEXT, Flow.BRANCH)}
    branches = any(op[0] == IF for op in lifter.ops)
    ops = quiet = _live_ops(lifter.ops, {RESULT, *kept}, branches)
    if (others := {it for it in kept if it not in language.flags}) != kept:
        quiet = _live_ops(lifter.ops, {RESULT, *others}, branches)
    reads: set[int] = set()
    for op in reversed(ops):
        reads -= set() if branches or op[0] == STORE else {op[1]}
        reads.update(it for it in _inputs(op) if 0 <= it < TEMPORARY)
    if not branches:
        ops, quiet = (_coalesced(ops),) * 2 if quiet is ops else map(_coalesced, (ops, quiet))
    return Lifted(ops, quiet, frozenset(reads), frozenset(kept), branches)
