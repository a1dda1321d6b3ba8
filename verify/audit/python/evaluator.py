"""The base of the interpreter: its budget, its variables, and the code that it does not evaluate.

A string escapes when it goes where the interpreter cannot follow it: to a function of another
package, or into an object. That code may take it for the name of a module or library to load.
"""

import ast
import re
from collections.abc import Iterator
from contextlib import contextmanager

from simdwheel.verify.audit.python.aliases import Aliases, names_declared, names_handed_on
from simdwheel.verify.audit.python.facts import IMPORTERS, LIBRARY_OPENERS
from simdwheel.verify.audit.python.state import (
    Definition,
    Frame,
    Jump,
    Observations,
    PythonFunction,
    Scope,
    Surroundings,
    Use,
)
from simdwheel.verify.audit.python.values import (
    ImportedName,
    Unknown,
    Value,
    has_tainted_choice,
    leaves,
    options,
    tainted,
)

# About a second. A count, unlike a time, gives the same verdict on every machine.
_MOST_STEPS = 50_000
_WHITESPACE = re.compile(r"\s")


class TooManyStepsError(Exception):
    """The evaluation of a file has used up its budget."""


class Evaluator:
    """One instance evaluates one file on one CPU."""

    def __init__(self, surroundings: Surroundings) -> None:
        self.surroundings = surroundings
        self.observations = Observations()
        self.aliases = Aliases()
        self.is_certain = True
        """Whether no tainted condition lies on the path to the code that is being evaluated."""
        self.open_tries = 0
        """How many `try` blocks are open, in this function and in its callers."""
        self._steps = 0
        self._let_loose: set[Definition] = set()

    def note_use(self, use: Use) -> None:
        """Record that the file uses code that is not evaluated."""
        uses = self.observations.uses
        uses[use] = uses.get(use, False) or self.is_certain

    def take_a_step(self) -> None:
        """Count one unit of work against the budget."""
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise TooManyStepsError

    def charged(self, container: Value) -> Value:
        """A new container costs a step for each leaf, as `a = [a, a]` doubles them for nothing."""
        for _ in leaves(container):
            self.take_a_step()
        return container

    @contextmanager
    def uncertain_if(self, is_in_doubt: bool) -> Iterator[None]:
        """Evaluate a block that a CPU may or may not get to."""
        before = self.is_certain
        self.is_certain = before and not is_in_doubt
        yield
        if is_in_doubt:
            self.is_certain = before

    # Variables

    def variable(self, name: str, scope: Scope, frame: Frame) -> Value:
        """What a name holds now. One that the file has not bound is an `ImportedName`."""
        if name in scope and not frame.is_top_level and name not in frame.declared_global:
            return self.aliases.read(scope[name])
        module = frame.globals
        variables = scope if name in scope or frame.is_top_level else module.variables
        value = module.current(name, variables.get(name, ImportedName(name)))
        if name in module.handed_on:
            self._hand_on_unseen(value)
        if self.surroundings.is_changed_elsewhere(module.name, name, value):
            value = tainted(value)
        return self.aliases.read(value)

    def set_variable(self, name: str, value: Value, scope: Scope, frame: Frame) -> None:
        """`name = value`."""
        self.aliases.bind(value)
        is_global = frame.is_top_level or name in frame.declared_global
        if name in (frame.globals.handed_on if is_global else frame.captured):
            self.aliases.outdate(value)
        scope[name] = tainted(value) if name in frame.declared_nonlocal else value
        if name in frame.declared_global:
            frame.globals.set_from_a_function(name, value)

    # Code that is not evaluated

    def may_raise_unseen(self, scope: Scope, frame: Frame) -> None:
        """Note an operation that is not understood, which may lead to any handler."""
        if self.open_tries:
            frame.add_jump(ast.Raise, Jump(dict(scope), is_certain=False))

    def escape(self, value: Value) -> None:
        """Note that code which is not evaluated gets a value, and may load or call its parts."""
        is_in_doubt = Unknown.TAINTED in options(value) or has_tainted_choice(value)
        is_certain = self.is_certain and not is_in_doubt
        loaded = self.observations.loaded_names
        for option in options(value):
            for leaf in leaves(option):
                if isinstance(leaf, PythonFunction):
                    self.observations.escaped_functions.add(leaf.definition)
                    self._let_run_unseen(leaf)
                elif isinstance(leaf, str) and not _WHITESPACE.search(leaf):
                    # Of the names in a container, that code may load any or none.
                    loaded[leaf] = loaded.get(leaf, False) or (is_certain and leaf is option)

    def hand_over(self, value: Value) -> None:
        """As `escape`, where that code may also change the value."""
        self.escape(value)
        self.aliases.outdate(value)

    def _let_run_unseen(self, function: PythonFunction) -> None:
        """Taint the globals that a function may change, as it may now be called at any time."""
        if function.definition in self._let_loose:
            return
        self._let_loose.add(function.definition)
        module = function.globals
        for name in names_declared(function.definition, ast.Global):
            module.set_from_a_function(name, Unknown.TAINTED)
        handed_on = names_handed_on(function.definition)
        module.handed_on |= handed_on
        for name in sorted(handed_on & module.variables.keys()):
            self._hand_on_unseen(module.current(name, module.variables[name]))

    def _hand_on_unseen(self, value: Value) -> None:
        self.aliases.outdate(value)
        for leaf in leaves(value):
            if isinstance(leaf, PythonFunction):
                self._let_run_unseen(leaf)

    def skip(self, node: ast.AST, scope: Scope, frame: Frame) -> Unknown:
        """Syntax that is not evaluated may do all that its words allow.

        It may load what it names, change what it hands on, set what it assigns, and jump.
        """
        handed_on = names_handed_on(node)
        if any(isinstance(part, ast.Lambda | Definition) for part in ast.walk(node)):
            # That code may run later, when the names have other values.
            (frame.globals.handed_on if frame.is_top_level else frame.captured).update(handed_on)
        jumps = []
        for part in ast.walk(node):
            match part:
                case ast.Name(name, ast.Load()) | ast.AugAssign(ast.Name(name)):
                    value = self.variable(name, scope, frame)
                    self.escape(tainted(value))
                    self.aliases.outdate_contents(value)
                    if name in handed_on:
                        self.aliases.outdate(value)
                case ast.Constant(str(text)) | ast.alias(text) | ast.ImportFrom(str(text)):
                    self.escape(tainted(text))
                case ast.Call(ast.Name(name) | ast.Attribute(_, name)):
                    if name in IMPORTERS + LIBRARY_OPENERS and not _has_a_literal_name(part):
                        self.observations.computed_stems.add(Unknown.TAINTED.hole)
                case ast.Return() | ast.Break() | ast.Continue():
                    jumps.append(type(part))
        for name in _names_bound_in(node):
            self.set_variable(name, Unknown.TAINTED, scope, frame)
        for kind in jumps:
            frame.add_jump(kind, Jump(dict(scope), False, Unknown.TAINTED))
        self.may_raise_unseen(scope, frame)
        return Unknown.TAINTED


def _has_a_literal_name(call: ast.Call) -> bool:
    return bool(call.args) and isinstance(call.args[0], ast.Constant)


def _names_bound_in(syntax: ast.AST) -> Iterator[str]:
    for node in ast.walk(syntax):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()):
                yield name
            case ast.MatchAs(_, str(name)) | ast.MatchStar(str(name)):
                yield name
            case ast.FunctionDef(name) | ast.ClassDef(name):
                yield name
            case ast.alias(dotted, other_name):
                yield other_name or dotted.partition(".")[0]
