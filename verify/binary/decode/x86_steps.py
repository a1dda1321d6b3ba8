"""Reduces x86 instructions to steps."""

from functools import cache

from iced_x86 import (
    Decoder,
    FlowControl,
    Instruction,
    MemorySizeExt,
    Mnemonic,
    OpKind,
    Register,
    RegisterExt,
)

from simdwheel.verify.binary.decode import steps
from simdwheel.verify.binary.decode.steps import FLAGS, Convention, Listing, Memory, Step
from simdwheel.verify.binary.formats.image import Image

_RAX, _RBX, _RCX, _RDX, _RSP = Register.RAX, Register.RBX, Register.RCX, Register.RDX, Register.RSP
_SAVED = frozenset({_RBX, _RSP, Register.RBP, *range(Register.R12, Register.R15 + 1)})
_SAVED_MORE = _SAVED | {Register.RSI, Register.RDI}
_ALL = tuple(range(_RAX, Register.R15 + 1))
_SYSTEM_V = Convention(
    (Register.RDI, Register.RSI, _RDX, _RCX, Register.R8, Register.R9),
    (_RAX, _RDX),
    _SAVED,
    _RSP,
    _ALL,
)
_WINDOWS = Convention((_RCX, _RDX, Register.R8, Register.R9), (_RAX,), _SAVED_MORE, _RSP, _ALL)
_STACKED = Convention((_RAX, _RDX, _RCX), (_RAX, _RDX), _SAVED_MORE, _RSP, _ALL, on_stack=True)

_IMMEDIATES = frozenset(range(OpKind.IMMEDIATE8, OpKind.IMMEDIATE32TO64 + 1))
_NOTHING = Step(steps.NOTHING)
_MOST_REMEMBERED = 200_000


def _named(*prefixes: str) -> frozenset[int]:
    return frozenset(value for name, value in vars(Mnemonic).items() if name.startswith(prefixes))


_MOVES = _named("MOV", "VMOV") - {Mnemonic.MOVHPS, Mnemonic.MOVLHPS, Mnemonic.MOVHPD}
_SELECTS, _SETS = _named("CMOV"), _named("SET")
_COMPARES = {Mnemonic.CMP, Mnemonic.TEST, Mnemonic.BT} | _named("UCOMI", "COMI", "VUCOMI", "VCOMI")
_MASKING = {Mnemonic.AND, Mnemonic.TEST, Mnemonic.BT}
_HIGH_BYTES = {Register.AH, Register.BH, Register.CH, Register.DH}
# Compilers test the top bit by its sign.
_ON_A_BIT = {Mnemonic.JE, Mnemonic.JNE, Mnemonic.JS, Mnemonic.JNS}
_IDLE = {Mnemonic.NOP, Mnemonic.ENDBR64, Mnemonic.ENDBR32, Mnemonic.VZEROUPPER, Mnemonic.PAUSE}
_ZEROING = {Mnemonic.XOR, Mnemonic.SUB, Mnemonic.PXOR, Mnemonic.XORPS}
_SCRATCH = -2


@cache
def _full(register: int) -> int:
    return RegisterExt.full_register(register)  # type: ignore[arg-type]


