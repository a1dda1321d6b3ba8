"""The state of an evaluation on one path, and what the evaluation of a whole call finds."""

from dataclasses import dataclass, field

from simdwheel.verify.audit.evaluation.memory import Memory
from simdwheel.verify.audit.evaluation.values import Value

Field = tuple[int, int]
"""The offset and size of a member of some object whose address is not known."""
NOWHERE: Field = (0, 0)
UNSET = 1 << 16
"""Stands for what a member holds in the lanes that do not store a flag in it."""

WIDTH = 96
"""Ways are three sets of lanes in one mask, each this wide: those that may get somewhere, those
that get there with no step that could depend on the CPU, and those that get there on any input."""


class ExhaustedError(Exception):
    """The evaluation has used up its budget."""


@dataclass(slots=True)
class State:
    """Registers that are absent are unknown."""

    registers: dict[int, Value]
    memory: Memory
    lanes: int
    sure: int
    always: int = 0
    exposed: frozenset[int] = frozenset()
    """Pointers into frames that got away. Other code may use each frame from there up."""
    spent: frozenset[int] = frozenset()
    """Registers whose value is left over, and so is no argument and no result."""
    dirty: bool = False
    """Whether anything was stored in a frame since other code last had the chance to use it."""

    def copy(self, lanes: int) -> "State":
        """A state of its own, for some of the lanes."""
        kept = lanes & self.lanes, lanes & self.sure, lanes & self.always
        return State(
            self.registers.copy(), self.memory.copy(), *kept, self.exposed, self.spent, self.dirty
        )

    def ways(self, lanes: int = -1) -> int:
        """The ways here, of some lanes."""
        return self.lanes & lanes | (self.sure & lanes | (self.always & lanes) << WIDTH) << WIDTH


@dataclass(slots=True, eq=False)
class Effects:
    """What a call does, with the calls that were followed from it."""

    frame: int = 0
    exit: State | None = None
    """The state on returning, less its own frame."""
    clobbers: set[int] = field(default_factory=set)
    reads: dict[tuple[int, int], Value] = field(default_factory=dict)
    """What it found in its caller's memory. It holds wherever that memory is the same."""
    calls: dict[int, int] = field(default_factory=dict)
    """The ways to each node that it calls, where the call was not followed."""
    pointers: dict[int, int] = field(default_factory=dict)
    """The ways to each node whose address gets away."""
    offers: set[int] = field(default_factory=set)
    """Those of them that got away to be chosen among, by something that depends on the CPU."""
    runs: dict[tuple[int, int], int] = field(default_factory=dict)
    """The ways to each range of code that holds instructions above the baseline."""
    followed: dict[int, int] = field(default_factory=dict)
    """The ways to each function whose call was followed."""
    skimmed: set[int] = field(default_factory=set)
    """The functions in or under which blocks were left out, as they met nothing tracked."""
    lost: dict[Field, Value] = field(default_factory=dict)
    """The values that depend on the CPU, and went where they cannot be traced."""
    lost_about: int = 0
    """What they are about. Those of one field are merged, which may hide that."""
    members: set[Field] = field(default_factory=set)
    """The members of unknown objects that it reads."""
    arguments: dict[int, tuple[dict[int, Value], int]] = field(default_factory=dict)
    """For each function that leads to a kernel: what it is handed, and in which lanes."""
    answers: dict[int, Value] = field(default_factory=dict)
    """What each followed function returned, where that depends on the CPU."""
    checks: dict[int, tuple[int, int]] = field(default_factory=dict)
    """For each branch that depends on the CPU, the lanes that take it and those that do not."""
