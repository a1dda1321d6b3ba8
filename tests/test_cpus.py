"""Named CPUs, against what compilers and the machines themselves say of them."""

import re
import subprocess

import pytest

from simdwheel.cpus import cpu_from_text, parse_cpu
from simdwheel.levels import ARM, X86, known_features
from tests import hosts
from tests.support import ROOT, need

MACROS = {
    "bmi": "bmi1",
    "pclmul": "pclmulqdq",
    "rdrnd": "rdrand",
    "sha": "sha_ni",
    "avxvnni": "avx_vnni",
}
PI = "fp asimd evtstrm crc32 cpuid"


@pytest.mark.parametrize(
    ("name", "march"),
    [
        *((it, it) for it in ("bonnell", "silvermont", "goldmont", "goldmont-plus", "tremont")),
        ("bobcat", "btver1"),
        ("jaguar", "btver2"),
        ("gracemont", "alderlake"),
    ],
)
def test_a_model_has_the_features_that_gcc_gives_it(name, march):
    need("gcc")
    command = ["gcc", f"-march={march}", "-dM", "-E", "-xc", "/dev/null"]
    macros = re.findall(r"__(\w+)__ 1", subprocess.check_output(command, text=True).lower())
    known = set(known_features(X86)) - {"cx16"}
    assert parse_cpu(name).features & known == {MACROS.get(it, it) for it in macros} & known


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("Raspberry Pi 3", PI),
        ("rpi4", PI),
        ("cortex_a72", PI),
        ("raspberry-pi-5", f"{PI} aes pmull sha1 sha2 atomics fphp asimdhp asimdrdm lrcpc asimddp"),
    ],
)
def test_a_raspberry_pi_has_the_features_that_its_kernel_lists(name, flags):
    known, listed = set(known_features(ARM)), cpu_from_text(f"Features : {flags}", "pi")
    assert parse_cpu(name).features & known == listed.features & known


def test_under_an_emulator_the_cpu_itself_is_believed():
    code = "from simdwheel.cpus import host_cpu; print(host_cpu().level)"
    assert hosts.printed(hosts.x86("qemu64"), code, ROOT) == ["sse2"]
