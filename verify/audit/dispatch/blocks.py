"""The basic blocks of one function, and which of them a branch decides."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from simdwheel.verify.binary.decode import steps
from simdwheel.verify.binary.decode.steps import Listing, Step
from simdwheel.verify.binary.formats.image import Image

_MOST_CASES = 512
_CASE_SETUP = 10


@dataclass
class Block:
    """Steps that run one after another."""

    start: int
    end: int
    steps: Listing
    after: list[int] = field(default_factory=list)
    before: list[int] = field(default_factory=list)
    stuck: bool = False
    """Whether it ends in a trap, or in a call that never returns."""

    @property
    def last(self) -> Step:
        """The step that decides what follows."""
        return self.steps[-1][1]


def _cases(image: Image, setup: Listing, known: set[int]) -> list[int]:
    """The targets of an indirect jump, from the table that the steps before it point at."""
    for _, step in reversed(setup):
        if not step.memory:
            continue
        table = step.memory.offset
        # Entries count from the table, from the image's base or its GOT, or are pointers.
        origins = {table, image.anchor or 0, -image.base}
        for kind, origin in [*(("<i4", it) for it in origins), ("<i8", 0)]:
            raw = image.read(table, _MOST_CASES * 4) if table > 0xFFF else b""
            entries = np.frombuffer(raw, kind, len(raw) // np.dtype(kind).itemsize).tolist()
            found = []
            for entry in entries:
                if entry + origin not in known:
                    break
                found.append(entry + origin)
            if len(found) > 1:
                return found
    return []


def split(image: Image, listing: Listing, end: int, returns: Callable[[Step], bool]) -> list[Block]:
    """The blocks of a function, its entry first. `returns` says whether a call comes back."""
    start = listing[0][0]
    index_of = {address: at for at, (address, _) in reversed(list(enumerate(listing)))}
    leaders, exits, stuck, unknown = {0, len(listing)}, {}, set(), []
    for at, (_, step) in enumerate(listing):
        if step.op < steps.CALL or (step.op == steps.CALL and returns(step)):
            continue
        leaders.add(at + 1)
        targets = [step.constant] if step.op in (steps.JUMP, steps.BRANCH) else []
        if step.op == steps.JUMP and step.constant is None:
            targets = list(_cases(image, listing[max(at - _CASE_SETUP, 0) : at + 1], set(index_of)))
            unknown += [] if targets or (step.memory and step.memory.scaled is None) else [at + 1]
        inner = [index_of[target] for target in targets if target in index_of]
        leaders.update(inner)
        exits[at + 1] = inner + [at + 1] * (step.op == steps.BRANCH)
        if step.op in (steps.CALL, steps.TRAP):
            stuck.add(at + 1)

    edges = sorted(leaders)
    number = {at: count for count, at in enumerate(edges[:-1])}
    blocks = []
    for first, last in pairwise(edges):
        after = [number[at] for at in dict.fromkeys(exits.get(last, [last])) if at in number]
        stop = listing[last][0] if last < len(listing) else end
        blocks.append(Block(listing[first][0], stop, listing[first:last], after, [], last in stuck))
    blocks[0].start = start
    _adopt_orphans(blocks, [number[edges[bisect_right(edges, at - 1) - 1]] for at in unknown])
    live = reachable(blocks, [0])
    for at in live:
        for successor in blocks[at].after:
            blocks[successor].before.append(at)
    return blocks


def _adopt_orphans(blocks: list[Block], jumps: list[int]) -> None:
    """Let each jump whose table was not found lead to every block that nothing else does."""
    if not jumps:
        return
    entered = {0}
    for at, block in enumerate(blocks):
        if at in entered or any(step.op != steps.NOTHING for _, step in block.steps):
            entered.update(block.after)
    idle = (steps.NOTHING, steps.TRAP)
    orphans = [
        at
        for at, block in enumerate(blocks)
        if at not in entered and any(step.op not in idle for _, step in block.steps)
    ]
    for jump in jumps:
        blocks[jump].after = orphans


def reachable(blocks: list[Block], firsts: Iterable[int], stop: int = -1) -> set[int]:
    """The blocks that follow from some, without passing `stop`."""
    seen = set(firsts) - {stop}
    work = list(seen)
    while work:
        for successor in blocks[work.pop()].after:
            if successor not in seen and successor != stop:
                seen.add(successor)
                work.append(successor)
    return seen


def meeting_points(blocks: list[Block]) -> dict[int, int]:
    """For each block, the first through which all its ways to a return pass; -1 for none.

    This is Cooper, Harvey and Kennedy's iteration for dominators, run backwards.
    """
    exits = [at for at, block in enumerate(blocks) if not block.after and not block.stuck]
    order, seen = [], {-1}
    stack = [(-1, iter(exits))]
    while stack:
        node, rest = stack[-1]
        if (other := next((it for it in rest if it not in seen), None)) is None:
            order.append(node)
            stack.pop()
        else:
            seen.add(other)
            stack.append((other, iter(blocks[other].before)))
    height = {node: at for at, node in enumerate(order)}
    meets, changed = {-1: -1}, True
    while changed:
        changed = False
        for node in reversed(order[:-1]):
            first, *others = [it for it in blocks[node].after or [-1] if it in meets]
            for other in others:
                while first != other:
                    if height[first] < height[other]:
                        first = meets[first]
                    else:
                        other = meets[other]
            if meets.get(node) != first:
                meets[node], changed = first, True
    return meets
