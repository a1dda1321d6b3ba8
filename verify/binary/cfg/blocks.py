"""The basic blocks of one function, in reverse postorder."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from simdwheel.verify.binary.cfg.graph import Graph
from simdwheel.verify.binary.decode.flow import CALLS, Flow, Instruction, instructions
from simdwheel.verify.binary.decode.sweep import Ref

# The nops of x86, the moves and leas that serve as such on i686, and Arm's nop.
_PADDING = re.compile(
    rb"(?s)[\x66\x2e]*(\x90|\x0f\x1f.+)|\xcc|\0+|\x89\xf6|\x8d[\x76\x74\xb4\xb6\xbc][\x26\x27]?\0+"
    rb"|\x1f\x20\x03\xd5"
)


@dataclass(slots=True)
class Block:
    """Instructions of which only the last passes control elsewhere. A call ends a block too."""

    start: int
    end: int
    instructions: list[Instruction]
    flow: Flow
    target: int | None
    continues: bool
    """Whether control can go on to `end`."""
    compiled: Any = None
    """Room for what an interpreter makes of it."""

    @property
    def successors(self) -> list[int]:
        """Where it jumps directly, and where it runs on. They may lie outside its function."""
        jumps = self.flow in (Flow.BRANCH, Flow.JUMP)
        found = self.target if jumps else None, self.end if self.continues else None
        return [it for it in found if it is not None]


class Function:
    """A node's code, with the parts that the compiler split off as cold."""

    def __init__(self, graph: Graph, node: int) -> None:
        self.graph, self.node = graph, node
        self.nodes = [node, *_cold_parts(graph, node)]
        self.spans = [graph.span(it) for it in self.nodes]
        self.is_extended = any(graph.own[it] for it in self.nodes)
        sides = graph.side_entries.get(node, ())
        self.entries = [self.spans[0][0], *sorted({at for at, by in sides if by not in self.nodes})]
        self.blocks: dict[int, Block] = {}
        self._leaders: set[int] = set()
        self._decoded: dict[int, Instruction] = {}
        self._explore(self.entries)
        self.switches = any(
            it[2] == Flow.JUMP_INDIRECT and it[4] is None for it in self._decoded.values()
        )
        self.orphans = list(self._gaps())
        """The ranges that no direct jump leads to: cases of a switch, landing pads and padding."""
        self.cases = list(self._cases()) if self.switches else []
        self.order = {start: at for at, start in enumerate(reversed(self._postorder(self.cases)))}
        self._starts = sorted(self.order)

    @cached_property
    def latches(self) -> dict[int, int]:
        """For the first block of each loop, the rank of the last block that goes back to it."""
        found: dict[int, int] = {}
        for start, rank in self.order.items():
            for after in self.block(start).successors:
                if self.order.get(after, rank + 1) <= rank:
                    found[after] = max(found.get(after, 0), rank)
        return found

    @cached_property
    def landing_pads(self) -> list[int]:
        """Where an exception may come down. They cannot be told from the cases of a switch."""
        return [] if self.switches else list(self._cases())

    def begins_instruction(self, address: int) -> bool:
        """Whether an instruction of the function begins at an address."""
        return address in self._decoded

    def holds(self, address: int) -> bool:
        """Whether an address lies in the function."""
        return address in self._decoded or any(a <= address < b for a, b in self.spans)

    def block(self, start: int) -> Block:
        """The block that begins at an address, which may be a case that was not foreseen."""
        if (found := self.blocks.get(start)) is None:
            self._explore([start])
            run = [self._decoded.get(start, (start, start, Flow.TRAP, b"", None))]
            while (
                not run[-1][2] and run[-1][1] not in self._leaders and run[-1][1] in self._decoded
            ):
                run.append(self._decoded[run[-1][1]])
            _, end, flow, _, target = run[-1]
            found = Block(start, end, run, flow, target, self._continues(run[-1]))
            self.blocks[start] = found
        return found

    def rank(self, start: int) -> int:
        """A block's place in reverse postorder. An edge that does not raise it closes a loop."""
        if start not in self.order:
            self.order[start] = self.order[self._starts[bisect_right(self._starts, start) - 1]]
        return self.order[start]

    def _continues(self, instruction: Instruction) -> bool:
        _, end, flow, _, target = instruction
        if flow not in CALLS:
            return flow <= Flow.BRANCH
        if target is not None and flow == Flow.CALL_INDIRECT:
            target = self.graph.pointer_at(target)
        returns = target is None or self.graph.returns[self.graph.node_at(target)]
        return bool(returns) and (self.holds(end) or self._runs_on(end))

    def _runs_on(self, end: int) -> bool:
        """Whether the function ends in a call that comes back, to the next function."""
        return bool((self.graph.sites[self.graph.outgoing.of(self.node)] == end - 1).any())

    def _explore(self, starts: Iterable[int]) -> None:
        image, pending = self.graph.image, list(starts)
        while pending:
            self._leaders.add(start := pending.pop())
            limit = next((last for first, last in self.spans if first <= start < last), start)
            if start in self._decoded or limit == start:
                continue
            for instruction in instructions(image.arch, image.view(start, limit - start), start):
                address, end, flow, _, target = instruction
                if address in self._decoded:
                    self._leaders.add(address)
                    break
                self._decoded[address] = instruction
                if flow:
                    if target is not None and flow in (Flow.CALL, Flow.BRANCH, Flow.JUMP):
                        pending.append(target)
                    if not self._continues(instruction):
                        break
                    self._leaders.add(end)

    def _gaps(self) -> Iterator[tuple[int, int]]:
        addresses = sorted(self._decoded)
        for at, last in self.spans:
            for address in addresses[
                bisect_right(addresses, at - 1) : bisect_right(addresses, last - 1)
            ]:
                if address > at:
                    yield at, address
                at = max(at, self._decoded[address][1])
            if at < last:
                yield at, last

    def _cases(self) -> Iterator[int]:
        image = self.graph.image
        for start, end in self.orphans:
            while start < end:
                if start not in self._decoded:
                    first = next(
                        instructions(image.arch, image.view(start, end - start), start), None
                    )
                    if first and _PADDING.fullmatch(first[3]):
                        start = first[1]
                        continue
                    self._explore([start])
                    yield start
                start = self._decoded[start][1] if start in self._decoded else end

    def _postorder(self, cases: list[int]) -> list[int]:
        done, seen = [], set()
        pending = [(start, False) for start in self.entries]
        while pending:
            start, finished = pending.pop()
            if finished:
                done.append(start)
            elif start not in seen:
                seen.add(start)
                block = self.block(start)
                after = block.successors
                if block.flow == Flow.JUMP_INDIRECT:
                    after, cases = cases, []
                # A loop's exit mostly lies after its body. Visited first, it is ordered last.
                pending += [(start, True), *((it, False) for it in sorted(after) if self.holds(it))]
        return done


def _cold_parts(graph: Graph, node: int) -> Iterator[int]:
    """The nodes that only this one jumps to, and that jump back into it or never return."""
    edges = graph.outgoing.of(node)
    returning = {by for _, by in graph.side_entries.get(node, ())}
    for part in set(graph.targets[edges[graph.kinds[edges] == Ref.JUMP]].tolist()):
        if graph.is_code[part] and (part in returning or not graph.returns[part]):
            incoming = graph.incoming.of(part)
            if ((graph.sources[incoming] == node) & (graph.kinds[incoming] == Ref.JUMP)).all():
                yield part
