"""Reads YAML as dicts, lists and text, and finds the line of a key."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from simdwheel.errors import UsageError
from simdwheel.text import read_text

_MAX_NODES = 100_000  # Aliases can blow a small file up without bound.


def read_yaml(path: Path) -> tuple[Any, Node]:
    """A file's data, and its nodes for `line_of`."""
    root = _compose(path)
    return _Reader(path).plain(root), root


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
        raise UsageError(f"{path} is empty. `simdwheel init` writes a matrix to start from.")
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


def line_of(node: Node, keys: Sequence[str]) -> int:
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
