"""The Python that simdwheel adds to wheels. The other files here are copied into them as text.

They need only the standard library of Python 3.6, and import little, as each import pays for them.
"""

import ast
import re
from dataclasses import dataclass
from pathlib import Path

LOADER_PREFIX = "_simdwheel_"
CAP_VARIABLE = "SIMDWHEEL_MAX_LEVEL"
_CALL = b"\n\n_install("


@dataclass(frozen=True)
class Choice:
    """One build of a fused wheel, as its loader knows it. Paths start at site-packages."""

    level: str
    needs: tuple[str, ...]
    modules: dict[str, str]
    """The file of each extension module that differs from the baseline's."""
    libraries: tuple[str, ...]


def source(*names: str) -> bytes:
    """Some of the files here as one module. Each takes the names of those before it."""
    texts = (Path(__file__).with_name(f"{name}.py").read_text("utf-8") for name in names)
    own_import = r"(?m)^from simdwheel\.embedded.*\n"
    return "\n\n".join(re.sub(own_import, "", text) for text in texts).encode()


def loader_name(project: str) -> str:
    """The top-level module that chooses for a project."""
    return LOADER_PREFIX + re.sub(r"[\W_]+", "_", project.lower())


def loader(baseline: str, choices: list[Choice], fronts: list[str]) -> bytes:
    """A loader's source. `choices` go from low to high; `fronts` are the handover packages."""
    table = [(it.level, it.needs, it.modules, it.libraries) for it in choices]
    return source("cpu", "loader") + _CALL + f"{baseline!a}, {table!a}, {fronts!a})\n".encode()


def choices_of(text: bytes) -> list[Choice] | None:
    """The builds that a file chooses among, if it is a loader to the letter."""
    head, _, arguments = text.replace(b"\r\n", b"\n").rpartition(_CALL)
    if head != source("cpu", "loader"):
        return None
    try:
        _, table, _ = ast.literal_eval(f"({arguments.decode()}")
        return [
            Choice(str(level), tuple(map(str, needs)), dict(modules), tuple(libraries))
            for level, needs, modules, libraries in table
        ]
    except (ValueError, TypeError, SyntaxError, RecursionError):
        return None
