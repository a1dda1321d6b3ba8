"""Takes a state through the blocks of one function, until nothing new reaches any of them."""

import heapq
from dataclasses import dataclass

from simdwheel.verify.audit.evaluation import calls, code, library
from simdwheel.verify.audit.evaluation.machine import Machine, overlap
from simdwheel.verify.audit.evaluation.paths import fork, join, narrowed, run_branching
from simdwheel.verify.audit.evaluation.state import State
from simdwheel.verify.audit.evaluation.values import Value, cases, is_opaque, outcomes
from simdwheel.verify.binary.cfg.blocks import Block, Function
from simdwheel.verify.binary.decode.flow import CALLS, Flow
from simdwheel.verify.binary.decode.pcode import RESULT, TEMPORARY

# A loop whose end is known is unrolled: a little, or further if it works on the CPU's answers,
# and furthest where the CPU is asked.
_MOST_TURNS_IN_ALL, _MOST_TURNS_ELSEWHERE, _MOST_PLAIN_TURNS = 1500, 48, 12
_MOST_CASES, _MOST_MISSES, _MOST_WIDENINGS = 1024, 16, 2
_UNKNOWN_ALLOCATION = 0x1000


@dataclass(slots=True)
class _Loop:
    state: State
    sensed: int
    turns: int = 0
    widened: int = 0
    open: bool = False
    """Whether it is unknown when it ends."""


