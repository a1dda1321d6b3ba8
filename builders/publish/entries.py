"""Makes a statement run at each way into a wheel, before any of its machine code."""

import ast
import io
import re
import tokenize
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from simdwheel import embedded
from simdwheel.builders.publish.wheelfile import File, installed_path
from simdwheel.errors import BuildError

_EXTENSION = re.compile(r"(\w+)(\.[\w-]+)?\.(so|pyd)")
_SHARES_ITS_FOLDER = re.compile(rb"\b(extend_path|declare_namespace)\(")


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


def module_of(name: str, data: bytes) -> str | None:
    """The dotted name of a member that is an extension module."""
    path = installed_path(name)
    found = _EXTENSION.fullmatch(path.name)
    if not (found and all(part.isidentifier() for part in path.parent.parts)):
        return None
    own = path.parent.name if found[1] == "__init__" else found[1]
    return ".".join([*path.parent.parts, found[1]]) if f"PyInit_{own}".encode() in data else None


def packages_of(names: Iterable[str]) -> set[PurePosixPath]:
    """The folders that have an __init__.py."""
    return {path.parent for path in map(installed_path, names) if path.name == "__init__.py"}


def front_of(name: str) -> str:
    """The folder of the package that is found before an extension module, and hands over to it."""
    path = PurePosixPath(name)
    return str(path.with_name(path.name.partition(".")[0]))


def entering(
    files: Sequence[File], statement: str, only: Collection[str] | None = None
) -> Iterator[File]:
    """The files, with the statement at each way in. `only` limits that to some members."""
    packages = packages_of(name for name, _, _ in files)
    # Another distribution may overwrite the __init__.py of a namespace that they share.
    own = packages_of(name for name, _, data in files if not _SHARES_ITS_FOLDER.search(data[:4096]))
    wanted = {
        it for name in only or () for it in (installed_path(name), *installed_path(name).parents)
    }
    for name, mode, data in files:
        path = installed_path(name)
        top = path.parent if path.name == "__init__.py" else path
        is_way_in = all(map(str.isidentifier, path.parent.parts)) and own.isdisjoint(top.parents)
        is_way_in &= (only is None or top in wanted) and not name.startswith(embedded.LOADER_PREFIX)
        if is_way_in and path.suffix == ".py":
            try:
                data = with_first_statement(data, statement)
            except (SyntaxError, ValueError) as error:
                raise BuildError(f"{name} cannot be read as Python: {error}") from error
        elif is_way_in and (module := module_of(name, data)):
            if module.endswith("__init__"):
                raise BuildError(f"{name} is a compiled __init__, which cannot be guarded.")
            if installed_path(front_of(name)) not in packages:
                text = with_first_statement(embedded.source("handover"), statement)
                yield f"{front_of(name)}/__init__.py", 0, text
        yield name, mode, data
