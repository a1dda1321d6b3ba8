"""Build wheels at a SIMD level, audit the instructions they hold, and confirm the speedup."""

from pathlib import Path

__version__ = "0.1.0"

# In an sdist or a Windows clone, the links to builders/ and verify/ are absent.
if not (Path(__file__).parent / "verify").is_dir():
    __path__.append(str(Path(__file__).parent.parent))
