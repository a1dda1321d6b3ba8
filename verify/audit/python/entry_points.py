"""Finds the functions of a file that may lead to a binary, and tells who calls them."""

import ast
from collections.abc import Iterator
from functools import cached_property

from simdwheel.verify.audit.python.facts import IMPORTERS, LIBRARY_OPENERS, ends_in_a_feature
from simdwheel.verify.audit.python.sources import Sources, words_in
from simdwheel.verify.audit.python.state import Definition, Globals
from simdwheel.verify.audit.python.values import ImportedName, Value, leaves


def _spells(value: Value, word: str) -> bool:
    """Whether a string or an imported name in a value holds a word."""
    for leaf in leaves(value):
        text = leaf.dotted if isinstance(leaf, ImportedName) else leaf
        if isinstance(text, str) and word in text:
            return True
    return False


def _functions_in(node: ast.AST) -> Iterator[Definition]:
    """The functions of a module, without its methods and nested functions."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Definition):
            yield child
        elif isinstance(child, ast.If | ast.Try | ast.ExceptHandler | ast.With):
            yield from _functions_in(child)


class EntryPoints:
    """The functions of one file, as ways to the module or library that has some stem."""

    def __init__(self, sources: Sources, path: str, stem: str, module: Globals) -> None:
        self._sources, self._path = sources, path
        self._tree = sources.tree(path)
        self._lines = sources.texts[path].splitlines()
        # Only the last word is looked for, as the name may be put together.
        self._ending = stem.rpartition("_")[2]
        self._clues = {
            name for name, value in module.variables.items() if _spells(value, self._ending)
        }
        """The names through which a function may get to the binary."""
        if ends_in_a_feature(sources.arch, stem):
            self._clues.update(IMPORTERS, LIBRARY_OPENERS)
        others = set(_functions_in(self._tree))
        while leading := set(filter(self.may_lead_to_the_binary, others)):
            self._clues.update(definition.name for definition in leading)
            others -= leading

    def may_lead_to_the_binary(self, definition: Definition) -> bool:
        """Whether a function names the binary, or names something that leads to it."""
        text = b"\n".join(self._lines[definition.lineno - 1 : definition.end_lineno])
        is_named = self._ending.encode(errors="replace") in text
        return is_named or not self._clues.isdisjoint(words_in(text))

    @cached_property
    def _called_here(self) -> set[str]:
        calls = (node for node in ast.walk(self._tree) if isinstance(node, ast.Call))
        return {call.func.id for call in calls if isinstance(call.func, ast.Name)}

    def is_for_users(self, definition: Definition) -> bool:
        """Whether a function is at the top of the file, and the file itself never calls it."""
        return definition in self._tree.body and definition.name not in self._called_here

    def may_have_outside_callers(self, definition: Definition) -> bool:
        """Whether this file never calls a function, or a file that mentions this one names it."""
        if definition.name not in self._called_here:
            return True
        name = definition.name.encode()
        for importer in self._sources.mentioning(self._path):
            text = self._sources.texts[importer]
            if name in text and definition.name in words_in(text):
                return True
        return False
