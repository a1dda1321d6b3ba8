"""Finds the CPU checks of a binary, from the instructions that ask the CPU to those that act."""

from bisect import bisect_left, insort
from collections import deque
from functools import cached_property
from typing import Protocol

import numpy as np

from simdwheel.verify.decode import steps
from simdwheel.verify.decode.steps import Convention, Listing, Step
from simdwheel.verify.decode.sweep import ADDRESS
from simdwheel.verify.dispatch.blocks import Block, split
from simdwheel.verify.dispatch.flow import (
    ABSOLUTE,
    CPU,
    FIRST_ARGUMENT,
    UNKNOWN,
    Findings,
    Flow,
    Summary,
    Value,
)
from simdwheel.verify.dispatch.graph import Graph
from simdwheel.verify.formats.image import Bools, Ints, distinct

_ASKING = Summary(CPU)
_SYSTEM_CHECKS = {
    "getauxval": _ASKING,
    "__getauxval": _ASKING,
    "IsProcessorFeaturePresent": _ASKING,
    "GetEnabledXStateFeatures": _ASKING,
    "__x86_get_cpu_features": _ASKING,
    "__x86_get_cpuid_feature_leaf": _ASKING,
    "_get_cpu_capabilities": _ASKING,
    "elf_aux_info": Summary(UNKNOWN, frozenset({(1, 0)})),
    "sysctlbyname": Summary(UNKNOWN, frozenset({(1, 0)})),
}
_SYSTEM_VARIABLES = ("__cpu_model", "__cpu_features2", "__aarch64_have_lse_atomics")
_NEVER_RETURN = (
    "abort exit _exit __assert_fail __assert_rtn __stack_chk_fail __cxa_throw __cxa_rethrow "
    "_Unwind_Resume _ZSt9terminatev _CxxThrowException _invalid_parameter_noinfo_noreturn"
).split()
_CPUINFO = int.from_bytes(b"/proc/cp", "little")

# Real checks lie within a few calls of cpuid, and get simpler on the way. Without these limits,
# every status code that once passed a check would count as one.
_FARTHEST = 10
_NEAR, _LARGEST_NEAR, _LARGEST_FAR = 3, 16_384, 1024
_LARGEST_ACCESSOR = 128
_LARGEST_FUNCTION = 1 << 18
_LARGEST_OBJECT = 1024


class Lifter(Protocol):
    """Reads functions as steps."""

    @property
    def convention(self) -> Convention:
        """How they pass values."""

    def lift(self, start: int, end: int) -> Listing:
        """The steps of the code in a range."""


