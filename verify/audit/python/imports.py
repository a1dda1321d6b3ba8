"""Evaluates import statements."""

import ast
import sys

from simdwheel.verify.audit.python.calls import CallEvaluator
from simdwheel.verify.audit.python.sources import absolute_module
from simdwheel.verify.audit.python.state import (
    Frame,
    Scope,
    Use,
)
from simdwheel.verify.audit.python.values import (
    ImportedName,
    is_known,
    join,
)


class ImportEvaluator(CallEvaluator):
    """Adds imports to the evaluation of expressions and calls."""

    def run_import(self, node: ast.Import | ast.ImportFrom, scope: Scope, frame: Frame) -> bool:
        """Bind the names, whose modules are evaluated only on use. False if it always raises."""
        base, is_from = "", False
        if isinstance(node, ast.ImportFrom):
            base = absolute_module(node.module or "", node.level, frame.globals.package)
            is_from = True
        for alias in node.names:
            dotted = f"{base}.{alias.name}".lstrip(".")
            if self.is_refused(base, frame) or self.is_refused(dotted, frame):
                return False
            self.escape(dotted)
            if self._runs_another_file(base, frame) or self._runs_another_file(dotted, frame):
                self._show_globals(scope, frame)
            if alias.name == "*":
                self._import_everything(base, scope, frame)
            self.note_use(Use(dotted))
            if self.open_tries and self._may_be_missing(base or dotted, dotted, scope, frame):
                self.may_raise(scope, frame)
            self.loads_so_far += self.surroundings.ships(dotted.partition(".")[0])
            # `import a.b` binds a, where `import a.b as c` binds a.b.
            meaning = dotted if is_from or alias.asname else dotted.partition(".")[0]
            variable = alias.asname or alias.name.partition(".")[0]
            self.set_variable(variable, ImportedName(meaning), scope, frame)
        return True

    def _runs_another_file(self, module: str, frame: Frame) -> bool:
        is_under_way = f"{frame.globals.name}.".startswith(f"{module}.")
        return not is_under_way and self.surroundings.is_python(module)

    def _show_globals(self, scope: Scope, frame: Frame) -> None:
        """In a circular import, the other file reads the globals as they are at this moment."""
        seen = frame.globals.seen_by_imports
        for name, value in (scope if frame.is_top_level else {}).items():
            if is_known(value):
                seen[name] = join(seen.get(name, value), value, is_choice_tainted=True)

    def _import_everything(self, module: str, scope: Scope, frame: Frame) -> None:
        """`from module import *` may replace each variable that the module has too."""
        for name in [name for name in scope if not name.startswith("__")]:
            if (value := self.resolve(f"{module}.{name}")) != ImportedName(f"{module}.{name}"):
                either = join(scope[name], value, is_choice_tainted=True)
                self.set_variable(name, either, scope, frame)

    def _may_be_missing(self, module: str, dotted: str, scope: Scope, frame: Frame) -> bool:
        """Whether an import is of another package, or of something that this one does not ship."""
        top, stem = module.partition(".")[0], module.rpartition(".")[2]
        if top in sys.stdlib_module_names:
            return False
        if top != frame.globals.package.partition(".")[0] or not self.surroundings.ships(stem):
            return True
        # `from package import name` takes a module, or else a variable of its __init__.py.
        name = dotted.rpartition(".")[2]
        if not self.surroundings.ships_folder(stem) or self.surroundings.ships(name):
            return False
        is_unbound = self.surroundings.resolve(dotted) == ImportedName(dotted)
        return is_unbound and name != "*" and name not in scope
