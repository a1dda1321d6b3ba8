import os
import shutil
import signal
from collections import Counter

import pytest

from simdwheel.verify.core import library
from tests.sample import write_sample
from tests.support import ROOT, STORED, need, need_level, simdwheel


@pytest.fixture(scope="session", autouse=True)
def core():
    """The audit's core is compiled once for all tests, whichever cache each of them uses.

    It is kept in the checkout, where the next run finds it unless the sources have changed.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIMDWHEEL_CACHE", str(ROOT / ".pytest_cache/simdwheel"))
        os.environ["SIMDWHEEL_CORE"] = str(library.path())
    library.version.cache_clear()  # It must be the same here as in the commands that tests run.
    return library.path()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests never read or fill the user's cache, nor write to a CI job's summary."""
    os.environ["SIMDWHEEL_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("GITHUB_STEP_SUMMARY", None)
    # nox may set these, and a test's `uv sync` would then empty the tests' own environment.
    for name in ("UV_PROJECT_ENVIRONMENT", "UV_PYTHON"):
        os.environ.pop(name, None)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Each command would compile simdwheel anew.


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell starts background jobs with Ctrl-C ignored, and our children would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """A project whose release has passed. Do not change it."""
    need("gcc", "make", "qemu-x86_64")
    need_level("avx2")
    policy = "{min_speedup: 1.5, require_emulation: true}"
    folder = write_sample(tmp_path_factory.mktemp("released"), policy=policy)
    result = simdwheel("release", cwd=folder)
    assert result.returncode == 0, result.stdout + result.stderr
    return folder


@pytest.fixture
def copy(tmp_path):
    """The evidence of such a release, as a CI job would download it."""
    shutil.copytree(STORED / "v2/evidence/sample", tmp_path / "dist/sample")
    return tmp_path


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "released" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
    # The files with the largest share of slow tests go first, so that no worker ends long after.
    slow = Counter(item.path for item in items if item.get_closest_marker("slow"))
    every = Counter(item.path for item in items)
    items.sort(key=lambda item: -slow[item.path] / every[item.path])
