"""Models of the operators, built-in functions and methods that load nothing.

Each model takes abstract values. Only the functions that are listed here are ever really called,
and only on strings, numbers and containers.
"""

import ast
import copy
import operator
from collections.abc import Callable, Sequence
from typing import Any

from simdwheel.verify.audit.python import facts
from simdwheel.verify.audit.python.values import (
    FileText,
    Unknown,
    Value,
    as_text,
    compute,
    is_known,
    options,
    rearrange,
    unknown_from,
)

NOT_MODELLED = object()
"""What a model returns for a call that it does not know."""


def _is_identical(first: Value, second: Value, *, expected: bool = True) -> Value:
    """Whether two equal strings or containers are one object is not modelled."""
    is_settled = (
        isinstance(first, bool | None) or isinstance(second, bool | None) or first != second
    )
    return (first is second) == expected if is_settled else Unknown.TAINTED


_WIDEST_SHIFT = 256  # `1 << 10**10` would fill the memory.
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.RShift: operator.rshift,
    ast.LShift: lambda number, count: number << min(count, _WIDEST_SHIFT),
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: _is_identical,
    ast.IsNot: lambda first, second: _is_identical(first, second, expected=False),
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, container: item in container,
    ast.NotIn: lambda item, container: item not in container,
}
# A path is modelled as its text, so `/` joins two.
_TEXT_OPERATORS: dict[type[ast.AST], Callable[[str, str], str]] = {
    ast.Add: operator.add,
    ast.Div: "{}/{}".format,
    ast.Mod: lambda template, text: template.replace("%s", text, 1),
}

_COMPUTING_BUILTINS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        all,
        any,
        bool,
        int,
        len,
        max,
        min,
        sorted,
        set,
        frozenset,
        dict,
        enumerate,
        zip,
    )
}
_REARRANGING_BUILTINS: dict[str, Callable[..., Any]] = {
    "list": list,
    "tuple": tuple,
    "reversed": reversed,
}
_KEEPING_THE_ORDER = ("list", "tuple", "enumerate", "zip")
_PATH_BUILDERS = (
    *("pathlib.Path", "os.fspath"),
    *("os.path.join", "os.path.abspath", "os.path.realpath", "os.path.normpath"),
)

_COMPUTING_METHODS = frozenset(
    (
        *("lower", "upper", "strip", "lstrip", "rstrip", "split", "splitlines", "partition"),
        *("startswith", "endswith", "find", "count", "decode", "encode", "keys", "copy"),
        *("issubset", "issuperset", "isdisjoint", "intersection", "union"),
    )
)
_REARRANGING_METHODS = frozenset(("get", "items", "values"))
_PATH_METHODS = frozenset(("joinpath", "resolve", "absolute", "as_posix"))
_FILE_TESTS = frozenset(("exists", "is_file", "is_dir"))
READING_METHODS = _COMPUTING_METHODS | _REARRANGING_METHODS
UPDATING_METHODS = frozenset(("add", "append", "extend", "insert", "update", "discard", "remove"))


def _may_be_text(value: Value) -> bool:
    return any(isinstance(option, str) for option in options(value))


def has_no_fixed_order(value: Value) -> bool:
    """Whether a value may be a set, whose order changes from run to run."""
    return any(isinstance(option, set | frozenset) and len(option) > 1 for option in options(value))


def builds_text(op: ast.AST, operands: Sequence[Value]) -> bool:
    """Whether an operator puts a string or a path together."""
    return type(op) in _TEXT_OPERATORS and any(map(_may_be_text, operands))


def concatenates_sequences(op: ast.AST, operands: Sequence[Value]) -> bool:
    """Whether an operator is the `+` of two lists or tuples."""
    return isinstance(op, ast.Add) and all(isinstance(value, list | tuple) for value in operands)


def is_modelled(op: ast.AST) -> bool:
    """Whether `operate` can work out an operator on known operands."""
    return type(op) in _OPERATORS


