"""Evaluates calls, and notes the modules and libraries that they may load."""

import ast
import re
from abc import abstractmethod
from functools import lru_cache
from typing import NamedTuple

from simdwheel.verify.audit.python import facts, operations
from simdwheel.verify.audit.python.expressions import ExpressionEvaluator
from simdwheel.verify.audit.python.facts import IMPORTERS, LIBRARY_OPENERS, MODULE_OPENERS
from simdwheel.verify.audit.python.state import (
    Definition,
    Frame,
    Jump,
    PythonFunction,
    Scope,
    Surroundings,
    Use,
)
from simdwheel.verify.audit.python.values import (
    RAISES,
    ImportedName,
    OpenFile,
    Unknown,
    Value,
    as_text,
    has_tainted_choice,
    is_known,
    join,
    options,
    tainted,
    unknown_from,
)

_EXITS = ("sys.exit", "exit", "os._exit", "os.abort")
# These load nothing, so their arguments do not escape. A name that ends in a dot is a module.
_HARMLESS = ("print", "isinstance", "warnings.", "logging.", "os.path.", "importlib.util.find_spec")
_LOGGING_METHODS = ("debug", "info", "warning", "error", "exception", "log", "format", "join")
_REACHING_ALL_GLOBALS = ("globals", "exec")
_DEEPEST_CALL = 5  # The work grows exponentially with the depth.


class Arguments(NamedTuple):
    """The values that a call passes. Those of `**mapping` have the keyword ""."""

    positional: list[Value]
    keywords: dict[str, Value]

    def all(self) -> list[Value]:
        """Both kinds."""
        return [*self.positional, *self.keywords.values()]