class Lifter:
    """Reads the functions of one binary."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self.bits = 8 * image.word
        wide = _WINDOWS if image.format == "pe" else _SYSTEM_V
        self.convention = wide if self.bits == 64 else _STACKED
        self._known: dict[bytes, tuple[Step, ...]] = {}

    def lift(self, start: int, end: int) -> Listing:
        """The steps of the code in a range."""
        code = self.image.read(start, end - start)
        listing, known, at = [], self._known, 0
        for instruction in Decoder(self.bits, code, ip=start):
            raw = code[at : (after := at + instruction.len)]
            if (found := known.get(raw)) is None:
                found = self._steps(instruction)
                placed = instruction.is_ip_rel_memory_operand or instruction.near_branch_target
                if not placed and len(known) < _MOST_REMEMBERED:
                    known[raw] = found
            for step in found:
                listing.append((start + at, step))
            at = after
        return listing

    def _address(self, number: int, *, indexed: bool = False) -> int | None:
        """The address that a constant in the code stands for, if any."""
        image = self.image
        if image.absolute or (image.format == "pe" and self.bits == 32):
            address = number - image.base
        elif indexed and self.bits == 32 and image.anchor and abs(number) > 0x7F:
            address = number + image.anchor
        else:
            return None
        return address if image.section_at(address) else None

    def _memory(self, instruction: Instruction) -> Memory:
        size = MemorySizeExt.size(instruction.memory_size)
        if instruction.is_ip_rel_memory_operand:
            return Memory(None, None, instruction.ip_rel_memory_address, size)
        base, index = (
            _full(it) or None for it in (instruction.memory_base, instruction.memory_index)
        )
        half = 1 << (self.bits - 1)
        offset = (instruction.memory_displacement + half) % (2 * half) - half
        if instruction.segment_prefix in (Register.FS, Register.GS):
            return Memory(instruction.segment_prefix, index, offset, size)
        if base != _RSP and (address := self._address(offset, indexed=base is not None)):
            fixed = not self.image.anchor
            return Memory(None, index or (base if fixed else None), address, size)
        return Memory(base, index, offset, size)

    def _steps(self, instruction: Instruction) -> tuple[Step, ...]:
        mnemonic = instruction.mnemonic
        if mnemonic in _IDLE:
            return (_NOTHING,)
        registers: list[int] = []
        memory = constant = None
        for at in range(instruction.op_count):
            kind = instruction.op_kind(at)
            if kind == OpKind.REGISTER:
                registers.append(_full(instruction.op_register(at)))
            elif kind == OpKind.MEMORY:
                memory = self._memory(instruction)
            elif kind in _IMMEDIATES:
                constant = (instruction.immediate(at) + (1 << 63)) % (1 << 64) - (1 << 63)
        operands = Step(steps.COMPUTE, (), tuple(registers), memory, constant)
        if instruction.flow_control != FlowControl.NEXT:
            return (self._transfer(instruction, operands),)
        copies = mnemonic in _MOVES or mnemonic == Mnemonic.PUSH
        if constant and copies and (address := self._address(constant)):
            rest = operands._replace(reads=(*registers, _SCRATCH), constant=None)
            take = Step(steps.LEA, (_SCRATCH,), (), Memory(None, None, address))
            return (take, *self._data(instruction, rest))
        return self._data(instruction, operands)

    def _transfer(self, instruction: Instruction, operands: Step) -> Step:
        flow, target = instruction.flow_control, instruction.near_branch_target or None
        if flow == FlowControl.CONDITIONAL_BRANCH:
            return Step(steps.BRANCH, (), (FLAGS,), None, target, instruction.mnemonic in _ON_A_BIT)
        if flow in (FlowControl.CALL, FlowControl.INDIRECT_CALL):
            return operands._replace(op=steps.CALL, constant=target)
        if flow in (FlowControl.UNCONDITIONAL_BRANCH, FlowControl.INDIRECT_BRANCH):
            return operands._replace(op=steps.JUMP, constant=target)
        if flow == FlowControl.XBEGIN_XABORT_XEND:
            return _NOTHING
        return Step(steps.RETURN if flow == FlowControl.RETURN else steps.TRAP)

    def _stack(self, instruction: Instruction, operands: Step) -> tuple[Step, ...]:
        registers, memory, constant = operands[2:5]
        word = self.image.word
        top = Memory(_RSP, None, 0, word)
        if instruction.mnemonic == Mnemonic.POP:
            grow = Step(steps.LEA, (_RSP,), (), top._replace(offset=word))
            return Step(steps.MOVE, registers, (), top), grow
        return (
            Step(steps.MOVE, (_SCRATCH,), registers, memory, constant),
            Step(steps.LEA, (_RSP,), (), top._replace(offset=-word)),
            Step(steps.STORE, (), (_SCRATCH,), top),
        )

    def _data(self, instruction: Instruction, operands: Step) -> tuple[Step, ...]:
        mnemonic = instruction.mnemonic
        registers, memory, constant = operands[2:5]
        to_memory = memory is not None and instruction.op0_kind == OpKind.MEMORY
        first, rest = ((), registers) if to_memory else (registers[:1], registers[1:])
        if mnemonic in (Mnemonic.PUSH, Mnemonic.POP):
            return self._stack(instruction, operands)
        if mnemonic in _MOVES and first and instruction.op1_register in _HIGH_BYTES:
            return (Step(steps.SHIFT, first, rest, None, 8),)
        if mnemonic in _MOVES:
            return (Step(steps.STORE if to_memory else steps.MOVE, first, rest, memory, constant),)
        if mnemonic == Mnemonic.LEA:
            return (Step(steps.LEA, first, (), memory),)
        if mnemonic in _SELECTS:
            return (Step(steps.SELECT, first, registers, memory),)
        if mnemonic in _SETS:
            return (Step(steps.STORE if to_memory else steps.MOVE, first, (FLAGS,), memory),)
        if mnemonic == Mnemonic.CPUID:
            return (Step(steps.PROBE, (_RAX, _RBX, _RCX, _RDX), (_RAX,)),)
        if mnemonic == Mnemonic.XGETBV:
            return (Step(steps.PROBE, (_RAX, _RDX)),)
        if mnemonic == Mnemonic.XCHG and len(registers) == 2:
            swap = ((_SCRATCH, first[0]), (first[0], rest[0]), (rest[0], _SCRATCH))
            return tuple(Step(steps.MOVE, (to,), (source,)) for to, source in swap)
        return _arithmetic(instruction, operands, first)


def _arithmetic(
    instruction: Instruction, operands: Step, first: tuple[int, ...]
) -> tuple[Step, ...]:
    mnemonic = instruction.mnemonic
    registers, memory, constant = operands[2:5]
    twice = len(registers) == 2 and registers[0] == registers[1]
    flags = (FLAGS,) if instruction.rflags_modified else ()
    reads = (*registers, FLAGS) if instruction.rflags_read else registers
    if constant is not None and mnemonic in _MASKING and (first or mnemonic != Mnemonic.AND):
        bits = 1 << (constant & 63) if mnemonic == Mnemonic.BT else constant
        bits <<= 8 * (instruction.op0_register in _HIGH_BYTES)
        writes = first + flags if mnemonic == Mnemonic.AND else flags
        return (Step(steps.MASK, writes, reads, memory, bits),)
    if constant is not None and first and mnemonic in (Mnemonic.SHR, Mnemonic.SAR):
        return (Step(steps.SHIFT, first + flags, reads, None, constant),)
    if mnemonic in _COMPARES:
        size = memory.size if memory else RegisterExt.size(instruction.op0_register)
        if twice and mnemonic == Mnemonic.TEST:
            reads, constant = reads[:1], 0
        return (Step(steps.COMPUTE, flags, reads, memory, constant, size <= 4),)
    if twice and mnemonic in _ZEROING:
        return (Step(steps.MOVE, first + flags, constant=0),)
    if twice and mnemonic == Mnemonic.SBB:
        return (Step(steps.COMPUTE, first + flags, (FLAGS,)),)
    if first == (_RSP,) and constant is not None and mnemonic in (Mnemonic.ADD, Mnemonic.SUB):
        offset = constant if mnemonic == Mnemonic.ADD else -constant
        return (Step(steps.LEA, first, (), Memory(_RSP, None, offset)),)
    if first == (_RSP,):
        return (_NOTHING,)
    if memory and not first:
        return (Step(steps.UPDATE, flags, reads, memory, constant),)
    return (Step(steps.COMPUTE, first + flags, reads, memory, constant),)
