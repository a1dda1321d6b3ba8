"""Loads the best of this wheel's builds that the CPU can run.

`level` names the build that was chosen. SIMDWHEEL_MAX_LEVEL lowers the choice, and
SIMDWHEEL_VERBOSE prints it.
"""

import os
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec

from simdwheel.embedded.cpu import cpu_features

_LADDERS = ("sse2 sse4 avx avx2 avx512", "armv8 armv8.1 armv8.2 sve sve2")
_ALIASES = {"x86-64-v2": "sse4", "x86-64-v3": "avx2", "x86-64-v4": "avx512", "avx-512": "avx512"}
_ROOT = os.path.dirname(os.path.abspath(__file__))
level = ""
_fronts: "list[str]" = []


class _Finder:
    def __init__(self, files: "dict[str, str]") -> None:
        self.chosen_files = files

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        file = self.chosen_files.get(name)
        if file is None:
            return None
        spec = ModuleSpec(name, ExtensionFileLoader(name, file), origin=file)
        spec.has_location = True
        return spec


def _is_allowed(name: str) -> bool:
    """A cap that is not understood allows only the baseline."""
    cap = os.environ.get("SIMDWHEEL_MAX_LEVEL", "").strip().lower()
    ladder = next(it.split() for it in _LADDERS if name in it.split())
    return not cap or _ALIASES.get(cap, cap) in ladder[ladder.index(name) :]


def _place(name: str) -> str:
    return os.path.join(_ROOT, *name.split("/"))


def hook_folders() -> "list[str]":
    """For PyInstaller, which would not see a module that lies behind a package of its name."""
    return list(map(_place, _fronts))


def _install(
    baseline: str,
    builds: "list[tuple[str, list[str], dict[str, str], list[str]]]",
    fronts: "list[str]",
) -> None:
    global level
    level, _fronts[:] = baseline, fronts
    features = cpu_features() or set()
    for name, needs, modules, libraries in reversed(builds):
        # A tool may have copied only some files. A build is taken whole or not at all.
        is_whole = all(os.path.isfile(_place(it)) for it in (*modules.values(), *libraries))
        if features.issuperset(needs) and _is_allowed(name) and is_whole:
            level = name
            sys.meta_path.insert(0, _Finder({it: _place(modules[it]) for it in modules}))  # type: ignore
            break
    if os.environ.get("SIMDWHEEL_VERBOSE"):
        print(f"{__name__}: loading the {level} build", file=sys.stderr)
