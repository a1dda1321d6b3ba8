"""Stands in front of the extension module of the same name, so that the CPU is checked first."""

import sys
from importlib import machinery, util
from pathlib import Path


def _load() -> None:
    stem = str(Path(__file__).parent)
    file = next(stem + end for end in machinery.EXTENSION_SUFFIXES if Path(stem + end).exists())
    spec = util.spec_from_file_location(__name__, file)
    assert spec is not None and spec.loader is not None
    sys.modules[__name__] = module = util.module_from_spec(spec)
    spec.loader.exec_module(module)


_load()
