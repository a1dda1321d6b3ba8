"""Stands in front of the extension module of the same name, so that the CPU is read first."""

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, ModuleSpec


def _load() -> None:
    chosen = (getattr(finder, "chosen_files", {}).get(__name__) for finder in sys.meta_path)
    usual = (os.path.dirname(__file__) + suffix for suffix in EXTENSION_SUFFIXES)
    file = next((it for it in (*chosen, *usual) if isinstance(it, str) and os.path.isfile(it)), "")
    if not file:
        raise ImportError(f"The extension module {__name__} is missing, or is for another Python.")
    # importlib.util would do this, and takes milliseconds to import.
    loader = ExtensionFileLoader(__name__, file)
    spec = ModuleSpec(__name__, loader, origin=file)
    spec.has_location = True
    front = sys.modules.pop(__name__, None)
    sys.modules[__name__] = module = loader.create_module(spec)
    module.__spec__, module.__loader__, module.__file__ = spec, loader, file
    module.__package__ = spec.parent
    loader.exec_module(module)
    # Only an import statement looks again in sys.modules. Other callers keep this very object.
    if not getattr(__spec__, "_initializing", False):
        sys.modules[__name__] = front or module
        globals().update(vars(module))


_load()
