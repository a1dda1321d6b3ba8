import shutil

import pytest

from tests.sample import write_sample
from tests.support import need, need_level, simdwheel


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """A project whose release has passed. Do not change it: use `copy`."""
    need("gcc", "make", "qemu-x86_64")
    need_level("avx2")
    policy = "{min_speedup: 1.5, require_emulation: true}"
    folder = write_sample(tmp_path_factory.mktemp("released"), policy=policy)
    result = simdwheel("release", cwd=folder)
    assert result.returncode == 0, result.stdout + result.stderr
    return folder


@pytest.fixture
def copy(released, tmp_path):
    """Its evidence, as a CI job would download it."""
    shutil.copytree(released / "dist/sample", tmp_path / "dist/sample")
    return tmp_path
