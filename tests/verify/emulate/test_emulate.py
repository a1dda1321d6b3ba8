"""qemu names the faulting instruction, and tells a crash from a refusal."""

import pytest

from tests.support import need, simdwheel_json

pytestmark = pytest.mark.slow
WORK = "import sample; sample.work()"


def emulate(path, cpu, code=None, **options):
    need("qemu-x86_64")
    return simdwheel_json("emulate", path, "--cpu", cpu, *["-c", code] * bool(code), **options)


def test_a_crash_names_the_instruction_its_function_and_its_library(wheels):
    status, run = emulate(wheels["avx2"], "nehalem", WORK)
    fault = run["fault"]
    assert (status, run["outcome"]) == (1, "crashed")
    assert (fault["library"], fault["function"]) == ("sample/libsample.so", "fast")
    assert fault["instruction"].startswith("v")


@pytest.mark.parametrize(
    ("name", "cpu", "code"),
    [("avx2", "haswell", WORK), ("guarded", "sse2", WORK), ("avx2", "sse2", None)],
)
def test_what_the_cpu_can_run_passes(name, cpu, code, wheels):
    status, run = emulate(wheels[name], cpu, code)
    assert (status, run["outcome"]) == (0, "ok")


def test_the_guest_sees_neither_the_hosts_cpu_nor_its_forced_dispatch(wheels):
    code = (
        "import os, sample; assert 'OPENBLAS_CORETYPE' not in os.environ\n"
        "if 'avx2' not in open('/proc/cpuinfo').read(): raise ImportError('This CPU lacks AVX2')"
    )
    status, run = emulate(wheels["avx2"], "nehalem", code, env={"OPENBLAS_CORETYPE": "Haswell"})
    assert (status, run["outcome"]) == (1, "refused")


@pytest.mark.parametrize("code", ["import sample; 1 / 0", "pass"])
def test_a_run_that_shows_nothing_about_the_cpu_is_not_a_verdict(code, wheels):
    status, run = emulate(wheels["avx2"], "nehalem", code)
    assert (status, run["outcome"]) == (4, "error")