class CallEvaluator(ExpressionEvaluator):
    """Adds calls to the evaluation of expressions."""

    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__(surroundings)
        self.loads_so_far = 0
        """How many modules and libraries of the package have been loaded."""
        self.callee_of_the_statement: ast.expr | None = None
        """`a.append`, while the statement is `a.append(b)`."""
        self._call_stack: list[Definition] = []

    @abstractmethod
    def run_function(self, function: PythonFunction, arguments: Arguments) -> tuple[Value, Frame]:
        """What a function of the package returns, and its frame with the raises that left it."""

    def is_refused(self, module: str, frame: Frame) -> bool:
        """Whether an import inside a `try` raises on this CPU. The name may be relative."""
        package = frame.globals.package
        if module.startswith("."):
            module = package + module
        is_a_parent = f"{package}.".startswith(f"{module}.")  # Its import is already under way.
        if not self.open_tries or is_a_parent or not self.surroundings.refuses_this_cpu(module):
            return False
        refused = self.observations.refused_imports
        refused[module] = refused.get(module, False) or self.is_certain
        return True

    def may_raise(self, scope: Scope, frame: Frame) -> None:
        """Note a load of something that may not be installed, which leads to any handler."""
        if self.open_tries:
            frame.add_jump(ast.Raise, Jump(dict(scope), self.is_certain))

    def evaluate_call(self, call: ast.Call, scope: Scope, frame: Frame) -> Value:
        arguments = Arguments(
            self.evaluate_all(call.args, scope, frame),
            {word.arg or "": self.evaluate(word.value, scope, frame) for word in call.keywords},
        )
        if isinstance(call.func, ast.Attribute):
            receiver = self.evaluate(call.func.value, scope, frame)
            if not isinstance(receiver, ImportedName):
                return self._call_method(call.func, receiver, arguments, scope, frame)
            callee = self.attribute(receiver, call.func.attr)
        else:
            callee = self.evaluate(call.func, scope, frame)
        results = []
        with self.uncertain_if(has_tainted_choice(callee)):
            for option in options(callee):
                results.append(self._call(option, arguments, scope, frame))
        if any(self._may_refuse_unseen(option, callee) for option in options(callee)):
            self.is_certain = False
        if len(results) == 1:
            return results[0]
        return join(*results, is_choice_tainted=has_tainted_choice(callee))

    def _call(self, callee: Value, arguments: Arguments, scope: Scope, frame: Frame) -> Value:
        if isinstance(callee, ImportedName):
            return self._call_by_name(callee.dotted, arguments, scope, frame)
        if isinstance(callee, PythonFunction) and self._can_follow(callee):
            return self._call_own_function(callee, arguments, scope, frame)
        self.escape(tainted(callee))
        self._call_unknown("", arguments, scope, frame)
        return Unknown.TAINTED

    def _may_refuse_unseen(self, option: Value, callee: Value) -> bool:
        """Whether a function may raise where that is not followed, as a `contextmanager` does."""
        if not isinstance(option, PythonFunction):
            return False
        is_followed = self._can_follow(option) and Unknown.TAINTED not in options(callee)
        nodes = () if is_followed else ast.walk(option.definition)
        return any(isinstance(node, ast.Raise | ast.Assert) for node in nodes)

    def _can_follow(self, function: PythonFunction) -> bool:
        """Where a call is not followed, its function and its arguments escape instead."""
        definition = function.definition
        is_recursive = definition in self._call_stack
        return (
            not (is_recursive or _is_run_later(definition))
            and len(self._call_stack) < _DEEPEST_CALL
        )

    def _call_own_function(
        self, function: PythonFunction, arguments: Arguments, scope: Scope, frame: Frame
    ) -> Value:
        if frame.is_top_level:
            frame.globals.variables = scope
        self._call_stack.append(function.definition)
        result, callee_frame = self.run_function(function, arguments)
        self._call_stack.pop()
        if raises := callee_frame.take_jumps(ast.Raise):
            is_certain = any(jump.is_certain for jump in raises)
            frame.add_jump(ast.Raise, Jump(dict(scope), is_certain))
        if function.cached_results is not None and result is not RAISES:
            key = repr(arguments)
            result = join(function.cached_results.get(key, result), result, is_choice_tainted=True)
            # Another file's function is shared with the evaluations for other CPUs.
            if function in self.observations.defined_functions:
                function.cached_results[key] = result
        return result

    def _call_method(
        self, func: ast.Attribute, receiver: Value, arguments: Arguments, scope: Scope, frame: Frame
    ) -> Value:
        method = func.attr
        if method != "format" or not arguments.keywords:
            result = operations.call_method(receiver, method, arguments.positional)
            if result is not operations.NOT_MODELLED:
                return result
        if isinstance(receiver, facts.Environ):  # It already has each variable that may be set.
            self.escape(arguments.all())
            return Unknown.TAINTED
        is_mutable = any(isinstance(option, list | set | dict) for option in options(receiver))
        # Within a larger expression, the call may be made once, never, or for each of some items.
        is_made_once = func is self.callee_of_the_statement and not arguments.keywords
        if is_mutable and method in operations.UPDATING_METHODS and is_made_once:
            self.aliases.share(arguments.positional)
            new = operations.updated(receiver, method, self.charged(arguments.positional))
            self.update(func.value, receiver, new, scope, frame)
            if Unknown.TAINTED not in options(new):
                return None
        if receiver is Unknown.TAINTED:  # It may be a library that ctypes or cffi has opened.
            result = self.resolve(f".{method}()")
            if not isinstance(result, ImportedName):
                return result
        self.hand_over(tainted(receiver))
        if method not in IMPORTERS + LIBRARY_OPENERS:
            # Any object may merely keep a name, so it is not certain to be loaded.
            self.note_use(Use(f".{method}", _numbers(arguments)))
            self.escape(arguments.all())
            if method not in _LOGGING_METHODS:
                self.aliases.outdate(arguments.all())
                self.may_raise_unseen(scope, frame)
        else:
            self._call_unknown(f".{method}", arguments, scope, frame)
        return Unknown.TAINTED if is_mutable else unknown_from(receiver, *arguments.all())

    def _call_by_name(self, name: str, arguments: Arguments, scope: Scope, frame: Frame) -> Value:
        """Call a built-in function, or one of another package or of a binary."""
        first = arguments.positional[0] if arguments.positional else None
        if name in ("open", "pathlib.Path") and first == facts.PROC_CPUINFO:
            text = self.surroundings.resolve(facts.PROC_CPUINFO)
            return _opened(text, arguments) if name == "open" else text
        if name in _REACHING_ALL_GLOBALS:
            _taint_all_globals(scope, frame)
        if name in _EXITS:
            return RAISES
        if name == "os.getenv":
            return operations.call_method(self.resolve("os.environ"), "get", arguments.all())
        if not arguments.keywords:
            result = operations.call_builtin(name, arguments.positional)
            if result is not operations.NOT_MODELLED:
                return result
        result = self.resolve(f"{name}()")
        if not isinstance(result, ImportedName):
            if arguments.all():  # It may take none.
                self.may_raise_unseen(scope, frame)
            return result
        if name.endswith(IMPORTERS) and isinstance(first, str) and self.is_refused(first, frame):
            return RAISES
        if not name.startswith(_HARMLESS):
            self._call_unknown(name, arguments, scope, frame)
        if facts.is_system_function(name):
            return unknown_from(Unknown.FROM_THE_SYSTEM, *arguments.all())
        # A test for an attribute, as in `hasattr(sys, "frozen")`, tells the version or the system.
        if name in ("hasattr", "getattr") and first in (ImportedName("sys"), ImportedName("os")):
            return Unknown.FROM_THE_SYSTEM
        return Unknown.TAINTED

    def _call_unknown(self, name: str, arguments: Arguments, scope: Scope, frame: Frame) -> None:
        """Note what a call that is not evaluated may load."""
        self.note_use(Use(name, _numbers(arguments)))
        for argument in arguments.all():
            self.hand_over(argument)
        if not (arguments.positional and name.endswith(IMPORTERS + LIBRARY_OPENERS)):
            self.may_raise_unseen(scope, frame)  # As `open` does for a file that is missing.
            return
        target = arguments.positional[-1 if name.endswith(MODULE_OPENERS) else 0]
        for text in options(as_text(target)):
            stem = _stem_loaded_by(name, text if isinstance(text, str) else text.hole)
            if Unknown.TAINTED.hole in stem or Unknown.FROM_THE_SYSTEM.hole in stem:
                self.observations.computed_stems.add(stem)
            if self.surroundings.ships(stem):
                self.loads_so_far += 1
            else:
                self.may_raise(scope, frame)


