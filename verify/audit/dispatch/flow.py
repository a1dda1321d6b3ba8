"""Follows, through one function, the values that describe the CPU and the pointers they pick."""

from heapq import heappop, heappush

from simdwheel.verify.audit.dispatch import values
from simdwheel.verify.audit.dispatch.blocks import Block, meeting_points, reachable
from simdwheel.verify.audit.dispatch.effects import Effects, Findings, Knowledge, State
from simdwheel.verify.audit.dispatch.values import ANY, FIRST_ARGUMENT, STACK, UNKNOWN, Value
from simdwheel.verify.binary.cfg.graph import Graph
from simdwheel.verify.binary.decode import steps
from simdwheel.verify.binary.decode.steps import Convention

_ROUNDS = 3
_VISITS_PER_BLOCK = 6
_HANDLERS = {
    steps.MOVE: "move",
    steps.STORE: "store",
    steps.LEA: "lea",
    steps.COMPUTE: "compute",
    steps.MASK: "compute",
    steps.SHIFT: "compute",
    steps.UPDATE: "update",
    steps.SELECT: "select",
    steps.PROBE: "probe",
    steps.CALL: "call",
    steps.JUMP: "jump",
    steps.BRANCH: "branch",
    steps.RETURN: "leave",
    steps.TRAP: "trap",
}


class Flow(Effects):
    """Applies the effects of a function's steps along its branches until nothing changes."""

    def __init__(
        self, graph: Graph, blocks: list[Block], convention: Convention, known: Knowledge
    ) -> None:
        super().__init__(graph, blocks, convention, known)
        self._decided = [0] * len(blocks)
        """For each block, the rank of the check that decides whether it runs."""
        self._edges: dict[int, tuple[int, int]] = {}

    def run(self, informed: frozenset[int], *, asks: bool, parses: bool) -> Findings:
        """`informed` arguments describe the CPU, and so does all that a function `parses`.

        One that `asks` the CPU or the system itself has no other purpose.
        """
        self._parses, self._asks = parses, asks
        if parses:
            self._decided = self._telling = [ANY] * len(self.blocks)
        entry = self._entry(informed)
        meets: dict[int, int] = {}
        settled: dict[int, int] = {}
        for _ in range(_ROUNDS):
            self._cells |= self.found.cells
            self.found = Findings()
            self._solve(entry)
            new = self.found.choices.items() - settled.items()
            if not new and self.found.cells.items() <= self._cells.items():
                break
            meets = meets or (meeting_points(self.blocks) if new else {})
            for at, rank in new:
                self._decide(at, rank, meets.get(at, -1))
            settled |= new
        return self.found

    def _entry(self, informed: frozenset[int]) -> State:
        entry: State = {self.convention.stack: Value(0, STACK)}
        for number, place in enumerate(self._argument_places(self.graph.image.word)):
            entry[place] = Value(ANY * (number in informed), FIRST_ARGUMENT + number)
        return entry

    def _decide(self, at: int, rank: int, meeting: int) -> None:
        blocks, decided, telling = self.blocks, self._decided, self._telling
        region = reachable(blocks, blocks[at].after, meeting)
        tells = self._asks or not any(self.known.works(blocks[it]) for it in region)
        for block in region:
            decided[block] = max(decided[block], rank)
            telling[block] = max(telling[block], rank * tells)
        self._edges[at] = (rank, rank * tells)

    def _solve(self, entry: State) -> None:
        handlers = {op: getattr(self, name) for op, name in _HANDLERS.items()}
        states, work, queued = {0: entry}, [0], {0}
        for _ in range(_VISITS_PER_BLOCK * len(self.blocks)):
            if not work:
                break
            queued.remove(at := heappop(work))
            state, self._block = dict(states[at]), at
            for address, step in self.blocks[at].steps:
                if step.op != steps.NOTHING:
                    handlers[step.op](state, step, address)
            for successor in self.blocks[at].after:
                if self._join(states, successor, state) and successor not in queued:
                    queued.add(successor)
                    heappush(work, successor)

    def _join(self, states: dict[int, State], at: int, incoming: State) -> bool:
        before = self.blocks[at].before
        if (old := states.get(at)) is None or (len(before) == 1 and at):
            states[at] = incoming
            return old != incoming
        ranks = [self._edges.get(it) or (self._decided[it], self._telling[it]) for it in before]
        checks = max(ranks)[0], max([it[1] for it in ranks])
        merged = dict(old)
        for place in {place for place, _ in old.items() ^ incoming.items()}:
            value = values.merge(old.get(place, UNKNOWN), incoming.get(place, UNKNOWN), *checks)
            if value == UNKNOWN:
                merged.pop(place, None)
            else:
                merged[place] = value
        states[at] = merged
        return merged != old