class Walk:
    """One evaluation of one function. Blocks are taken in reverse postorder."""

    def __init__(self, machine: Machine, function: Function) -> None:
        self.machine, self.function = machine, function
        self.graph, self.origin = function.graph, machine.space.origin
        self._stack = machine.evaluator.convention.stack
        self._pending: dict[tuple[float, int], State] = {}
        self._order: list[tuple[float, int]] = []
        self._loops: dict[int, _Loop] = {}
        self._rank, self._entered = -1, 0
        self._skims = machine.evaluator.skims(function.node)
        # A cache of a bound method would be a cycle, and workers do not collect those meanwhile.
        self._consulting: dict[int, bool] = {}
        self._turns_left = (
            _MOST_TURNS_IN_ALL if machine.evaluator.is_asking() else _MOST_TURNS_ELSEWHERE
        )

    def run(self, entry: int, state: State) -> None:
        """Evaluate from an address. The results are in the machine's effects."""
        effects, entered = self.machine.effects, state.lanes
        self._entered = entered
        self._go(entry, state)
        while self._order:
            place, start = key = heapq.heappop(self._order)
            state, self._rank = self._pending.pop(key), self.function.rank(start)
            elsewhere = effects.exit.lanes if effects.exit else 0
            for other in self._pending.values():
                elsewhere |= other.lanes
            state.always = state.lanes & ~elsewhere
            state.sure |= state.always
            again = place != self._rank
            looping = again or start in self.function.latches
            if onward := self._turn(start, state, again) if looping else state:
                self._block(self.function.block(start), onward)
        if effects.skimmed:
            effects.skimmed.update(self.function.nodes)
        # In a function with no switch, what no jump leads to is a landing pad.
        for span in () if self.function.switches else self.function.orphans:
            self.machine.evaluator.take_unseen(effects, self.function, span, entered)

    def _go(self, start: int, state: State | None) -> None:
        if state is None:
            return
        if not self.function.holds(start):
            self._leave(calls.call(self.machine, state, start + self.origin, tail=True))
            return
        rank = self.function.rank(start)
        # The next turn of a loop waits for the rest of this one.
        key = (
            (
                rank
                if rank > self._rank
                else max(self.function.latches.get(start, 0), self._rank) + 0.5
            ),
            start,
        )
        if key in self._pending:
            state = join(self.machine, self._pending[key], state)
        else:
            heapq.heappush(self._order, key)
        self._pending[key] = state

    def _leave(self, state: State | None) -> None:
        if state:
            machine, effects = self.machine, self.machine.effects
            state.memory = {
                word: cells
                for word, cells in state.memory.items()
                if machine.outside(word << 3) is not None
            }
            for slot in (
                self._stack,
                *machine.evaluator.convention.preserved,
                *(it for it in state.spent if machine.points(state.registers.get(it))),
            ):
                state.registers.pop(slot, None)
            effects.exit = join(machine, effects.exit, state) if effects.exit else state

    def _enclosing(self) -> list[tuple[_Loop, int]]:
        rank, latches = self.function.rank, self.function.latches
        found = ((loop, rank(head), latches.get(head, 0)) for head, loop in self._loops.items())
        return [(loop, last) for loop, first, last in found if first <= self._rank <= last]

    def _turn(self, start: int, state: State, again: bool) -> State | None:
        """The state with which a loop goes round. None if that would find nothing new."""
        loop, sensed = self._loops.get(start), self.machine.sensed
        if loop is None or not (
            again or any(it.open and it is not loop for it, _ in self._enclosing())
        ):
            self._loops[start] = _Loop(state.copy(-1), sensed)
            return state
        loop.turns += 1
        self._turns_left -= not loop.open
        loop.open |= self._turns_left < 0 or (
            sensed == loop.sensed and loop.turns > _MOST_PLAIN_TURNS
        )
        if loop.open:
            state = join(
                self.machine, loop.state, state, widen=1 + (loop.widened > _MOST_WIDENINGS)
            )
            loop.widened += 1
            state.always = loop.state.always = 0
            if state == loop.state:
                return None
        loop.state = state.copy(-1)
        return state

    def _execute(self, block: Block, state: State) -> tuple[State, Value]:
        """The state after a block's instructions, and its condition or where it goes."""
        machine, arch = self.machine, self.graph.image.arch
        machine.evaluator.spend(len(block.instructions) + len(state.memory) // 64)
        prepared = code.prepare(block, arch, self.origin)
        machine.effects.clobbers |= prepared.writes
        for stretch in prepared.stretches:
            registers = state.registers
            top = registers[self._stack]
            if state.spent:
                state.spent -= stretch.writes
            if stretch.kind == code.BRANCHING:
                state = run_branching(machine, state, stretch)
            elif stretch.kind == code.PROBE:
                library.probe(machine, state, stretch)
            elif stretch.kind == code.LONG and all(
                registers.get(it) is None for it in stretch.reads
            ):
                registers.update(dict.fromkeys(stretch.writes))
            elif stretch.kind == code.UNKNOWN:
                # Nothing tells what it writes, so every register but the stack's gets away.
                kept = {self._stack: registers.pop(self._stack)}
                machine.havoc(state, [v for k, v in registers.items() if k < TEMPORARY])
                state.registers = kept
            else:
                machine.run(state, stretch.ops)
            now = state.registers.get(self._stack)
            if isinstance(top, int) and not (isinstance(now, int) and machine.space.on_stack(now)):
                state.registers[self._stack] = top - _UNKNOWN_ALLOCATION
        result = state.registers.get(RESULT)
        state.registers = {
            k: v for k, v in state.registers.items() if v is not None and k < TEMPORARY
        }
        return state, result

    def _is_beside_the_point(self, block: Block, state: State) -> bool:
        """Whether a block has nothing to do with the CPU, so that its values may all be unknown."""
        machine, lanes = self.machine, self.machine.lanes
        if lanes.tells_apart(state.lanes, self._entered) and not machine.evaluator.is_extended(
            self.function, block
        ):
            return False
        held = [
            value
            for slot, value in state.registers.items()
            if slot not in state.spent and slot != self._stack
        ]
        held += [
            it[2]
            for word, cells in state.memory.items()
            if word in machine.own_words
            for it in cells
        ]
        if any(map(machine.evaluator.bears_on_the_cpu, held)):
            return False
        return not (self._consults(block.start) or self._precedes_a_check(block))

    def _precedes_a_check(self, block: Block) -> bool:
        """What comes just before a check or a switch sets it up."""
        return any(map(self._consults, filter(self.function.holds, block.successors)))

    def _consults(self, start: int) -> bool:
        if start not in self._consulting:
            self._consulting[start] = self._block_consults(self.function.block(start))
        return self._consulting[start]

    def _block_consults(self, block: Block) -> bool:
        evaluator = self.machine.evaluator
        return block.flow == Flow.JUMP_INDIRECT or any(
            code.is_probe("x86_64", form)
            or (
                target is not None
                and not self.function.holds(target)
                and evaluator.is_consulted(target, flow)
            )
            for _, _, flow, form, target in block.instructions
        )

    def _block(self, block: Block, state: State) -> None:
        machine, effects, flow = self.machine, self.machine.effects, block.flow
        if machine.evaluator.is_extended(self.function, block):
            span = block.start, block.end
            effects.runs[span] = effects.runs.get(span, 0) | state.ways()
        before = state.copy(-1) if flow == Flow.JUMP_INDIRECT else None
        machine.tables = []
        if self._skims and self._is_beside_the_point(block, state):
            machine.evaluator.spend(1)
            effects.skimmed.add(self.function.node)
            # The block may have made room on the stack, in which a later one keeps an answer.
            state.registers = {self._stack: machine.frame - _UNKNOWN_ALLOCATION}
            state.spent = frozenset()
            state.memory = {
                word: it for word, it in state.memory.items() if word not in machine.own_words
            }
            effects.clobbers.update(machine.evaluator.convention.results)
            slot = block.target if flow == Flow.CALL_INDIRECT else None
            result = None if slot is None else machine.read(state, slot + self.origin, 8)
        else:
            state, result = self._execute(block, state)
        if flow == Flow.NEXT:
            self._go(block.end, state)
        elif flow == Flow.RETURN:
            self._leave(state)
        elif before:
            self._jump(block, before, state, result)
        elif flow == Flow.JUMP and block.target is not None:
            self._go(block.target, state)
        elif flow == Flow.BRANCH and block.target is not None:
            self._branch(block, block.target, state, result)
        elif flow in CALLS:
            target = (
                block.target + self.origin
                if flow == Flow.CALL and block.target is not None
                else result
            )
            before = state.copy(-1) if self._may_catch(target) else None
            after = calls.call(machine, state, target, block.end + self.origin)
            if before:
                self._catch(before, before.lanes & ~(after.lanes if after else 0))
            if block.continues:
                self._go(block.end, after)

    def _may_catch(self, target: Value) -> bool:
        """Whether a callee could throw for some CPUs only, into a handler of this function."""
        node = self.machine.space.node(target) if isinstance(target, int) else None
        return (
            self.machine.evaluator.catches
            and bool(self.function.orphans)
            and node is not None
            and (node in self.machine.evaluator.answering or not self.graph.returns[node])
        )

    def _catch(self, state: State, lanes: int) -> None:
        """Send the CPUs for which a call did not come back to each handler. One may rejoin."""
        if self.machine.lanes.about_lanes(lanes, self._entered):
            state.sure = state.always = 0
            for start in self.function.landing_pads:
                self._go(start, state.copy(lanes))

    def _branch(self, block: Block, target: int, state: State, condition: Value) -> None:
        machine = self.machine
        yes, no = outcomes(condition)
        yes, no = yes & state.lanes, no & state.lanes
        if yes & no and self._loops:
            ranks = [
                self.function.rank(it) if self.function.holds(it) else None
                for it in (target, block.end)
            ]
            for loop, last in self._enclosing():
                loop.open |= any(rank is None or rank > last for rank in ranks)
        if yes and no and machine.lanes.varies(condition, state.lanes):
            jumped, passed = machine.effects.checks.get(site := block.instructions[-1][0], (0, 0))
            machine.effects.checks[site] = jumped | yes, passed | no
        matters = condition is not None or not self._skims or self._precedes_a_check(block)
        test = block.compiled.test if yes & no and block.compiled and matters else None
        for start, side, taken in zip(
            (target, block.end), fork(machine, state, condition), (True, False), strict=True
        ):
            if side and test:
                side.registers[test[0]] = narrowed(*test, side.registers.get(test[0]), taken)
            self._go(start, side)

    def _cases(self, block: Block, before: State) -> list[int]:
        """The cases of a switch, from trying each row of the table that its block reads."""
        machine, tables = self.machine, tuple(self.machine.tables)
        known = machine.evaluator.switches
        if tables and (block.start, tables) not in known:
            ends = (
                self.graph.span(self.graph.node_at(it - self.origin))[1] + self.origin
                for it, _ in tables
            )
            rows = max((end - it) // size for end, (it, size) in zip(ends, tables, strict=True))
            found, misses = set(), 0
            for machine.row in range(min(rows, _MOST_CASES)):
                target = self._execute(block, before.copy(-1))[1]
                # Where the table follows its function, a row past its end leads back to it.
                inside = any(it == target for it, _ in tables)
                if (
                    isinstance(target, int)
                    and not inside
                    and self.function.begins_instruction(target - self.origin)
                ):
                    found.add(target - self.origin)
                elif (misses := misses + 1) > _MOST_MISSES:
                    break
            machine.row, known[block.start, tables] = None, sorted(found)
        return known.get((block.start, tables), [])

    def _jump(self, block: Block, before: State, state: State, target: Value) -> None:
        shared, away = overlap(target), 0
        for lanes, pointer, unknown in cases(target):
            if not lanes & state.lanes:
                continue
            side = state.copy(lanes)
            side.sure &= ~(lanes if unknown else shared) if is_opaque(target) else -1
            if not unknown and self.function.holds(pointer - self.origin):
                self._go(pointer - self.origin, side)
                continue
            starts = self._cases(block, before) if unknown else []
            away |= 0 if starts else lanes
            for loop, _ in self._enclosing() if unknown else ():
                loop.open = True
            # With no table in sight, it is a tail call, or a switch to any code that is left over.
            for start in starts or (
                self.function.cases if unknown and not self._unwound(state) else []
            ):
                self._go(start, side.copy(-1))
        if away & state.lanes:
            self._leave(calls.call(self.machine, state.copy(away), target, tail=True))

    def _unwound(self, state: State) -> bool:
        """Whether the function has taken down its frame, or has only padding to switch to."""
        if self._skims:  # The stack pointer was not kept up.
            return False
        top = self.machine.frame - self.machine.evaluator.convention.pushed
        return state.registers[self._stack] == top and any(
            self.function.block(it).flow == Flow.CALL for it in self.function.order
        )