@lru_cache(maxsize=64)
def _is_run_later(definition: Definition) -> bool:
    """Whether a call of a function only makes a generator or a coroutine."""
    kinds = ast.Yield | ast.YieldFrom | ast.AsyncFunctionDef
    return any(isinstance(node, kinds) for node in ast.walk(definition))


def _numbers(arguments: Arguments) -> tuple[int, ...]:
    return tuple(argument for argument in arguments.positional if isinstance(argument, int))


def _taint_all_globals(scope: Scope, frame: Frame) -> None:
    variables = scope if frame.is_top_level else frame.globals.variables
    for name, value in variables.items():
        if is_known(value) and not name.startswith("__"):
            frame.globals.set_from_a_function(name, Unknown.TAINTED)


def _opened(text: Value, arguments: Arguments) -> Value:
    """What `open` gives for a file with some contents. Only reading it as text is modelled."""
    modes = [*arguments.positional[1:2], arguments.keywords.get("mode", "r")]
    is_read_as_text = all(mode in ("r", "rt") for mode in modes)
    return OpenFile(text) if is_read_as_text and isinstance(text, str) else Unknown.TAINTED


def _stem_loaded_by(loader: str, name: str) -> str:
    """`_core` for `import_module("x._core")`, and `libx` for `CDLL("lib/libx.so.1")`."""
    if loader.endswith(IMPORTERS):
        return name.rpartition(".")[2]
    return re.split(r"[/\\]", name)[-1].partition(".")[0]
