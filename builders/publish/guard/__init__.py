"""Adds an import guard to a wheel: a CPU check that runs before any of its machine code."""

import ast
import io
import re
import tokenize
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from simdwheel.errors import BuildError
from simdwheel.levels import Level

File = tuple[str, int, bytes]
"""A wheel member's name, mode and content."""

_HERE = Path(__file__).parent
_DATA_PREFIX = re.compile(r"^[^/]+\.data/(?:plat|pure)lib/")
_EXTENSION = re.compile(r"(\w+)(\.[\w-]+)?\.so")


def with_first_statement(source: bytes, statement: str) -> bytes:
    """Python source with a line added after its docstring, coding line and future imports."""
    encoding = tokenize.detect_encoding(io.BytesIO(source).readline)[0]
    preamble = [
        node
        for index, node in enumerate(ast.parse(source).body)
        if (isinstance(node, ast.ImportFrom) and node.module == "__future__")
        or (index == 0 and isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
    ]
    # ast counts columns in bytes of UTF-8.
    lines = source.decode(encoding).encode().splitlines(keepends=True)
    if preamble:
        row, column = (preamble[-1].end_lineno or 1) - 1, preamble[-1].end_col_offset
        lines[row] = lines[row][:column] + f"; {statement}".encode() + lines[row][column:]
    else:
        row = next((n for n, line in enumerate(lines) if not line.startswith(b"#")), len(lines))
        gap = "" if row < len(lines) else "\n"
        lines.insert(row, f"{gap}{statement}\n".encode())
    return b"".join(lines).decode().encode(encoding)


def guarded(files: Iterable[File], names: list[str], project: str, level: Level) -> Iterator[File]:
    """The files of a wheel, with the guard imported at each way into it."""
    module = "_{}_cpu_guard".format(re.sub(r"\W", "_", project.lower()))
    statement = f'__import__("{module}")'
    settings = f"\n\ncheck({project!r}, {level.name!r}, {sorted(level.features)!r})\n"
    yield f"{module}.py", 0, (_HERE / "check.py").read_bytes() + settings.encode()

    installed = [PurePosixPath(_DATA_PREFIX.sub("", name)) for name in names]
    packages = {path.parent for path in installed if path.name == "__init__.py"}
    for name, mode, data in files:
        path = PurePosixPath(_DATA_PREFIX.sub("", name))
        top = path.parent if path.name == "__init__.py" else path
        importable = all(part.isidentifier() for part in path.parent.parts)
        if importable and packages.isdisjoint(top.parents):
            extension = _EXTENSION.fullmatch(path.name)
            if path.suffix == ".py":
                try:
                    data = with_first_statement(data, statement)
                except (SyntaxError, ValueError) as error:
                    raise BuildError(f"{name} cannot be guarded: {error}") from error
            elif extension and f"PyInit_{extension[1]}".encode() in data:
                # A package of the same name is found first, and hands over after the check.
                text = with_first_statement((_HERE / "handover.py").read_bytes(), statement)
                beside = path.with_name(extension[1])
                if extension[1] == "__init__":
                    raise BuildError(f"{name} is a compiled __init__, which cannot be guarded.")
                if beside not in packages:
                    yield str(PurePosixPath(name).with_name(beside.name) / "__init__.py"), 0, text
        yield name, mode, data
