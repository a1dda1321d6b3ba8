"""Finds the modules that a file can do without, as it catches the error of importing them."""

import ast

_CATCHING_IT = {"ImportError", "Exception", "BaseException"}


def _imports_in(code: list[ast.stmt], stem: str) -> set[ast.AST]:
    """The statements that import a module, or something from it."""
    found: set[ast.AST] = set()
    for node in (node for statement in code for node in ast.walk(statement)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [alias.name for alias in node.names] + [getattr(node, "module", None) or ""]
            if any(stem in name.split(".") for name in names):
                found.add(node)
    return found


def _falls_back(handler: ast.ExceptHandler) -> bool:
    """Whether a handler takes an ImportError, and raises no other."""
    caught = ast.walk(handler.type) if handler.type else [ast.Name("BaseException")]
    takes_it = any(isinstance(node, ast.Name) and node.id in _CATCHING_IT for node in caught)
    return takes_it and not any(isinstance(node, ast.Raise) for node in ast.walk(handler))


def is_optional_in(tree: ast.Module, stem: str) -> bool:
    """Whether a file imports a module, and has a fallback wherever it does."""
    guarded: set[ast.AST] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Try) and any(map(_falls_back, node.handlers)):
            guarded |= _imports_in(node.body, stem)
    return bool(guarded) and guarded == _imports_in(tree.body, stem)
