"""What passes between an audit and its workers."""

from dataclasses import dataclass, field
from pathlib import Path

from simdwheel.verify.audit.results import Evidence, FunctionCounts


@dataclass(frozen=True)
class Links:
    """How one architecture of a binary connects to others."""

    part: int
    arch: str
    soname: str
    needed: tuple[str, ...]
    imports: frozenset[str]


@dataclass(frozen=True)
class AnalysisRequest:
    """One architecture of a binary, with what the rest of its package says about it."""

    path: Path
    part: int = 0
    imported: frozenset[str] | None = None
    """The names that other binaries take from it. None if no binary links to it."""
    named: frozenset[str] = frozenset()
    """The words of Python files that may call it through ctypes or cffi."""
    import_needs: dict[str, int] = field(default_factory=dict)
    import_checks: frozenset[str] = frozenset()
    """Its imports that describe the CPU."""


@dataclass(frozen=True)
class Analysis:
    """What one binary needs. Sets of features are masks."""

    format: str
    required: int = 0
    at_load: int = 0
    """The part of `required` that loading it can reach."""
    dispatched: int = 0
    unresolved: int = 0
    evidence: tuple[Evidence, ...] = ()
    instructions: dict[str, int] = field(default_factory=dict)
    functions: tuple[FunctionCounts, ...] = ()
    function_count: int = 0
    module: bool = False
    """Whether Python can import it."""
    checks_cpu: bool = False
    interface: str = ""
    """A digest of the names that it exports, equal for two builds of one plugin."""
    without_importers: int = 0
    """The part of `required` that remains if no other binary calls it."""
    export_needs: dict[str, int] = field(default_factory=dict)
    export_checks: frozenset[str] = frozenset()
    guarded_imports: frozenset[str] = frozenset()
    """Those of `AnalysisRequest.import_needs` that it calls only behind a check."""


@dataclass(frozen=True)
class Unanalysed:
    """Why a binary was not analysed."""

    reason: str
    arch: str | None = None
    """Set if the reason is that nothing can read this architecture."""
