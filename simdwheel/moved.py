"""Keeps the import paths of earlier releases working."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# Each old module: where its contents are now, and the names that changed.
MOVED: dict[str, tuple[str, dict[str, str]]] = {
    "pipeline.benchmark": ("pipeline.measure", {}),
    "pipeline.verdict": ("pipeline.gate.results", {}),
    "verify.emulation": ("verify.emulate.results", {"Result": "Ending"}),
    "verify.findings": (
        "verify.audit.results",
        {"Check": "AuditCheck", "Function": "FunctionCounts", "Status": "Reachability"},
    ),
}


class _Finder(MetaPathFinder, Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        return ModuleSpec(name, self) if package == "simdwheel" and rest in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        home, renamed = MOVED[module.__name__.partition(".")[2]]
        names = vars(import_module(f"simdwheel.{home}"))
        vars(module).update({name: it for name, it in names.items() if not name.startswith("_")})
        vars(module).update({old: names[new] for old, new in renamed.items()})


def install() -> None:
    """Make the old modules importable. None is loaded until a program asks for it."""
    sys.meta_path.append(_Finder())


def forwarding(package: str, module: str, function: str) -> Callable[[str], object]:
    """A `__getattr__` for a package that once was a module, and held `function` itself."""

    def find(name: str) -> object:
        if name != function:
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        return getattr(import_module(f"{package}.{module}"), name)

    return find
