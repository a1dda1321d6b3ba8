"""A JSON Schema of matrix.yaml, for editors. It allows the short forms that the loader takes."""

from typing import Any

from simdwheel.matrix.model import Matrix

_SCALAR = {"type": ["string", "number", "boolean", "null"]}


def _loosened(node: Any) -> Any:
    """The loader reads every scalar as text, and takes one where a list or section may stand."""
    if isinstance(node, list):
        return list(map(_loosened, node))
    if not isinstance(node, dict):
        return node
    node = {key: value if key == "default" else _loosened(value) for key, value in node.items()}
    if node.get("type") == "string" and "enum" not in node:
        return node | _SCALAR
    if node.get("type") in ("array", "object"):
        return node | {"type": [node["type"], *_SCALAR["type"]]}
    return node


def matrix_schema() -> dict[str, Any]:
    """It checks the keys. `simdwheel list` checks the values too."""
    schema = Matrix.model_json_schema()
    del schema["$defs"]["Variant"]["required"]  # A variant's name may be its level.
    del schema["$defs"]["Project"]["required"]  # A port may supply the source.
    schema["properties"]["variants"]["type"] = ["object", "array", "string"]
    loose: dict[str, Any] = _loosened(schema)
    return loose | {"type": "object"}
