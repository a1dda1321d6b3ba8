"""Evaluates Python expressions."""

import ast
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from simdwheel.verify.audit.python import operations
from simdwheel.verify.audit.python.evaluator import Evaluator
from simdwheel.verify.audit.python.facts import Environ
from simdwheel.verify.audit.python.state import (
    Frame,
    Scope,
    Use,
)
from simdwheel.verify.audit.python.values import (
    CONTAINERS,
    FileText,
    ImportedName,
    LazySequence,
    Unknown,
    Value,
    compute,
    for_each_option,
    has_tainted_choice,
    is_known,
    join,
    options,
    rearrange,
    tainted,
    truth,
    unknown_from,
)

_LONGEST_SPREAD = 1000  # `a = [*a, *a]` doubles at each step.

Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp


def is_tainted(condition: Value) -> bool:
    """Whether the CPU may decide a condition in a way that is not known."""
    truths = for_each_option(truth, condition)
    return Unknown.TAINTED in options(truths) or has_tainted_choice(truths)


def outcomes(condition: Value) -> list[bool]:
    """The ways that a condition may go."""
    truths = {truth(option) for option in options(condition)}
    return [outcome for outcome in (True, False) if truths - {not outcome}]


def items_of(iterable: Value) -> list[Value] | None:
    """What a loop over a value takes, or None if that is not known."""
    if isinstance(iterable, FileText):
        return list(iterable.splitlines(keepends=True))
    if isinstance(iterable, set | frozenset):
        return sorted(iterable, key=repr)  # A set's own order changes from run to run.
    return list(iterable) if isinstance(iterable, CONTAINERS) else None


def rotations(items: list[Value]) -> list[list[Value]]:
    """Orders that stand for all those of a set. Each item is first in one, and last in another."""
    return [items[first:] + items[:first] for first in range(len(items))] or [items]


