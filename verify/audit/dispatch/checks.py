"""Finds the CPU checks of a binary, from the instructions that ask the CPU to those that act."""

from bisect import bisect_left, insort
from collections import deque

import numpy as np

from simdwheel.verify.audit.dispatch.blocks import Block
from simdwheel.verify.audit.dispatch.bodies import Bodies
from simdwheel.verify.audit.dispatch.effects import Findings
from simdwheel.verify.audit.dispatch.flow import Flow
from simdwheel.verify.audit.dispatch.values import (
    ABSOLUTE,
    ANY,
    FIRST_ARGUMENT,
    LIBGCC,
    NUMBER,
    UNKNOWN,
    Summary,
    Value,
)
from simdwheel.verify.binary.arrays import Bools, Ints, distinct, ints, joined
from simdwheel.verify.binary.cfg.graph import Graph
from simdwheel.verify.binary.decode import steps
from simdwheel.verify.binary.decode.sweep import Ref

_ASKING = Summary(Value(ANY))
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
# Those of libgcc, and of the libcpuinfo that distributions ship.
_SYSTEM_VARIABLES = ("__cpu_model", "__cpu_features2", "__aarch64_have_lse_atomics", "cpuinfo_isa")
_GENU = int.from_bytes(b"Genu", "little")
_CPUINFO = int.from_bytes(b"/proc/cp", "little")

# Real checks lie within a few calls of cpuid, and get simpler on the way. Without these limits,
# every status code that once passed a check would count as one.
_FARTHEST = 10
_NEAR, _LARGEST_NEAR, _LARGEST_FAR = 3, 8192, 1024
# Where this many functions consult one thing, they act on it, and only small ones pass it on.
_CROWD, _LARGEST_IN_A_CROWD = 48, 192
_MOST_CALLEES = 8
_SMALLEST_COPY = 512
_LARGEST_ACCESSOR = 128
_ACCESSOR = Summary(Value(0, FIRST_ARGUMENT))
_LARGEST_OBJECT = 1024


def _consulted(graph: Graph) -> Bools:
    """The functions from which those near code above the baseline could learn about the CPU."""
    near: Bools = graph.own != 0
    for _ in range(2):
        near[graph.sources[near[graph.targets]]] = True
    near &= graph.is_code
    calls = (graph.kinds != Ref.ADDRESS) & (graph.sizes[graph.targets] <= _LARGEST_NEAR)
    callers, callees = graph.sources[calls], graph.targets[calls]
    asking = np.zeros(len(graph), bool)
    asking[graph.probes] = True
    asking[callers[asking[callees]]] = True
    # Of the many users of a popular variable, only a few that ask the CPU can be its writers.
    variables = np.searchsorted(graph.bounds, graph.touched, "right") - 1
    few = np.bincount(variables, asking[graph.touchers])[variables] <= _MOST_CALLEES
    likely = (np.bincount(variables)[variables] <= _CROWD) | (few & asking[graph.touchers])
    for _ in range(_NEAR + 1):
        near[callees[near[callers]]] = True
        read = np.zeros(len(graph), bool)
        read[variables[near[graph.touchers]]] = True
        near[graph.touchers[read[variables] & likely]] = True
    return near