class Checks:
    """Which functions and variables describe the CPU, and which functions consult them."""

    def __init__(self, graph: Graph, imported: frozenset[str]) -> None:
        self.graph = graph
        self.aware: Bools = np.zeros(len(graph), bool)
        """For each node, whether something about the CPU may reach it."""
        self.escapes = False
        self._summaries: dict[int, Summary] = {}
        self._cells: list[int] = []
        self._informed: dict[int, frozenset[int]] = {}
        self._distances: dict[int, int] = {}
        self._blocks: dict[int, list[Block]] = {}
        self._findings: dict[int, Findings] = {}
        self._work: deque[int] = deque()
        self._queued: set[int] = set()
        self._skip: Bools = np.zeros(len(graph), bool)
        self._parsers = set(self._cpuinfo_readers())
        self._wake([*graph.probes.tolist(), *self._parsers], 0)
        for node in graph.nodes_at(graph.image.resolvers).tolist() * (graph.image.arch == "aarch64"):
            self._informed[node] = frozenset({0, 1})
            self._wake([node], 0)
        for node, name in graph.imports.items():
            if name in _SYSTEM_CHECKS or name in _SYSTEM_VARIABLES or name in imported:
                self._summaries[node] = _SYSTEM_CHECKS.get(name, _ASKING)
                self._wake(self._callers(node), 0)
        self.any = bool(self._distances)
        """Whether the binary asks about the CPU at all."""

    def _cpuinfo_readers(self) -> list[int]:
        graph = self.graph
        edges = np.flatnonzero((graph.kinds == ADDRESS) & graph.is_code[graph.sources])
        texts = distinct(graph.targets[edges])
        texts = texts[graph.image.words_at(graph.bounds[texts], "<i8") == _CPUINFO]
        return [node for text in texts.tolist() for node in self._callers(text)]

    @cached_property
    def _lifter(self) -> Lifter:
        if self.graph.image.arch == "aarch64":
            from simdwheel.verify.decode import aarch64_steps

            return aarch64_steps.Lifter(self.graph.image)
        from simdwheel.verify.decode import x86_steps

        return x86_steps.Lifter(self.graph.image)

    def _callers(self, node: int) -> list[int]:
        callers = distinct(self.graph.sources[self.graph.incoming.of(node)])
        return callers[self.graph.is_code[callers]].tolist()

    def _wake(self, nodes: list[int], distance: int) -> None:
        for node in nodes:
            self.aware[node] = True
            self._findings.pop(node, None)
            self._distances[node] = min(distance, self._distances.get(node, distance))
            if node not in self._queued:
                self._queued.add(node)
                self._work.append(node)

    def describes_cpu(self, address: int, size: int) -> bool:
        """Whether a global variable holds something about the CPU."""
        at = bisect_left(self._cells, address - 3)
        if at < len(self._cells) and self._cells[at] < address + max(size, 1):
            return self._cells[at] >= address or size < 4
        return address >= 1 << 62 and self.graph.node_at(address) in self._summaries

    def leads_to_cpu(self, address: int) -> bool:
        """Whether the object at an address has a field that describes the CPU."""
        at = bisect_left(self._cells, address)
        if at == len(self._cells) or self._cells[at] - address > _LARGEST_OBJECT:
            return False
        return self.graph.node_at(address) == self.graph.node_at(self._cells[at])

    def summary(self, node: int) -> Summary | None:
        """What calling a function tells."""
        if found := self._summaries.get(node):
            return found
        graph = self.graph
        accessor = graph.is_code[node] and graph.sizes[node] <= _LARGEST_ACCESSOR
        return Summary(Value(False, FIRST_ARGUMENT)) if accessor else None

    def returns(self, step: Step) -> bool:
        """Whether a call may come back."""
        callee = self.callee(step)
        if callee is None:
            return True
        name = self.graph.imports.get(callee, "")
        return bool(self.graph.returns[callee]) and name not in _NEVER_RETURN and "__throw_" not in name

    def callee(self, step: Step) -> int | None:
        """The node that a call or a jump names."""
        target = step.constant
        if step.memory and step.memory.base is None and step.memory.index is None:
            target = self.graph.pointer_at(step.memory.offset)
        return None if target is None or step.op < steps.CALL else self.graph.node_at(target)

    def blocks(self, node: int) -> list[Block]:
        """The blocks of a function; none if it is too large to follow."""
        if node not in self._blocks:
            start, end = self.graph.span(node)
            listing = self._lifter.lift(start, end) if end - start <= _LARGEST_FUNCTION else []
            self._blocks[node] = split(self.graph.image, listing, end, self.returns) if listing else []
        return self._blocks[node]

    def findings(self, node: int) -> Findings:
        """What a function does with the CPU's description."""
        if node not in self._findings:
            flow = Flow(self.graph, self.blocks(node), self._lifter.convention, self)
            informed = self._informed.get(node, frozenset())
            self._findings[node] = (
                flow.run(informed, parses=node in self._parsers) if flow.blocks else Findings()
            )
        return self._findings[node]

    def spread(self) -> None:
        """Follow the CPU's description through results, variables and arguments."""
        while self._work:
            self._queued.remove(node := self._work.popleft())
            distance = self._distances[node]
            largest = _LARGEST_NEAR if distance <= _NEAR else _LARGEST_FAR
            if distance == 0 or (distance <= _FARTHEST and self.graph.sizes[node] <= largest):
                self._learn(node, distance + 1)

    def _learn(self, node: int, distance: int) -> None:
        found = self.findings(node)
        self.escapes |= found.escapes
        for origin, address in found.cells:
            if origin == ABSOLUTE and not self.describes_cpu(address, 4):
                insort(self._cells, address)
                self._wake(self._users(address).tolist(), distance)
        for callee, number in found.passes:
            informed = self._informed.get(callee, frozenset())
            if self.graph.is_code[callee] and number not in informed:
                self._informed[callee] = informed | {number}
                self._wake([callee], distance)
        if node in self._informed and distance > 1 and not self._asks(node):
            return
        old = self._summaries.get(node, Summary())
        fills = {(origin - FIRST_ARGUMENT, at) for origin, at in found.cells if origin < -50}
        objects = [it for it in found.results if it.origin == ABSOLUTE and self.leads_to_cpu(it.offset)]
        cpu = old.result.cpu or any(it.cpu and not it.targets for it in found.results)
        result = CPU if cpu else old.result if old.result != UNKNOWN or not objects else objects[0]
        if (new := Summary(result, old.fills | fills)) != old:
            self._summaries[node] = new
            self._wake(self._callers(node), distance)

    def _asks(self, node: int) -> bool:
        """Whether a function learns about the CPU by itself, and not only from an argument."""
        graph = self.graph
        if any(callee in self._summaries for callee in graph.successors(node)):
            return True
        return any(self.leads_to_cpu(it) for it in graph.touched[graph.touchers == node].tolist())

    def _users(self, address: int) -> Ints:
        graph = self.graph
        first = max(graph.span(graph.node_at(address))[0], address - _LARGEST_OBJECT)
        found = slice(*graph.touched.searchsorted((first, address + 4)))
        near = graph.touched[found]
        return distinct(graph.touchers[found][(near == first) | (near > address - 16)])

    def exported(self) -> frozenset[str]:
        """The exports that describe the CPU."""
        exports = self.graph.image.exports
        if not self._summaries and not self._cells:
            return frozenset()
        nodes = self.graph.nodes_at(exports.values()).tolist()
        informative = {node for node, it in self._summaries.items() if it.result != UNKNOWN}
        informative |= set(self.graph.nodes_at(self._cells).tolist())
        return frozenset(name for name, node in zip(exports, nodes, strict=True) if node in informative)
