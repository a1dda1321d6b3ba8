"""Prepares a block for evaluation: its P-code, in stretches that run straight through."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from simdwheel.verify.binary.cfg.blocks import Block, Function
from simdwheel.verify.binary.cfg.graph import Graph
from simdwheel.verify.binary.decode.flow import CALLS, Flow, instructions
from simdwheel.verify.binary.decode.pcode import (
    CONSTANT,
    COPY,
    LANGUAGES,
    LOAD,
    STORE,
    TARGET,
    Lifted,
    Op,
    lift,
)

STRAIGHT, BRANCHING, LONG, PROBE, UNKNOWN = range(5)
_LONGEST, _MOST_BLOCKS = 16, 32
_FLAGS = {arch: frozenset(it.flags) - frozenset(it.scratch) for arch, it in LANGUAGES.items()}


class Stretch(NamedTuple):
    """Several plain instructions, or a single one of another kind."""

    kind: int
    ops: list[Op]
    reads: frozenset[int]
    writes: set[int]
    form: bytes = b""


@dataclass(slots=True)
class Code:
    """A block, ready to evaluate."""

    stretches: list[Stretch]
    writes: set[int]
    reads: set[int]
    """The registers that it reads before it writes them."""
    test: tuple[int, tuple[Op, ...]] | None = None
    """If it branches on one register and nothing else: that register, and the ops of the test."""


def is_probe(arch: str, form: bytes) -> bool:
    """Whether an instruction is cpuid or xgetbv, or reads an ID register of Arm."""
    if arch == "aarch64":
        return int.from_bytes(form, "little") >> 12 == 0xD5380
    return form in (b"\x0f\xa2", b"\x0f\x01\xd0")


@cache
def _kind(arch: str, form: bytes, flow: Flow) -> tuple[int, Lifted | None]:
    lifted = lift(arch, form, flow)
    if lifted is None or is_probe(arch, form):
        return PROBE if lifted else UNKNOWN, lifted
    vector = min(lifted.writes, default=0) >= LANGUAGES[arch].vectors.start
    long = (
        len(lifted.ops) > _LONGEST
        and vector
        and not any(op[0] in (LOAD, STORE) for op in lifted.ops)
    )
    return BRANCHING if lifted.branches else LONG if long else STRAIGHT, lifted


def _test(block: Block, arch: str, flags: frozenset[int]) -> tuple[int, tuple[Op, ...]] | None:
    ops: tuple[Op, ...] = ()
    written: set[int] = set()
    for _, _, flow, form, _ in reversed(block.instructions):
        kind, lifted = _kind(arch, form, flow)
        if lifted is None or kind == PROBE:
            return None
        written |= lifted.writes
        if not ops or not flags.isdisjoint(lifted.writes):
            ops = lifted.ops + ops
            if subjects := lifted.reads - flags:
                plain = (
                    len(subjects) == 1
                    and not subjects & written
                    and all(op[0] <= COPY for op in ops)
                )
                return (min(subjects), ops) if plain else None
    return None


def prepare(block: Block, arch: str, origin: int) -> Code:
    """A block's code. Flags are left out where the next instruction that sets them comes first."""
    if block.compiled is not None:
        return block.compiled  # type: ignore[no-any-return]
    flags = _FLAGS[arch]
    live = flags if block.flow in (Flow.NEXT, Flow.BRANCH, Flow.JUMP) else frozenset()
    code = Code([], set(), set())
    for _, _, flow, form, target in reversed(block.instructions):
        kind, lifted = _kind(arch, form, flow)
        if lifted is None:
            code.stretches.append(Stretch(kind, [], frozenset(), set(), form))
            continue
        ops = list(lifted.quiet if live.isdisjoint(lifted.writes) else lifted.ops)
        live = (live if lifted.branches else live - lifted.writes) | flags & lifted.reads
        code.reads = code.reads - lifted.writes | lifted.reads
        code.writes |= lifted.writes
        first: list[Op] = (
            [] if target is None else [(COPY, TARGET, CONSTANT, target + origin, CONSTANT, 0, 0)]
        )
        if kind != STRAIGHT:
            code.stretches.append(Stretch(kind, ops, lifted.reads, set(lifted.writes), form))
            code.stretches += [Stretch(STRAIGHT, first, frozenset(), set())] if first else []
        elif code.stretches and code.stretches[-1].kind == STRAIGHT:
            code.stretches[-1].ops[:0] = first + ops
            code.stretches[-1].writes.update(lifted.writes)
        else:
            code.stretches.append(Stretch(kind, first + ops, frozenset(), set(lifted.writes)))
    code.stretches.reverse()
    code.test = _test(block, arch, flags) if block.flow == Flow.BRANCH else None
    block.compiled = code
    return code


def uses_result(function: Function, origin: int, back: int, slot: int) -> bool:
    """Whether the code to which a call comes back may read a register, or return it in turn."""
    pending, seen = [back], set()
    while pending:
        if (start := pending.pop()) in seen:
            continue
        seen.add(start)
        if not function.begins_instruction(start) or len(seen) > _MOST_BLOCKS:
            return True
        block = function.block(start)
        code = prepare(block, function.graph.image.arch, origin)
        if slot in code.reads:
            return True
        if slot in code.writes:
            continue
        # On Arm, the register of the result is also that of the first argument.
        if block.flow in CALLS and function.graph.image.arch != "aarch64":
            continue
        if block.flow in (*CALLS, Flow.RETURN, Flow.JUMP_INDIRECT):
            return True
        pending += block.successors
    return False


def takes(
    graph: Graph,
    node: int,
    registers: frozenset[int],
    further: Callable[[int | None, frozenset[int]], frozenset[int]],
) -> frozenset[int]:
    """Those of some registers that a function reads, or hands on, before it writes them.

    `further` tells which are taken by a call to an address, or to one that is not known.
    """
    found: set[int] = set()
    image, (first, last) = graph.image, graph.span(node)
    pending, seen = [(first, registers)], set()
    while pending:
        start, unwritten = item = pending.pop()
        if item in seen or not (unwritten := unwritten - found):
            continue
        seen.add(item)
        if not first <= start < last or len(seen) > _MOST_BLOCKS:
            found |= unwritten if first <= start < last else further(start, unwritten)
            continue
        for _, end, flow, form, target in instructions(  # noqa: B007
            image.arch, image.view(start, last - start), start
        ):
            if lifted := lift(image.arch, form, flow):
                found |= unwritten & lifted.reads
                unwritten -= lifted.writes | lifted.reads
            if flow or not unwritten:
                break
        else:
            pending.append((last, unwritten))
            continue
        if flow == Flow.JUMP_INDIRECT and target is None:
            found |= unwritten
        elif flow in (*CALLS, Flow.JUMP_INDIRECT):
            found |= further(target if flow == Flow.CALL else None, unwritten)
        elif flow in (Flow.BRANCH, Flow.JUMP) and target is not None:
            pending += [(it, unwritten) for it in (target, end)[: 1 + (flow == Flow.BRANCH)]]
    return frozenset(found)