def _is_spelt_in(part: Value, text: Value) -> bool:
    """Whether a string holds another, whatever lies in its holes."""
    return isinstance(part, str) and isinstance(text, str) and is_known(part) and part in text


def operate(op: ast.AST, operands: Sequence[Value]) -> Value:
    """The result of a unary, binary or comparing operator."""
    if builds_text(op, operands):
        return rearrange(_TEXT_OPERATORS[type(op)], *map(as_text, operands))
    if isinstance(op, ast.In | ast.NotIn) and _is_spelt_in(*operands):
        return isinstance(op, ast.In)
    if isinstance(op, ast.In | ast.NotIn) and facts.may_hold_more(operands[1], operands[0]):
        return Unknown.TAINTED
    if isinstance(op, ast.In | ast.NotIn) and isinstance(operands[1], facts.Environ):
        return compute(_OPERATORS[type(op)], operands[0], ())
    if concatenates_sequences(op, operands):
        return rearrange(operator.add, *operands)
    if is_modelled(op):
        return compute(_OPERATORS[type(op)], *operands)
    return unknown_from(*operands)


def concatenate(parts: Sequence[Value], separator: str = "") -> Value:
    """A string of some parts, with a hole for each that is not known."""
    return rearrange(lambda *texts: separator.join(texts), *map(as_text, parts))


def call_builtin(name: str, arguments: Sequence[Value]) -> Value:
    """The result of a built-in function, or of one that builds a path."""
    if name == "str" and arguments:
        return as_text(arguments[0])
    if name in _KEEPING_THE_ORDER and any(map(has_no_fixed_order, arguments)):
        return NOT_MODELLED
    if name in _COMPUTING_BUILTINS:
        return compute(_COMPUTING_BUILTINS[name], *arguments)
    if name in _REARRANGING_BUILTINS:
        return rearrange(_REARRANGING_BUILTINS[name], *arguments)
    if name in _PATH_BUILDERS:
        return concatenate(arguments, "/")
    return NOT_MODELLED


def _format(template: str, arguments: Sequence[Value]) -> Value:
    """`str.format`, for a template whose fields are all `{}`."""
    first, *others = template.split("{}")
    if len(others) != len(arguments):
        return NOT_MODELLED
    parts = [first]
    for argument, text in zip(arguments, others, strict=True):
        parts += [argument, text]
    return concatenate(parts)


def _is_one_sequence(arguments: Sequence[Value]) -> bool:
    return len(arguments) == 1 and isinstance(arguments[0], list | tuple)


def call_method(receiver: Value, method: str, arguments: Sequence[Value]) -> Value:
    """The result of a method that leaves its object as it is."""

    def call(option: Value, *rest: Value) -> Value:
        return getattr(option, method)(*rest)

    if isinstance(receiver, FileText):
        if method == "read_text" or (method == "read" and not arguments):
            return str(receiver)
        if method == "readlines" and not arguments:
            return receiver.splitlines(keepends=True)
        return Unknown.FROM_THE_SYSTEM if method in (*_FILE_TESTS, "close") else Unknown.TAINTED
    if method in _COMPUTING_METHODS:
        return compute(call, receiver, *arguments)
    if method in _REARRANGING_METHODS:
        return rearrange(call, receiver, *arguments)
    if method == "format" and isinstance(receiver, str):
        return _format(receiver, arguments)
    if method == "join" and isinstance(receiver, str) and _is_one_sequence(arguments):
        return concatenate(arguments[0], receiver)
    if method in _PATH_METHODS:
        return concatenate([receiver, *arguments], "/")
    if method in _FILE_TESTS:
        return unknown_from(receiver, Unknown.FROM_THE_SYSTEM)
    return NOT_MODELLED


def updated(container: Value, method: str, arguments: Sequence[Value]) -> Value:
    """A copy of a container, after one of `UPDATING_METHODS`."""

    def update(option: Value, *rest: Value) -> Value:
        new = copy.copy(option)
        getattr(new, method)(*rest)
        return new

    return rearrange(update, container, *arguments)
