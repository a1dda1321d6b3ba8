"""Build wheels at a SIMD level, audit the instructions they hold, and confirm the speedup."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = ["Exit", "SimdwheelError", "audit", "build", "compare", "gate"]

# In an sdist or a Windows clone, the links to builders/ and verify/ are absent.
if not (Path(__file__).parent / "verify").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

if TYPE_CHECKING:
    from simdwheel.api import build, gate
    from simdwheel.errors import Exit, SimdwheelError
    from simdwheel.pipeline.benchmark import compare
    from simdwheel.verify.audit import audit
else:
    # Imported on first use, which keeps the command line quick.
    _HOMES = {
        "Exit": "errors",
        "SimdwheelError": "errors",
        "audit": "verify.audit",
        "build": "api",
        "compare": "pipeline.benchmark",
        "gate": "api",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'simdwheel' has no attribute '{name}'")
        return getattr(import_module(f"simdwheel.{_HOMES[name]}"), name)