class ExpressionEvaluator(Evaluator, ABC):
    """Evaluates expressions, but for calls."""

    @abstractmethod
    def evaluate_call(self, call: ast.Call, scope: Scope, frame: Frame) -> Value:
        """What a call returns."""

    def _resolved(self, value: Value) -> Value:
        return self.resolve(value.dotted) if isinstance(value, ImportedName) else value

    def resolve(self, dotted: str) -> Value:
        """What a name outside this file stands for. Others may refer to that too."""
        value = self.surroundings.resolve(dotted)
        self.aliases.share(value)
        return self.aliases.read(value)

    def update(self, holder: ast.expr, old: Value, new: Value, scope: Scope, frame: Frame) -> None:
        """Model a change to the container `old`, which an expression gave, that leaves it `new`."""
        is_exact = self.aliases.has_one_owner(old) and Unknown.TAINTED not in options(new)
        if not (isinstance(holder, ast.Name) and is_exact):
            self.aliases.outdate(old)
            self.escape(tainted(new))
            return
        self.aliases.replace(old)
        if holder.id not in scope and not frame.is_top_level:  # A function can change a global one.
            frame.declared_global.add(holder.id)
        self.set_variable(holder.id, new, scope, frame)

    def assign(self, target: ast.expr, value: Value, scope: Scope, frame: Frame) -> None:
        """`target = value`."""
        match target:
            case ast.Name(name):
                self.set_variable(name, value, scope, frame)
            case ast.Tuple(parts) | ast.List(parts):
                if any(isinstance(part, ast.Starred) for part in parts):
                    self.hand_over(tainted(value))
                    self.skip(target, scope, frame)
                    return
                for index, part in enumerate(parts):
                    self.assign(part, rearrange(operator.itemgetter(index), value), scope, frame)
            case ast.Subscript(container, key):
                self.escape(tainted(value))
                old, index = self.evaluate_all([container, key], scope, frame)
                self.aliases.share(self.charged(value))
                if isinstance(old, Environ):  # It already has each variable that may be set.
                    return
                new = rearrange(lambda mapping, at: {**mapping, at: value}, old, index)
                self.update(container, old, new if is_known(index) else tainted(new), scope, frame)
            case _:
                self.hand_over(tainted(value))

    # Expressions

    def evaluate(self, node: ast.expr, scope: Scope, frame: Frame) -> Value:
        """The value of an expression."""
        self.take_a_step()
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name):
                return self._resolved(self.variable(name, scope, frame))
            case ast.Attribute(holder, name):
                return self.attribute(self.evaluate(holder, scope, frame), name)
            case ast.Call():
                return self.evaluate_call(node, scope, frame)
            case ast.Subscript():
                item = self._subscript(node, scope, frame)
                if Unknown.TAINTED in options(item):  # It may be a KeyError.
                    self.may_raise_unseen(scope, frame)
                return item
            case ast.BoolOp(op, parts):
                return self._and_or(op, parts, lambda part: self.evaluate(part, scope, frame))
            case ast.IfExp():
                return self._conditional(node, scope, frame)
            case ast.UnaryOp(op, operand):
                return self.operate(op, [self.evaluate(operand, scope, frame)])
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self.operate(op, self.evaluate_all([left, right], scope, frame))
        return self._display(node, scope, frame)

    def evaluate_all(self, nodes: Sequence[ast.expr], scope: Scope, frame: Frame) -> list[Value]:
        """The values of some expressions, with each `*sequence` spread out if it is known."""
        values = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                values.append(self.evaluate(node, scope, frame))
                continue
            sequence = self.evaluate(node.value, scope, frame)
            if (items := items_of(sequence)) is None or len(items) > _LONGEST_SPREAD:
                self.escape(tainted(sequence))
                self.aliases.outdate_contents(sequence)
                items = [Unknown.TAINTED]
            values += items
        return values

    def attribute(self, holder: Value, name: str) -> Value:
        """`holder.name`."""
        # archspec's CPU is modelled as the set of its features.
        if isinstance(holder, frozenset) and name == "features":
            return holder
        if isinstance(holder, ImportedName):
            self.note_use(Use(f"{holder.dotted}.{name}"))
            if self.surroundings.imports_on_demand(holder.dotted):
                self.escape(tainted(f"{holder.dotted}.{name}"))
            return self.resolve(f"{holder.dotted}.{name}")
        self.note_use(Use(f".{name}"))
        self.aliases.outdate(holder)  # As in `add = names.append`.
        return unknown_from(holder)

    def _subscript(self, node: ast.Subscript, scope: Scope, frame: Frame) -> Value:
        container = self.evaluate(node.value, scope, frame)
        if isinstance(node.slice, ast.Slice):
            bounds = (node.slice.lower, node.slice.upper, node.slice.step)
            given = [bound and self.evaluate(bound, scope, frame) for bound in bounds]
            if all(map(is_known, given)):
                return rearrange(operator.itemgetter(slice(*given)), container)
            index: Value = unknown_from(*given)
        else:
            index = self.evaluate(node.slice, scope, frame)
        if isinstance(container, Environ):
            is_set = isinstance(index, str) and index in container
            return Unknown.TAINTED if is_set else Unknown.FROM_THE_USER
        if not is_known(index):
            self.escape(container)
            self.aliases.outdate_contents(container)
        return rearrange(operator.getitem, container, index)

    def operate(self, op: ast.AST, operands: Sequence[Value]) -> Value:
        """The result of an operator. Operands escape if the result does not keep track of them."""
        keeps_parts = operations.builds_text(op, operands) or operations.concatenates_sequences(
            op, operands
        )
        if isinstance(op, ast.operator) and not keeps_parts:
            are_known = all(is_known(option) for value in operands for option in options(value))
            if not (are_known and operations.is_modelled(op)):
                self.escape(list(operands))
        return operations.operate(op, operands)

    def condition(self, node: ast.expr, scope: Scope, frame: Frame) -> Value:
        """The value of an expression of which only the truth matters."""
        match node:
            case ast.BoolOp(op, parts):
                return self._and_or(op, parts, lambda part: self.condition(part, scope, frame))
            case ast.UnaryOp(ast.Not() as op, operand):
                return self.operate(op, [self.condition(operand, scope, frame)])
        outcome = for_each_option(truth, self.evaluate(node, scope, frame))
        if is_tainted(outcome):
            self.observations.tainted_conditions.add(node)
        return outcome

    def _and_or(
        self, op: ast.boolop, parts: Sequence[ast.expr], evaluate: Callable[[ast.expr], Value]
    ) -> Value:
        """`a and b and ...`, or the same with `or`."""
        first = evaluate(parts[0])
        goes_on_if = isinstance(op, ast.And)
        if len(parts) == 1 or goes_on_if not in outcomes(first):
            return first
        with self.uncertain_if(is_tainted(first)):
            rest = self._and_or(op, parts[1:], evaluate)
        # `unknown and False` is false, and `unknown or True` is true, whatever the unknown is.
        is_flag = isinstance(rest, int | None) and rest in (0, 1, None)
        if isinstance(first, Unknown | ImportedName) and is_flag and bool(rest) != goes_on_if:
            return rest
        stopping = [option for option in options(first) if truth(option) is not goes_on_if]
        return join(*stopping, rest, is_choice_tainted=is_tainted(first)) if stopping else rest

    def _conditional(self, node: ast.IfExp, scope: Scope, frame: Frame) -> Value:
        """`a if test else b`."""
        condition = self.condition(node.test, scope, frame)
        sides = [node.body if outcome else node.orelse for outcome in outcomes(condition)]
        with self.uncertain_if(is_tainted(condition)):
            results = self.evaluate_all(sides, scope, frame)
        return join(*results, is_choice_tainted=is_tainted(condition))

    def _display(self, node: ast.expr, scope: Scope, frame: Frame) -> Value:
        """An f-string or a container that is written out. Any other syntax is skipped."""
        match node:
            case ast.JoinedStr(parts):
                return operations.concatenate(self.evaluate_all(parts, scope, frame))
            case ast.FormattedValue(part, conversion, None) if conversion in (-1, ord("s")):
                return self.evaluate(part, scope, frame)
            case ast.List(parts):
                return self.charged(self.evaluate_all(parts, scope, frame))
            case ast.Tuple(parts):
                return self.charged(tuple(self.evaluate_all(parts, scope, frame)))
            case ast.Set(parts):
                return compute(set, self.evaluate_all(parts, scope, frame))
            case ast.Dict(keys, parts) if None not in keys:
                names = self.evaluate_all([key for key in keys if key], scope, frame)
                values = self.charged(self.evaluate_all(parts, scope, frame))
                if is_known(names):
                    return compute(lambda known: dict(zip(known, values, strict=True)), names)
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
                return self._comprehension(node, scope, frame)
        return self.skip(node, scope, frame)

    def _comprehension(self, node: Comprehension, scope: Scope, frame: Frame) -> Value:
        """A comprehension, as a list or set. It is skipped unless all its turns are known."""
        if any(isinstance(part, ast.NamedExpr) for part in ast.walk(node)):
            return self.skip(node, scope, frame)
        iterables = self.evaluate(node.generators[0].iter, scope, frame)
        results: list[list[Value]] = []
        keeps_order = not isinstance(node, ast.SetComp)
        for iterable in options(iterables):
            turns = self._turns(iterable, node.generators, scope, frame)
            if turns is None:
                return self.skip(node, scope, frame)
            items = self.charged([self.evaluate(node.elt, turn, frame) for turn in turns])
            has_any_order = keeps_order and operations.has_no_fixed_order(iterable)
            results += rotations(items) if has_any_order else [items]
        lists = join(*results, is_choice_tainted=has_tainted_choice(iterables))
        if isinstance(node, ast.GeneratorExp):
            return rearrange(lambda items: LazySequence(items, (iterables,)), lists)
        return compute(set, lists) if isinstance(node, ast.SetComp) else lists

    def _turns(
        self, iterable: Value, loops: Sequence[ast.comprehension], scope: Scope, frame: Frame
    ) -> list[Scope] | None:
        """The scope of each turn of nested loops, of which the first goes over `iterable`."""
        if (items := items_of(iterable)) is None:
            return None
        loop, *inner_loops = loops
        turns = []
        for item in items:
            turn = dict(scope)
            self.assign(loop.target, item, turn, frame)
            filters = self.evaluate_all(loop.ifs, turn, frame)
            if not is_known(filters):
                return None
            if all(filters) and inner_loops:
                inner_iterable = self.evaluate(inner_loops[0].iter, turn, frame)
                inner_turns = self._turns(inner_iterable, inner_loops, turn, frame)
                if inner_turns is None:
                    return None
                turns += inner_turns
            elif all(filters):
                turns.append(turn)
        return turns
