"""Reads matrix.yaml, and reports each mistake with its line."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from simdwheel.errors import UsageError, suggest
from simdwheel.matrix.base import Section
from simdwheel.matrix.model import Matrix
from simdwheel.text import read_text

S = TypeVar("S", bound=Section)

_MAX_NODES = 100_000  # Aliases can blow a small file up without bound.
_EXPECTED = {
    "missing": "this key is required",
    "dict_type": "expected 'key: value' lines here",
    "model_type": "expected 'key: value' lines here",
    "tuple_type": "expected a list here",
    "string_type": "expected one value here. Put quotes around text that holds ': ' or '['",
    "too_short": "this must not be empty",
    "string_too_short": "this must not be empty",
}


def shipped_matrix() -> Path:
    """The matrix.yaml that comes with simdwheel, in a wheel or in a checkout."""
    package = Path(__file__).parent.parent
    installed = package / "matrix.yaml"
    return installed if installed.exists() else package.parent / "matrix.yaml"


def local_matrix() -> Path | None:
    """The matrix file of the current folder, if it has one."""
    return next((name for name in map(Path, ("matrix.yaml", "matrix.yml")) if name.exists()), None)


def load_matrix(path: Path | None = None) -> Matrix:
    """Read a matrix file. None means ./matrix.yaml, or else the shipped one."""
    path = path or local_matrix() or shipped_matrix()
    root = _compose(path)
    data = _Reader(path).plain(root)
    try:
        return Matrix.model_validate(data, context={"path": path, "folder": path.parent})
    except ValidationError as error:
        mistakes = [(_keys(detail), _message(detail)) for detail in error.errors()]
        lines = [
            f"{path}:{_line(root, keys)}: {'.'.join(keys) or 'the file'}: {message}"
            for keys, message in mistakes
        ]
        raise UsageError("\n".join(lines)) from error


def policy_matrix(path: Path | None) -> Matrix | None:
    """The matrix whose policy applies. Without one, the policy saved with the evidence does."""
    path = path or local_matrix()
    return load_matrix(path) if path else None


def revised(section: S, **changes: Any) -> S:
    """A section with values from the command line, checked as those in a file are."""
    given = {name: getattr(section, name) for name in section.model_fields_set}
    given |= {name: value for name, value in changes.items() if value is not None}
    return validated(type(section), given)


def validated(kind: type[S], data: Any) -> S:
    """A section made from command-line values."""
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        detail = error.errors()[0]
        raise UsageError(": ".join([*_keys(detail)[-1:], _message(detail)])) from error


def _compose(path: Path) -> Node:
    # Text copied from a web page or a word processor comes with typographic quotes.
    text = re.sub("(?m)(?<=[ \\[,])[“‘](.*?)[”’](?=\\s*(?:$|[,\\]#]))", r'"\1"', read_text(path))  # noqa: RUF001
    try:
        root: Node | None = YAML(typ="safe", pure=True).compose(text)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        advice = " Indent with spaces, not tabs." if "\\t" in error.problem else ""
        if "escape" in error.problem:
            advice = " Put a Windows path in single quotes."
        raise UsageError(f"{path}:{line}: not valid YAML: {error.problem}.{advice}") from error
    except (YAMLError, RecursionError) as error:
        raise UsageError(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from error
    if root is None:
        raise UsageError(f"{path} is empty. `simdwheel init` writes one to start from.")
    return root


class _Reader:
    """Turns nodes into dicts, lists and text. YAML's own typing would make 3.10 into 3.1."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._nodes = 0

    def plain(self, node: Node, depth: int = 0) -> Any:
        self._nodes += 1
        if self._nodes > _MAX_NODES or depth > 50:
            raise self._error(node, "its aliases nest too deeply")
        if isinstance(node, MappingNode):
            return self._mapping(node, depth + 1)
        if isinstance(node, SequenceNode):
            return [self.plain(item, depth + 1) for item in node.value]
        return None if str(node.tag).endswith(":null") else node.value

    def _mapping(self, node: MappingNode, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value_node in node.value:
            value = self.plain(value_node, depth)
            if not isinstance(key.value, str):
                raise self._error(key, "a key must be a name")
            if key.value == "<<":
                for part in value if isinstance(value, list) else [value]:
                    if not isinstance(part, dict):
                        raise self._error(key, "'<<' takes a mapping")
                    merged = part | merged
            elif key.value in own or (depth == 2 and key.value.lower() in map(str.lower, own)):
                raise self._error(key, f"'{key.value}' is given twice. Remove one.")
            else:
                own[key.value] = value
        return merged | own

    def _error(self, node: Node, message: str) -> UsageError:
        return UsageError(f"{self._path}:{node.start_mark.line + 1}: {message}")


def _keys(detail: ErrorDetails) -> list[str]:
    below = getattr(detail.get("ctx", {}).get("error"), "keys", ())
    return [str(key) for key in (*detail["loc"], *below) if key != "[key]"]


def _message(detail: ErrorDetails) -> str:
    if detail["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", detail["ctx"]["expected"])
        return f"'{detail['input']}' is not known. {suggest(str(detail['input']), choices)}"
    if detail["type"] == "value_error":
        return str(detail["ctx"]["error"])
    found = f", not '{detail['input']}'" if isinstance(detail["input"], str | int | float) else ""
    return _EXPECTED.get(detail["type"]) or detail["msg"].replace("Input", "it") + found


def _line(node: Node, keys: Sequence[str]) -> int:
    """The line of the deepest of `keys` that the file holds."""
    line: int = node.start_mark.line
    for wanted in keys:
        children: dict[str, tuple[Node, Node]] = {}
        if isinstance(node, MappingNode):
            children = {_folded(key.value): (key, value) for key, value in node.value}
        elif isinstance(node, SequenceNode):
            children = {str(index): (item, item) for index, item in enumerate(node.value)}
        if _folded(wanted) not in children:
            break
        key, node = children[_folded(wanted)]
        line = key.start_mark.line
    return line + 1


def _folded(key: str) -> str:
    return key.lower().replace("-", "_")
