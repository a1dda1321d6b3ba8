import sys

import pytest

from simdwheel.matrix.bench import BenchSettings
from simdwheel.pipeline.benchmark import compare
from tests.support import write_tree


@pytest.fixture
def workload(tmp_path):
    """Writes a workload file."""
    return lambda source: write_tree(tmp_path, {"work.py": source}) / "work.py"


@pytest.fixture
def bench(workload):
    """Compares this Python with itself, briefly. The workload tells the sides by $SIDE."""

    def run(source, sides="ab", profile=False, axes=None, **settings):
        axes = axes or {"env": [{"SIDE": side} for side in sides]}
        settings = BenchSettings(**{"pairs": 2, "seconds": 0.02, "axes": axes, **settings})
        spec = workload(source) if isinstance(source, str) else source
        return compare(sys.executable, workload=spec, settings=settings, profile=profile)

    return run
