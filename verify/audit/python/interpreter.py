"""Evaluates the statements of a package's Python for one CPU, and notes what it imports."""

import ast
import sys
from collections.abc import Callable, Iterable
from typing import Any

from simdwheel.verify.audit.python.expressions import Expressions
from simdwheel.verify.audit.python.state import Frame, Function, Scope
from simdwheel.verify.audit.python.values import (
    Name,
    OneOf,
    Text,
    Unknown,
    either,
    unknown_from,
)

_MOST_TURNS = 256


def _merged(scopes: Iterable[Scope | None]) -> Scope | None:
    found = [it for it in scopes if it is not None]
    names = {name for scope in found for name in scope}
    return (
        {name: either(*(it[name] for it in found if name in it)) for name in names}
        if found
        else None
    )


class Interpreter(Expressions):
    """Follows both sides of a condition that is not known."""

    def __init__(self, refuses: Callable[[str], bool], *others: Any) -> None:
        """`refuses` tells whether a module of the package raises on this CPU, and not on all."""
        super().__init__(*others)
        self._refuses = refuses
        self._tries = 0
        """How many `try` blocks are open."""

    def is_refused(self, module: str, frame: Frame) -> bool:
        package = frame.module["__package__"]
        module = package * module.startswith(".") + module
        has_begun = f"{package}.".startswith(f"{module}.")
        if found := self._tries > 0 and not has_begun and self._refuses(module):
            self.trace.attempts[module] = self.trace.attempts.get(module) or self._sure
        return found

    def module(self, tree: ast.Module, package: str) -> tuple[Scope, bool]:
        """A module's globals, and whether its import can succeed."""
        scope: Scope = {"__package__": package, "__name__": package, "__file__": Unknown.INPUT}
        frame, misses = Frame(scope), self._misses
        after = self._block(tree.body, scope, frame)
        self._misses = misses
        scope.update(after or {})
        return scope, after is not None

    def call(self, function: Function, given: list[Any], named: dict[str, Any]) -> Any:
        """What a function returns. None of the options are left if it always raises."""
        spec = function.tree.args
        names = [it.arg for it in spec.posonlyargs + spec.args]
        frame = Frame(function.module)
        defaults = zip(reversed(names), reversed(spec.defaults), strict=False)
        scope = dict.fromkeys(
            (it.arg for it in ast.walk(spec) if isinstance(it, ast.arg)), Unknown.OPAQUE
        )
        scope |= {name: self._value(it, {}, frame) for name, it in defaults}
        scope |= dict(zip(names, given, strict=False)) | named
        self._depth += 1
        ends = [self._block(function.tree.body, scope, frame), *frame.exits.get(ast.Return, [])]
        self._depth -= 1
        return (
            either(*(it.get("return") for it in ends if it is not None))
            if any(it is not None for it in ends)
            else OneOf(())
        )

    def enter(self, function: Function, *, public: bool) -> None:
        """Call a function as a user may. One that is not `public` may be called behind a check."""
        spec, frame = function.tree.args, Frame(function.module)
        defaults = [
            *[None] * (len(spec.posonlyargs + spec.args) - len(spec.defaults)),
            *spec.defaults,
            *spec.kw_defaults,
        ]
        unknown = Unknown.INPUT if public else Unknown.OPAQUE
        named = {
            it.arg: either(unknown, self._value(default, {}, frame)) if default else unknown
            for it, default in zip(
                spec.posonlyargs + spec.args + spec.kwonlyargs, defaults, strict=True
            )
        }
        sure = self._sure
        self._sure = sure and public
        self.load(self.call(function, [], named))
        self._sure = sure

    def _block(self, body: list[ast.stmt], scope: Scope | None, frame: Frame) -> Scope | None:
        for statement in body:
            if scope is None:
                break
            if self._depth == 0 or frame.module.get("__file__") is scope.get("__file__"):
                frame.module.update(scope if "__file__" in scope else {})
            scope = self._statement(statement, scope, frame)
        return scope

    def _may_be_missing(self, module: str, dotted: str, scope: Scope, frame: Frame) -> bool:
        """Whether an import is of another package, or of a module that this one does not ship."""
        if (top := module.partition(".")[0]) in sys.stdlib_module_names:
            return False
        stem, name = module.rpartition(".")[2], dotted.rpartition(".")[2]
        if top != frame.module["__package__"].partition(".")[0] or stem not in self._shipped:
            return True
        if not self._shipped[stem] or name in self._shipped or name in (*scope, "*"):
            return False
        return self._tries > 0 and self._member(self, dotted) is None

    def _import(self, node: ast.Import | ast.ImportFrom, scope: Scope, frame: Frame) -> bool:
        """Returns whether it can succeed."""
        base = getattr(node, "module", None) or ""
        if level := getattr(node, "level", 0):
            parents = frame.module["__package__"].split(".")
            base = ".".join(filter(None, [*parents[: len(parents) - level + 1], base]))
        for alias in node.names:
            dotted = f"{base}.{alias.name}".lstrip(".")
            if any(self.is_refused(it, frame) for it in (base, dotted)):
                return False
            self.load(dotted)
            if self._may_be_missing(base or dotted, dotted, scope, frame):
                self._misses += 1
                frame.exits.setdefault(ast.Raise, []).append(dict(scope))
            self.trace.uses.add((dotted, ""))
            whole = base or alias.asname
            scope[alias.asname or alias.name.partition(".")[0]] = Name(
                dotted if whole else dotted.partition(".")[0]
            )
        return True

    def _loop(self, node: ast.For | ast.While, scope: Scope | None, frame: Frame) -> Scope | None:
        assert scope is not None
        items = (
            self._value(node.iter, scope, frame) if isinstance(node, ast.For) else Unknown.OPAQUE
        )
        items = items.splitlines(keepends=True) if isinstance(items, Text) else items
        listed = list(items) if isinstance(items, list | tuple | set | frozenset | dict) else None
        known = listed is not None and len(listed) <= _MOST_TURNS
        self.load(None if known else items)
        outer, sure = [frame.exits.pop(it, []) for it in (ast.Break, ast.Continue)], self._sure
        self._sure = sure and (known or items is Unknown.INPUT)
        for item in listed or [] if known else [unknown_from(items)] * 2:
            if scope is not None:
                inner = dict(scope)
                if isinstance(node, ast.For):
                    self._assign(node.target, item, inner, frame)
                ends = [self._block(node.body, inner, frame), *frame.exits.pop(ast.Continue, [])]
                scope = _merged([*ends, None if known else scope])
        self._sure = sure
        scope = _merged([self._block(node.orelse, scope, frame), *frame.exits.pop(ast.Break, [])])
        frame.exits[ast.Break], frame.exits[ast.Continue] = outer
        return scope

    def _try(self, node: ast.Try, scope: Scope, frame: Frame) -> Scope | None:
        """A handler counts for what it loads. Its variables count after a `raise` or a miss."""
        outer, misses = frame.exits.pop(ast.Raise, []), self._misses
        self._tries += 1
        ends = [self._block([*node.body, *node.orelse], dict(scope), frame)]
        self._tries -= 1
        self._misses = misses if node.handlers else self._misses
        raised, sure = _merged(frame.exits.pop(ast.Raise, [])), self._sure
        self._sure = sure and ends[0] is None
        for handler in node.handlers:
            after = self._block(
                handler.body,
                dict(raised or scope),
                frame if raised is not None else Frame(frame.module),
            )
            if after and ends[0]:
                # One that imports or defines the same name in another way means the same by it.
                after |= {
                    name: usual
                    for name, usual in ends[0].items()
                    if isinstance(usual, Name) and isinstance(after.get(name), Name | Function)
                }
            ends.append(after if raised is not None else None)
        self._sure = sure
        frame.exits[ast.Raise] = outer + frame.exits.get(ast.Raise, [])
        return self._block(node.finalbody, _merged(ends), frame)

    def _statement(self, node: ast.stmt, scope: Scope, frame: Frame) -> Scope | None:
        misses = self._misses
        value = self._value(node.value, scope, frame) if getattr(node, "value", None) else None  # type: ignore[attr-defined]
        if self._misses != misses:
            frame.exits.setdefault(ast.Raise, []).append(dict(scope))
        if isinstance(node, ast.Import | ast.ImportFrom):
            value = None if self._import(node, scope, frame) else OneOf(())
        if isinstance(node, ast.Assert):
            value = (
                OneOf(())
                if list(self._sides(self._condition(node.test, scope, frame))) == [False]
                else None
            )
        if value == OneOf(()) or isinstance(
            node, ast.Return | ast.Raise | ast.Break | ast.Continue
        ):
            kind = ast.Raise if value == OneOf(()) else type(node)
            frame.exits.setdefault(kind, []).append(scope | {"return": value})
            return None
        match node:
            case ast.If(test, body, orelse):
                condition = self._condition(test, scope, frame)
                ends = {
                    it: self._block(body if it else orelse, dict(scope), frame)
                    for it in self._sides(condition)
                }
                if unknown_from(condition) is Unknown.OPAQUE and len(ends) == 2:
                    return self._after_doubt(list(ends.values()))
                return _merged(ends.values())
            case ast.For() | ast.While():
                return self._loop(node, scope, frame)
            case ast.Try():
                return self._try(node, scope, frame)
            case ast.With(items, body):
                for item in items:
                    self._assign(
                        item.optional_vars or ast.Name("_"),
                        self._value(item.context_expr, scope, frame),
                        scope,
                        frame,
                    )
                return self._block(body, scope, frame)
        self._bind(node, value, scope, frame)
        return scope

    def _bind(self, node: ast.stmt, value: Any, scope: Scope, frame: Frame) -> None:
        """A statement that does not branch. `value` is that of its expression."""
        match node:
            case ast.FunctionDef(name):
                scope[name] = Function(node, frame.module)
                self.trace.functions.append(scope[name])
            case ast.ClassDef():
                methods = (it for it in ast.walk(node) if isinstance(it, ast.FunctionDef))
                self.trace.functions += [Function(it, frame.module) for it in methods]
                self._unread(node, scope)
            case ast.Assign(targets):
                for target in targets:
                    self._assign(target, value, scope, frame)
            case ast.AnnAssign(target):
                self._assign(target, value, scope, frame)
            case ast.AugAssign(target, op):
                self._assign(
                    target,
                    self._operate(op, self._value(target, scope, frame), value),
                    scope,
                    frame,
                )
            case ast.Global(names):
                frame.module.update(dict.fromkeys(names, Unknown.OPAQUE))
            case ast.Expr() | ast.Pass() | ast.Import() | ast.ImportFrom():
                pass
            case _:
                self._unread(node, scope)

    def _after_doubt(self, ends: list[Scope | None]) -> Scope | None:
        """Whatever the two sides of an opaque condition leave different is opaque as well."""
        merged = _merged(ends)
        self._sure = self._sure and None not in ends
        same = ends[0] or ends[1] or {}
        return merged and {
            name: it if it is same.get(name) else either(it, Unknown.OPAQUE)
            for name, it in merged.items()
        }
