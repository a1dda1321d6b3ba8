"""Reads functions as blocks of steps, each on first need."""

import re
from functools import cached_property
from typing import Protocol

from simdwheel.verify.audit.dispatch.blocks import Block, split
from simdwheel.verify.binary.cfg.graph import Graph
from simdwheel.verify.binary.decode import steps
from simdwheel.verify.binary.decode.steps import Convention, Listing, Step

_NEVER_RETURN = [
    "abort",
    "exit",
    "_exit",
    "__assert_fail",
    "__assert_rtn",
    "__stack_chk_fail",
    "__cxa_throw",
    "__cxa_rethrow",
    "_Unwind_Resume",
    "_ZSt9terminatev",
    "_CxxThrowException",
    "_invalid_parameter_noinfo_noreturn",
]
_CONST_METHOD = re.compile(r"_ZNK|\?.*@@QEBA")
_PROLOGUE = 128
_LARGEST_FUNCTION = 1 << 18


class Lifter(Protocol):
    """Reads functions as steps."""

    @property
    def convention(self) -> Convention:
        """How they pass values."""

    def lift(self, start: int, end: int) -> Listing:
        """The steps of the code in a range."""


class Bodies:
    """The functions of one binary."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._blocks: dict[int, list[Block]] = {}
        self._inputs: dict[int, set[int | None]] = {}

    @cached_property
    def lifter(self) -> Lifter:
        """The reader of this architecture."""
        if self.graph.image.arch == "aarch64":
            from simdwheel.verify.binary.decode import aarch64_steps

            return aarch64_steps.Lifter(self.graph.image)
        from simdwheel.verify.binary.decode import x86_steps

        return x86_steps.Lifter(self.graph.image)

    def is_const_method(self, node: int) -> bool:
        """Whether an import, by its C++ name, only reports on the object that it is given."""
        return bool(_CONST_METHOD.match(self.graph.imports.get(node, "")))

    def takes(self, node: int, number: int) -> bool:
        """Whether a function reads one of the argument registers before it overwrites it."""
        convention = self.lifter.convention
        if self.is_const_method(node):
            return number == 0
        if not self.graph.is_code[node] or convention.on_stack:
            return bool(self.graph.is_code[node])
        if node not in self._inputs:
            start, end = self.graph.span(node)
            read: set[int | None] = set()
            written: set[int] = set()
            for _, step in self.lifter.lift(start, min(end, start + _PROLOGUE)):
                read |= {*step.reads, *(step.memory or ())[:2]} - written
                written.update(convention.arguments if step.op == steps.CALL else step.writes)
            self._inputs[node] = read
        return convention.arguments[number] in self._inputs[node]

    def returns(self, step: Step) -> bool:
        """Whether a call may come back."""
        callee = self.callee(step)
        if callee is None:
            return True
        name = self.graph.imports.get(callee, "")
        return (
            bool(self.graph.returns[callee])
            and name not in _NEVER_RETURN
            and "__throw_" not in name
        )

    def callee(self, step: Step) -> int | None:
        """The node that a call or a jump names."""
        target = step.constant
        if step.memory and step.memory.base is None and step.memory.scaled is None:
            target = self.graph.pointer_at(step.memory.offset)
        return None if target is None or step.op < steps.CALL else self.graph.node_at(target)

    def blocks(self, node: int) -> list[Block]:
        """The blocks of a function; none if it is too large to follow."""
        if node not in self._blocks:
            start, end = self.graph.span(node)
            listing = self.lifter.lift(start, end) if end - start <= _LARGEST_FUNCTION else []
            self._blocks[node] = (
                split(self.graph.image, listing, end, self.returns) if listing else []
            )
        return self._blocks[node]
