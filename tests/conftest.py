import os
import signal

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests never read or fill the user's cache, nor write to a CI job's summary."""
    os.environ["SIMDWHEEL_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ.pop("GITHUB_STEP_SUMMARY", None)


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell starts background jobs with Ctrl-C ignored, and our children would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
