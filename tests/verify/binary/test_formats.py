"""Every format and architecture is read, guards included."""

import subprocess

import pytest

from simdwheel import audit
from tests.support import need
from tests.verify.fixtures import (
    GUARDED,
    KERNELS,
    UNGUARDED,
    kernel,
    library,
    target_of,
    verdict,
    wheel,
)

ELF, PE, MACHO = "-s", "-Wl,/noentry", "-Wl,-undefined,dynamic_lookup"
X86 = {
    "x86_64-linux-musl": ("elf", "x86_64", ELF),
    "i686-linux-gnu": ("elf", "i686", ELF),
    "x86_64-pc-windows-msvc": ("pe", "x86_64", PE),
    "i686-pc-windows-msvc": ("pe", "i686", PE),
    "x86_64-apple-macos11": ("macho", "x86_64", MACHO),
}
ARM = {"aarch64-linux-gnu": ELF, "aarch64-pc-windows-msvc": PE, "arm64-apple-macos11": MACHO}
ADD = "APART int fast(const int *a, int n) { return __atomic_fetch_add((int *)a, n, 5); }"


def cross(path, triple, link, *units):
    need("ld.lld")
    link = f"-fuse-ld=lld -nostdlib {link}"
    return library(path, *units, compiler=f"clang --target={triple}", link=link)


@pytest.mark.parametrize("triple", X86)
def test_x86(triple, tmp_path):
    kind, arch, link = X86[triple]
    units = [(kernel("plain"), "-O3 -march=x86-64"), KERNELS[1]]
    unguarded = target_of(cross(tmp_path / "a.bin", triple, link, UNGUARDED, units[1]))
    assert (unguarded.binaries[0].format, unguarded.arch) == (kind, arch)
    assert verdict(unguarded) == ("avx2", None, None)
    guarded = target_of(cross(tmp_path / "b.bin", triple, link, GUARDED, *units))
    assert verdict(guarded) == ("sse2", "avx2", None)


@pytest.mark.parametrize("triple", ARM)
def test_aarch64(triple, tmp_path):
    path = cross(tmp_path / "a.bin", triple, ARM[triple], UNGUARDED, (ADD, "-march=armv8.1-a"))
    target = target_of(path)
    assert (target.arch, target.requires.features) == ("aarch64", ("lse",))
    assert target.requires.level == "armv8.1"


@pytest.mark.parametrize(
    ("caller", "flags"),
    [
        (UNGUARDED, "-moutline-atomics -mbranch-protection=standard"),
        (GUARDED.replace("HAS_AVX2", "getauxval(16) & 256"), "-march=armv8.1-a"),
    ],
)
def test_guards_on_aarch64(caller, flags, tmp_path):
    units = ["unsigned long getauxval(unsigned long);" + caller, (ADD, flags), kernel("plain")]
    path = library(tmp_path / "x.so", *units, compiler="aarch64-linux-gnu-gcc")
    assert verdict(target_of(path)) == ("armv8", "armv8.1", None)


@pytest.mark.parametrize(
    ("instruction", "features"),
    [
        ("fmla v0.4s, v1.4s, v2.4s; paciasp; bti c; fcvt s0, h1", ""),
        ("casal x0, x1, [x2]", "lse"),
        ("sqrdmlah v0.4s, v1.4s, v2.4s", "rdm"),
        ("crc32cx w0, w1, x2", "crc32"),
        ("fmla v0.8h, v1.8h, v2.8h", "fp16"),
        ("sdot v0.4s, v1.16b, v2.16b", "dotprod"),
        ("ldapr x0, [x1]", "rcpc"),
        ("ptrue p0.s", "sve"),
        ("smullb z0.s, z1.h, z2.h", "sve sve2"),
    ],
)
def test_single_aarch64_instructions(instruction, features, tmp_path):
    unit = f'API void run(void) {{ __asm__("{instruction}"); }}', "-march=armv8.5-a+fp16+sve2"
    target = target_of(cross(tmp_path / "x.so", "aarch64-linux-gnu", ELF, unit))
    assert target.requires.features == tuple(features.split())


def test_a_universal_binary_has_a_verdict_and_a_question_for_each_architecture(tmp_path):
    need("llvm-lipo-14")
    slices = [
        cross(tmp_path / "x86", "x86_64-apple-macos11", MACHO, UNGUARDED, KERNELS[1]),
        cross(tmp_path / "arm", "arm64-apple-macos11", MACHO, UNGUARDED, kernel("fast")),
    ]
    subprocess.run(["llvm-lipo-14", "-create", *slices, "-output", tmp_path / "fat"], check=True)
    path = wheel(tmp_path, {"x/data.txt": tmp_path / "fat"}, tag="py3-none-macosx_11_0_universal2")
    report = audit(path, max_level=["sse2", "armv8"])
    found = [(each.arch, each.requires.level) for each in report.targets]
    assert found == [("x86_64", "avx2"), ("aarch64", "armv8")]
    assert [check.verdict for check in report.checks] == ["failed", "passed"]


def test_another_architecture_cannot_be_verified(tmp_path):
    report = audit(cross(tmp_path / "x.so", "powerpc64le-linux-gnu", ELF, UNGUARDED))
    assert (report.exit_code, report.targets[0].requires.level) == (4, None)
    assert "cannot be audited" in report.targets[0].errors[0]


def test_a_library_without_section_headers_or_unwind_tables(tmp_path):
    units = [(text, f"{flags} -fno-asynchronous-unwind-tables") for text, flags in KERNELS]
    for caller, expected in ((UNGUARDED, "avx2"), (GUARDED, "sse2")):
        data = bytearray(library(tmp_path / "x.so", caller, *units).read_bytes())
        data[0x28:0x30], data[0x3C:0x40] = bytes(8), bytes(4)
        (tmp_path / "x.so").write_bytes(data)
        assert target_of(tmp_path / "x.so").requires.level == expected


@pytest.mark.parametrize(("first", "level"), [("narrow", "sse2"), ("wide", "avx2")])
def test_macho_finds_a_library_by_its_rpaths(first, level, tmp_path):
    triple, shared = "x86_64-apple-macos11", kernel("fast").replace("APART", "API APART")
    for folder, flags in (("wide", KERNELS[1][1]), ("narrow", "-O3 -march=x86-64")):
        name = "-Wl,-install_name,@rpath/libk.dylib"
        cross(tmp_path / folder / "libk.dylib", triple, f"{MACHO} {name}", (shared, flags))
    paths = " ".join(f"-Wl,-rpath,@loader_path/{it}" for it in (first, "narrow", "wide"))
    link = f"{MACHO} -L{tmp_path}/wide -lk"
    cross(tmp_path / "top.so", triple, f"{link} {paths}", UNGUARDED.replace("run", "PyInit_top"))
    wide = f"{link} -Wl,-rpath,@loader_path/wide"
    cross(tmp_path / "top_avx2.so", triple, wide, UNGUARDED.replace("run", "PyInit_top_avx2"))
    built = (*tmp_path.glob("*.so"), *tmp_path.rglob("*.dylib"))
    files = {f"x/{it.relative_to(tmp_path)}": it for it in built}
    python = "import cpuinfo\nif 'avx2' in cpuinfo.get_cpu_info()['flags']: from . import top_avx2"
    path = wheel(tmp_path, files | {"x/__init__.py": python}, tag="py3-none-macosx_11_0_x86_64")
    assert verdict(target_of(path))[::2] == (level, None)