class Checks(Bodies):
    """Which functions and variables describe the CPU, and which functions consult them."""

    def __init__(self, graph: Graph, imported: frozenset[str], initialisers: Ints) -> None:
        super().__init__(graph)
        self.aware: Bools = np.zeros(len(graph), bool)
        """For each node, whether something about the CPU may reach it."""
        self._summaries: dict[int, Summary] = {}
        self._cells: list[int] = []
        self._variables: dict[int, Value] = {}
        self._informed: dict[int, frozenset[int]] = {}
        self._distances: dict[int, int] = {}
        self._findings: dict[int, Findings] = {}
        self._work: deque[int] = deque()
        self._queued: set[int] = set()
        self._initialisers = set(initialisers.tolist())
        self._wanted = _consulted(graph) if len(graph.probes) > _CROWD else graph.is_code
        self._parsers = set(self._cpuinfo_readers())
        self._wake([*graph.probes.tolist(), *self._parsers], 0)
        if graph.image.arch == "aarch64":
            # The loader hands each ifunc resolver the CPU's features.
            for node in graph.nodes_at(graph.image.resolvers).tolist():
                self._informed[node] = frozenset({0, 1})
                self._wake([node], 0)
        for node, name in graph.imports.items():
            if name in _SYSTEM_CHECKS or name in _SYSTEM_VARIABLES or name in imported:
                self._summaries[node] = _SYSTEM_CHECKS.get(name, _ASKING)
                self._wake(self._callers(node), 0)
        self._find_libgcc()
        self.any = bool(self._distances)
        """Whether the binary asks about the CPU at all."""

    def _cpuinfo_readers(self) -> list[int]:
        graph = self.graph
        edges = np.flatnonzero((graph.kinds == Ref.ADDRESS) & graph.is_code[graph.sources])
        texts = distinct(graph.targets[edges])
        texts = texts[graph.image.words_at(graph.bounds[texts], "<i8") == _CPUINFO]
        return [node for text in texts.tolist() for node in self._callers(text)]

    def _callers(self, node: int) -> list[int]:
        """The functions that refer to a node, or to a variable that starts as a pointer to it."""
        graph = self.graph
        callers = graph.sources[graph.incoming.of(node)]
        variables = callers[~graph.is_code[callers] & (graph.sizes[callers] <= 32)]
        callers = distinct(joined([callers, graph.sources[graph.incoming.of_all(variables)]]))
        functions: list[int] = callers[graph.is_code[callers]].tolist()
        return functions

    def _wake(self, nodes: list[int], distance: int) -> None:
        largest = _LARGEST_NEAR if distance <= _NEAR else _LARGEST_FAR
        largest = _LARGEST_IN_A_CROWD if len(nodes) > _CROWD else largest
        for node in nodes:
            self.aware[node] = True
            self._findings.pop(node, None)
            if not self._wanted[node]:
                continue
            limit = _LARGEST_NEAR if node in self._initialisers else largest
            if distance and node not in self._distances:
                if distance > _FARTHEST or self.graph.sizes[node] > limit:
                    continue
                if node not in self._initialisers and self._is_busy(node):
                    continue
            self._distances[node] = min(distance, self._distances.get(node, distance))
            if node not in self._queued:
                self._queued.add(node)
                self._work.append(node)

    def _is_busy(self, node: int) -> bool:
        """Whether a function calls too many others to be one that only reports on the CPU."""
        graph = self.graph
        edges = graph.outgoing.of(node)
        callees = graph.targets[edges[graph.kinds[edges] != Ref.ADDRESS]]
        return len(set(callees[graph.is_code[callees]].tolist())) > _MOST_CALLEES

    def _find_libgcc(self) -> None:
        """Find the variable behind `__builtin_cpu_supports`, whose layout is a stable ABI.

        Its initialiser first reads the vendor's field, and sets it to 1 for Intel or 2 for AMD.
        """
        graph = self.graph
        for node in self._initialisers.intersection(graph.probes.tolist()):
            found = [step for block in self.blocks(node) for _, step in block.steps]
            fixed = [it for it in found if it.memory and it.memory.base is None]
            vendor = fixed[0].memory if fixed else None
            stored = {it.constant for it in fixed if it.memory == vendor}
            if vendor and {1, 2} <= stored and any(it.constant == _GENU for it in found):
                for offset, word in ((4, None), (8, None), (12, LIBGCC)):
                    self._note(vendor.offset + offset, Value(ANY, word), 1)

    def _note(self, address: int, value: Value, distance: int) -> None:
        old = self._variables.get(address)
        if old is None:
            insort(self._cells, address)
        if old is None or old.cpu < value.cpu:
            self._variables[address] = value
            self._wake(self._users(address).tolist(), distance)

    def variable(self, address: int, size: int) -> Value | None:
        """What a global variable holds, if that is about the CPU."""
        at = bisect_left(self._cells, address - 3 * (size < 4))
        cells = [it for it in self._cells[at : at + 8] if it < address + max(size, 1)]
        if len(cells) == 1:
            value = self._variables[cells[0]]
            return value._replace(offset=8 * max(address - cells[0], 0)) if value.origin else value
        if cells:
            return Value(max(self._variables[it].cpu for it in cells))
        imported = self.graph.is_import(address) and self.graph.node_at(address) in self._summaries
        return Value(ANY) if imported else None

    def leads_to_cpu(self, address: int) -> bool:
        """Whether the object at an address has a field that describes the CPU."""
        at = bisect_left(self._cells, address)
        if at == len(self._cells) or self._cells[at] - address > _LARGEST_OBJECT:
            return False
        return self.graph.node_at(address) == self.graph.node_at(self._cells[at])

    def tells(self, node: int) -> bool:
        """Whether calling a function is known to tell something about the CPU."""
        return node in self._summaries

    def summary(self, node: int) -> Summary | None:
        """What calling a function tells."""
        if found := self._summaries.get(node):
            return found
        graph = self.graph
        if self.is_const_method(node):
            return _ACCESSOR
        if not graph.is_code[node] or graph.sizes[node] > _LARGEST_ACCESSOR:
            return None
        return None if graph.is_code[graph.targets[graph.outgoing.of(node)]].any() else _ACCESSOR

    def works(self, block: Block) -> bool:
        """Whether a block calls something that has nothing to do with describing the CPU."""
        if block.stuck:
            return False
        for _, step in block.steps:
            if step.op == steps.CALL or (step.op == steps.JUMP and not block.after):
                callee = self.callee(step)
                if callee is None or (self.graph.is_code[callee] and not self.summary(callee)):
                    return True
        return len(self.graph.instructions(block.start, block.end)[0]) > 1

    def findings(self, node: int) -> Findings:
        """What a function does with the CPU's description."""
        if node not in self._findings:
            distance, informed = self._distances.get(node), self._informed.get(node, frozenset())
            asks = distance == 0 or (distance == 1 and not informed)
            flow = Flow(self.graph, self.blocks(node), self.lifter.convention, self)
            parses = node in self._parsers
            found = flow.run(informed, asks=asks, parses=parses) if flow.blocks else Findings()
            self._findings[node] = found
        return self._findings[node]

    def spread(self) -> None:
        """Follow the CPU's description through results, variables and arguments."""
        originals: dict[tuple[int, bytes], int] = {}
        while self._work:
            self._queued.remove(node := self._work.popleft())
            start, end = self.graph.span(node)
            distance = self._distances[node] + 1
            # A static function in a header has a copy in each file, and all tell the same.
            sites = self.graph.sites[self.graph.outgoing.of(node)] - start
            first = originals.setdefault((end - start, sites.tobytes()), node)
            if first == node or end - start < _SMALLEST_COPY or first not in self._summaries:
                self._learn(node, distance)
            else:
                self._tell(node, self._summaries[first], distance)

    def _tell(self, node: int, summary: Summary, distance: int) -> None:
        if summary != self._summaries.get(node, Summary()):
            self._summaries[node] = summary
            self._wake(self._callers(node), distance)

    def _learn(self, node: int, distance: int) -> None:
        found = self.findings(node)
        for (origin, address), rank in found.cells.items():
            if origin == ABSOLUTE:
                self._note(address, Value(rank), distance)
        for callee, number in found.passes:
            informed = self._informed.get(callee, frozenset())
            if self.graph.is_code[callee] and number not in informed:
                self._informed[callee] = informed | {number}
                self._wake([callee], distance)
        if distance > 1 and self.is_only_told(node):
            return
        old = self._summaries.get(node, Summary())
        fills = {(origin - FIRST_ARGUMENT, at) for origin, at in found.cells if origin < -50}
        objects = [
            it for it in found.results if it.origin == ABSOLUTE and self.leads_to_cpu(it.offset)
        ]
        cpu = max(
            it.cpu for it in [old.result, *found.results] if not it.targets or it is old.result
        )
        # A function without a result may leave anything in the register for it.
        if distance > 1 and any(not it.cpu and it.origin != NUMBER for it in found.results):
            cpu = old.result.cpu
        if any(it.targets for it in found.results):
            cpu = old.result.cpu
        result = Value(cpu) if cpu else old.result
        if result == UNKNOWN and objects:
            result = objects[0]
        self._tell(node, Summary(result, old.fills | fills), distance)

    def is_only_told(self, node: int) -> bool:
        """Whether all that a function knows of the CPU comes from an argument."""
        graph = self.graph
        if node not in self._informed or self._distances.get(node) == 0:
            return False
        if any(callee in self._summaries for callee in graph.successors(node)):
            return False
        return not any(map(self.leads_to_cpu, graph.touched[graph.touching.of(node)].tolist()))

    def _users(self, address: int) -> Ints:
        graph = self.graph
        first = max(graph.span(graph.node_at(address))[0], address - _LARGEST_OBJECT)
        found = slice(*graph.touched.searchsorted((first, address + 4)))
        near = graph.touched[found]
        by_pointer = graph.touched_by_pointer[found] & ((near == first) | (near > address - 16))
        return distinct(graph.touchers[found][by_pointer | (near > address - 8)])

    def leads_to_check(self, node: int) -> bool:
        """Whether a function, or one that it calls within two steps, consults the CPU."""
        graph, nodes = self.graph, ints([node])
        for _ in range(3):
            if self.aware[nodes].any():
                return True
            edges = graph.outgoing.of_all(nodes)
            nodes = distinct(graph.targets[edges[graph.kinds[edges] != Ref.ADDRESS]])
        return False

    def beside_checks(self) -> Ints:
        """The tables that list a CPU check among other things, whose condition it must be."""
        graph = self.graph
        tests = ints(node for node, it in self._summaries.items() if it.result.cpu)
        tables = graph.sources[graph.incoming.of_all(tests[graph.is_code[tests]])]
        return distinct(tables[~graph.is_code[tables]])

    def keepers(self) -> Ints:
        """The functions that put the CPU's description where it cannot be followed."""
        found = [
            node
            for node in np.flatnonzero(self.aware).tolist()
            if node not in self._findings or self._findings[node].escapes
        ]
        return ints(found)

    def exported(self) -> frozenset[str]:
        """The exports that describe the CPU."""
        exports = self.graph.image.exports
        if not self._summaries and not self._cells:
            return frozenset()
        nodes = self.graph.nodes_at(exports.values()).tolist()
        informative = {node for node, it in self._summaries.items() if it.result != UNKNOWN}
        informative |= set(self.graph.nodes_at(self._cells).tolist())
        return frozenset(
            name for name, node in zip(exports, nodes, strict=True) if node in informative
        )
