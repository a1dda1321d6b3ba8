from functools import partial

import pytest

from simdwheel.cpus import host_arch
from simdwheel.levels import X86
from tests.builders.workshop import run_shimmed
from tests.support import need


@pytest.fixture(scope="session", autouse=True)
def x86_toolchain():
    if host_arch() != X86:
        pytest.skip("these tests build for x86-64")
    need("gcc", "g++", "make", "objdump")


@pytest.fixture
def shimmed(tmp_path):
    return partial(run_shimmed, tmp_path)
