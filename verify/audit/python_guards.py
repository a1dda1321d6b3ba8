"""Reads the Python that loads a binary, to see whether it checks the CPU first. Nothing is run."""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from simdwheel.levels import LEVELS, Level

# Words that name a feature, under the highest level that a check of it can stand for.
_FEATURES = {
    "avx512": r"avx_?-?512|x86.64.v4|skylake.?x",
    "avx2": r"avx2|(?<![a-z])fma3?(?![a-z])|bmi2|x86.64.v3|haswell",
    "avx": r"avx(?![_-]?\d)",
    "sse4": r"sse4|ssse3|popcnt|clmul|aes_?ni|sha_?ni|x86.64.v2",
    "sve2": r"sve2",
    "sve": r"(?<![a-z])sve(?![a-z\d])",
    "armv8.2": r"asimddp|asimdhp|dotprod|i8mm",
    "armv8.1": r"atomics|(?<![a-z])lse(?![a-z])",
}
# Signs that a file asks the machine, and not only a setting.
_ASKS = re.compile(
    rb"(?i)cpu_?(info|id|feature|flag|support)|feature_?detect|sysctl|hwcap|ProcessorFeature"
)
_LONGEST_CHAIN = 4


@dataclass(frozen=True)
class _Check:
    """A condition that holds where a statement runs."""

    test: ast.expr
    holds: bool


def _stem(path: str) -> str:
    file = PurePosixPath(path)
    return file.parent.name if file.name == "__init__.py" else file.name.partition(".")[0]


def _spellings(path: str) -> list[str]:
    """A module's name, and any ending that names a CPU, as in `import_module(name + "_avx2")`."""
    stem = _stem(path)
    ending = re.search(r"(?<=.)[_-][^_-]+$", stem)
    special = ending and any(re.search(words, ending[0].lower()) for words in _FEATURES.values())
    return [stem, ending[0]] if ending and special else [stem]


def _leaves(body: Sequence[ast.stmt]) -> bool:
    """Whether a block carries on elsewhere. Raising is a refusal, and so no fallback."""
    return bool(body) and isinstance(body[-1], ast.Return | ast.Continue | ast.Break)


def _places(node: ast.AST, checks: tuple[_Check, ...]) -> Iterator[tuple[str, tuple[_Check, ...]]]:
    """Each imported name and each string under `node`, with the conditions that lead to it."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        for name in (getattr(node, "module", ""), *(alias.name for alias in node.names)):
            yield name or "", checks
    elif isinstance(node, ast.Constant):
        if isinstance(node.value, str) and not re.search(r"\s", node.value):
            yield node.value, checks
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for field, value in ast.iter_fields(node):
            inner = checks
            if isinstance(node, ast.If | ast.IfExp) and field != "test":
                refuses = isinstance(node, ast.If) and any(
                    isinstance(statement, ast.Raise) for statement in node.orelse
                )
                inner += () if refuses else (_Check(node.test, field == "body"),)
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    yield from _places(child, inner)
                if isinstance(child, ast.If) and _leaves(child.body):
                    inner += (_Check(child.test, False),)


def _vouches(test: ast.expr, holds: bool, level: Level, meanings: Mapping[str, str]) -> bool:
    """Whether a condition can turn out as `holds` only if a feature of `level` is present."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _vouches(test.operand, not holds, level, meanings)
    if isinstance(test, ast.BoolOp):
        combine = any if isinstance(test.op, ast.And) == holds else all
        return combine(_vouches(value, holds, level, meanings) for value in test.values)
    if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.NotIn | ast.NotEq):
        holds = not holds
    text = ast.unparse(test)
    text += " ".join(meanings.get(word, "") for word in re.findall(r"\w+", text))
    if re.search(r"environ|getenv", text):
        return False
    named = [LEVELS[name] for name, words in _FEATURES.items() if re.search(words, text.lower())]
    return holds and any(feature.covers(level) for feature in named)


def _meanings(tree: ast.AST) -> dict[str, str]:
    """For each variable and function, the text that gives it its value."""
    found: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign):
            for target in node.targets:
                if isinstance(target, ast.Name):
                    found[target.id] = f"{found.get(target.id, '')} {ast.unparse(node.value)}"
        elif isinstance(node, ast.FunctionDef):
            returns = (it.value for it in ast.walk(node) if isinstance(it, ast.Return) and it.value)
            found[node.name] = " " + " ".join(map(ast.unparse, returns))
    return found


class Loaders:
    """The Python files of one package."""

    def __init__(self, sources: Mapping[str, bytes]) -> None:
        self._sources = sources

    def _mentioning(self, path: str) -> list[str]:
        spellings = [it.encode(errors="replace") for it in _spellings(path)]
        word = re.compile(rb"(?<!\w)(" + b"|".join(map(re.escape, spellings)) + rb")(?!\w)")
        return [
            name
            for name, text in self._sources.items()
            if name != path and spellings[-1] in text and _is_used(name) and word.search(text)
        ]

    def mentions(self, path: str) -> bool:
        """Whether any Python file names a binary."""
        return bool(self._mentioning(path))

    def check_before(self, path: str, level: Level, chain: tuple[str, ...] = ()) -> str | None:
        """The file that checks for `level` before each load of `path`. None if one is unchecked."""
        if len(chain) > _LONGEST_CHAIN or path in chain:
            return None
        where = None
        for name in self._mentioning(path):
            try:
                checked = self._checked_in(name, set(_spellings(path)), level)
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                return None
            if checked is None:
                continue
            found = name if checked else self.check_before(name, level, (*chain, path))
            if found is None:
                return None
            where = where or found
        return where

    def _checked_in(self, name: str, spellings: set[str], level: Level) -> bool | None:
        """Whether every load of a module in one file is checked. None if the file has none."""
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(self._sources[name])
        loads = [
            checks
            for text, checks in _places(tree, ())
            if spellings & set(re.split(r"[./\\]", text))
        ]
        if not loads:
            return None
        if not all(loads) or not any(map(_ASKS.search, self._sources.values())):
            return False
        meanings = _meanings(tree)
        return all(
            any(_vouches(it.test, it.holds, level, meanings) for it in checks) for checks in loads
        )


def _is_used(path: str) -> bool:
    """Tests and build scripts are shipped now and then, but the package does not import them."""
    return not re.search(r"(?i)(^|/)((self)?tests?/|test_[^/]*$|setup\.py$)", path)
