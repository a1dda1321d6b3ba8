"""What the interpreter keeps as it goes, and what it needs from the package around a file."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from simdwheel.verify.audit.python.values import Value, join

Scope = dict[str, Value]
"""The variables at one point of a function or module. Where a scope is None, no run gets there."""
Definition = ast.FunctionDef | ast.AsyncFunctionDef


def merge(scopes: Iterable[Scope | None], *, is_choice_tainted: bool = False) -> Scope | None:
    """The scope where several paths meet.

    `is_choice_tainted` says that the CPU may have chosen among them.
    """
    reached = [scope for scope in scopes if scope is not None]
    if not reached:
        return None
    merged = dict(reached[0])
    for scope in reached[1:]:
        for name, value in scope.items():
            if name not in merged:
                merged[name] = value
            elif merged[name] is not value:
                merged[name] = join(merged[name], value, is_choice_tainted=is_choice_tainted)
    return merged


@dataclass(eq=False)
class Globals:
    """The global variables of one module."""

    name: str
    package: str
    variables: Scope = field(default_factory=dict)
    """As the module's own top level has set them."""
    set_by_functions: Scope = field(default_factory=dict)
    """What else they may hold, as functions have assigned to them."""
    seen_by_imports: Scope = field(default_factory=dict)
    """What they held while the top level imported other files, which may import this one."""
    handed_on: set[str] = field(default_factory=set)
    """The variables whose objects a function that is not evaluated may change, or may call."""

    def current(self, name: str, value: Value) -> Value:
        """What a global may hold now, if the top level last gave it `value`."""
        if name in self.set_by_functions:
            return join(value, self.set_by_functions[name], is_choice_tainted=True)
        return value

    def set_from_a_function(self, name: str, value: Value) -> None:
        """A weak update. The old value stays possible, as it is not known when the call is made."""
        self.set_by_functions[name] = self.current(name, value)


@dataclass(eq=False)
class PythonFunction:
    """A function or method of the package, with the globals that it sees."""

    definition: Definition
    globals: Globals
    enclosing: frozenset[str] = frozenset()
    """The variables of the function around it. Closures are not modelled, so each is tainted."""
    seen_by_defaults: Scope = field(default_factory=dict)
    """The variables that its parameters' defaults name, as they were at the `def`."""
    cached_results: dict[str, Value] | None = None
    """If it is under `functools.cache`: what it has returned in its own file, by its arguments."""


class Jump(NamedTuple):
    """One path that left a block by `return`, `raise`, `break` or `continue`."""

    scope: Scope
    is_certain: bool
    """Whether no tainted condition lay on that path."""
    result: Value = None


@dataclass
class Frame:
    """One call, or the import of one module."""

    globals: Globals
    is_top_level: bool = False
    declared_global: set[str] = field(default_factory=set)
    declared_nonlocal: set[str] = field(default_factory=set)
    """The variables that a function within this one may assign to."""
    captured: set[str] = field(default_factory=set)
    """The variables whose objects a function within this one may change."""
    jumps: dict[type[ast.stmt], list[Jump]] = field(default_factory=dict)
    """By their kind of statement, the jumps that have not yet come to their destination."""

    def add_jump(self, kind: type[ast.stmt], jump: Jump) -> None:
        """Note a path that leaves the current block."""
        self.jumps.setdefault(kind, []).append(jump)

    def take_jumps(self, kind: type[ast.stmt]) -> list[Jump]:
        """Remove the jumps of one kind, and return them."""
        return self.jumps.pop(kind, [])


class Use(NamedTuple):
    """A use of code that is not evaluated, such as `lib.set_level(2)`."""

    dotted: str
    """It begins with a dot where the object is not known, as in `.set_level`."""
    numbers: tuple[int, ...] = ()
    """The arguments that are known integers."""


@dataclass
class Observations:
    """What the evaluation of one file on one CPU came across."""

    loaded_names: dict[str, bool] = field(default_factory=dict)
    """Each name that was imported, or that escaped as a string and so may be loaded. The value
    tells whether that is certain, as no tainted condition stood in its way."""
    refused_imports: dict[str, bool] = field(default_factory=dict)
    """Likewise, each module that was imported inside a `try`, and that raises on this CPU."""
    computed_stems: set[str] = field(default_factory=set)
    """The stems, with holes, of the files that were loaded by a name that is not wholly known."""
    uses: dict[Use, bool] = field(default_factory=dict)
    """Each use of code that is not evaluated, with whether that use is certain."""
    tainted_conditions: set[ast.expr] = field(default_factory=set)
    """The conditions that may depend on the CPU, and whose outcome is not known."""
    defined_functions: list[PythonFunction] = field(default_factory=list)
    escaped_functions: set[Definition] = field(default_factory=set)
    """Those that code which is not evaluated may call."""


class Surroundings(Protocol):
    """The rest of the package and the CPU, as the evaluation of one file sees them."""

    def resolve(self, dotted: str) -> Value:
        """The value on this CPU of a dotted name, of a call such as `x.f()`, or of /proc/cpuinfo.

        `.f()` is a call on an unknown object. What is not known gives `ImportedName(dotted)`.
        """

    def refuses_this_cpu(self, module: str) -> bool:
        """Whether importing a module of the package raises on this CPU, though not on all."""

    def is_changed_elsewhere(self, module: str, variable: str, value: Value) -> bool:
        """Whether another file may set a module's global, or change the container that it holds."""

    def imports_on_demand(self, module: str) -> bool:
        """Whether a module has a `__getattr__`, with which an attribute may import a submodule."""

    def is_python(self, module: str) -> bool:
        """Whether a module is one of the package's Python files."""

    def ships(self, stem: str) -> bool:
        """Whether the package has a file or folder of that name."""

    def ships_folder(self, name: str) -> bool:
        """Whether the package has a folder of that name."""
