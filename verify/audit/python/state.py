"""What the evaluation of Python keeps as it goes."""

import ast
from dataclasses import dataclass, field
from typing import Any

Scope = dict[str, Any]


@dataclass(eq=False)
class Function:
    """A function of the package, with the globals that it sees."""

    tree: ast.FunctionDef
    module: Scope


@dataclass
class Frame:
    """One call, or the import of one module."""

    module: Scope
    exits: dict[type[ast.stmt], list[Scope]] = field(default_factory=dict)
    """The scopes that left by each of return, raise, break and continue."""


@dataclass
class Trace:
    """What the evaluation of one file came across."""

    loads: dict[str, bool] = field(default_factory=dict)
    """Each name, and whether nothing that could depend on the CPU stands in its way."""
    attempts: dict[str, bool] = field(default_factory=dict)
    """The same, for each module whose import refuses this CPU inside a `try`."""
    works: bool = True
    """Whether its own import can succeed."""
    patterns: set[str] = field(default_factory=set)
    """The stems of files that were loaded by a name with an opaque part."""
    uses: set[tuple[str, str]] = field(default_factory=set)
    """The dotted names of other code that it used, each with any numbers that it passed."""
    functions: list[Function] = field(default_factory=list)
    """Those that it defined, methods too."""
