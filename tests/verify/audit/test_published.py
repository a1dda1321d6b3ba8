"""Small public wheels, whose levels were found by running them under qemu."""

import pytest

from simdwheel import audit
from tests.support import absent

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("requirement", "python", "platform", "level", "dispatched"),
    [
        ("MarkupSafe==2.1.5", "3.11", "manylinux2014_x86_64", "sse2", None),
        ("pybase64==1.4.0", "3.11", "manylinux2014_x86_64", "sse2", "avx512"),
        ("isal==1.7.1", "3.11", "manylinux2014_x86_64", "sse2", "avx512"),
        ("numpy-minmax==0.5.0", "3.11", "manylinux2014_x86_64", "avx2", "avx512"),
        ("pynauty==1.0.2", "3.9", "manylinux_2_31_x86_64", "avx512", None),
        ("simsimd==6.2.1", "3.11", "manylinux_2_28_aarch64", "armv8", "sve"),
    ],
)
def test_level(requirement, python, platform, level, dispatched):
    (target,) = audit(requirement, python_version=python, platform=platform).targets
    if not target.sha256:
        absent(f"needs a package index: {target.errors[0]}")
    assert (target.requires.level, target.unresolved, target.errors) == (level, (), ())
    assert dispatched in (target.dispatched or [None])
