"""Checks are evaluated for each CPU, in the shapes that real libraries give them."""

import pytest

from simdwheel import audit
from tests.support import simdwheel
from tests.verify.binary.test_formats import ARM, X86, cross
from tests.verify.fixtures import (
    GUARDED,
    KERNELS,
    ON_LOADING,
    RUN,
    V3,
    V4,
    assert_held_back,
    kernel,
    library,
    target_of,
    verdict,
    wheel,
)

PROVED = {
    "assembly that tests a word of capabilities, as in BoringSSL": r"""
        __attribute__((used)) static unsigned capabilities[4];
        """
    + ON_LOADING
    + r""" { capabilities[0] = cpuid(1, 2); capabilities[2] = cpuid(7, 1); }
        __asm__(".text; .globl run; .type run, @function; run: lea capabilities(%rip), %r11\n"
                "mov 8(%r11), %r11d; and $0x128, %r11d; cmp $0x128, %r11d; je 1f; jmp plain\n"
                "1: mulx %rsi, %rax, %rdx; jmp fast; .size run, .-run");""",
    "a table that is filled in at run time, as in dav1d": """
        struct dsp { kernel *sum, *other; };
        static unsigned flags; """
    + ON_LOADING
    + """{ flags = HAS_AVX | HAS_AVX2 << 1; }
        API void fill(struct dsp *d) {
            d->sum = d->other = plain;
            if (!(flags & 2)) return;
            d->sum = fast;
        }""",
    "methods of an implementation that this CPU is never given, as in simdjson": """
        typedef const struct { const char *name; kernel *sum; } methods;
        static methods old = {"old", plain}, new = {"new", fast}, *active;
        APART static methods *detect(void) { return HAS_AVX2 ? &new : &old; }
        """
    + RUN
    + "{ if (!active) active = detect(); return active->sum(a, n); }",
    "flags set through a list of their addresses, as in Go": """
        static struct { char pad[64], avx, avx2; } x86;
        APART static void set(char *flag, int value) { *flag = value; }
        """
    + ON_LOADING
    + "{ set(&x86.avx, HAS_AVX); set(&x86.avx2, HAS_AVX2 && x86.avx); }"
    + RUN
    + "{ return x86.avx2 == 1 ? fast(a, n) : plain(a, n); }",
    "a load beside a pointer to a kernel": """
        kernel *volatile const pool[] __attribute__((visibility("hidden"))) = {plain, fast};
        """
    + RUN
    + "{ return HAS_AVX2 ? pool[1](a, n) : pool[0](a, n); }",
}


@pytest.mark.parametrize("kind", PROVED)
def test_dispatch_is_proved(kind, tmp_path):
    target = target_of(library(tmp_path / "x.so", PROVED[kind], *KERNELS))
    assert (verdict(target), target.basis) == (("sse2", "avx2", None), "proved")


@pytest.mark.parametrize("triple", X86)
def test_a_level_that_is_held_across_a_switch(triple, tmp_path):
    """So it is in MSVC's memcpy."""
    cases = "".join(f"case {n}: sum = plain(a + {n}, {n * n}); break;" for n in range(1, 9))
    source = f"""{RUN} {{
        int level = HAS_AVX2, sum = 0;
        switch (n) {{ {cases} case 9: sum = LEVEL ? fast(a, *a) : 1; }}
        return sum + level;
    }}"""
    units = (kernel("plain"), "-O3 -march=x86-64"), KERNELS[1]
    for test, expected in (("level", ("sse2", "avx2", None)), ("!level", ("avx2", None, None))):
        path = cross(
            tmp_path / "x.bin", triple, X86[triple][2], source.replace("LEVEL", test), *units
        )
        assert verdict(target_of(path)) == expected


def test_a_dispatcher_that_was_itself_built_for_avx512(tmp_path):
    dispatcher = """
        struct { kernel *first, *second; long sizes[6]; } chosen;
        APART void choose(void) { chosen = (typeof(chosen)){HAS_AVX2 ? fast : plain, plain}; }
        APART int apply(const int *a, int n) { choose(); return chosen.first(a, n); }"""
    caller = "kernel apply;" + RUN + "{ return a[0] & 1 ? apply(a, n) : plain(a, n); }"
    units = caller, (dispatcher, f"{V4} -mprefer-vector-width=512 -mstore-max=512"), *KERNELS
    assert target_of(library(tmp_path / "x.so", *units)).requires.level == "avx512"


HWCAP = "unsigned long getauxval(unsigned long); API long run(void) { long n = 0;"
NEOVERSE = "fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp asimdrdm lrcpc asimddp"


@pytest.mark.parametrize(
    ("code", "features", "lacked"),
    [
        ('if (getauxval(26) & 2) __asm__(".arch armv8-a+sve\\ncntb %0" : "=r"(n));', "sve2", "sve"),
        (
            '__asm__("mrs %0, midr_el1" : "=r"(n)); n = getauxval(16) >> 11 & 1 ? n : 0;',
            "",
            "cpuid",
        ),
    ],
)
def test_an_arm_cpu_is_judged_by_its_own_features(code, features, lacked, tmp_path):
    source = f"{HWCAP} {code.replace('__asm__', '__asm__ volatile')} return n; }}"
    path = cross(tmp_path / "x.so", "aarch64-linux-gnu", ARM["aarch64-linux-gnu"], source)
    assert target_of(path).requires.level == "armv8"
    for more, status in (("", 1), (lacked, 0)):
        (tmp_path / "cpu").write_text(f"Features : {NEOVERSE} {features} {more}\n")
        assert audit(path, cpu=str(tmp_path / "cpu")).exit_code == status


def test_a_check_of_avx2_does_not_vouch_for_fma(tmp_path):
    fma = "APART int fast(const int *a, int n) { float *f = (float *)a; return f[0] * f[1] + n; }"
    path = library(tmp_path / "x.so", GUARDED, KERNELS[0], (fma, V3))
    (tmp_path / "cpu").write_text(
        "flags : fpu sse sse2 pni ssse3 sse4_1 sse4_2 popcnt xsave avx avx2\n"
    )
    (check,) = audit(path, cpu=str(tmp_path / "cpu")).checks
    assert (check.verdict, audit(path, max_level="sse2").exit_code) == ("failed", 0)
    assert "lacks fma" in check.message


@pytest.mark.parametrize(("number", "level"), [(2, "sse4"), (3, "avx2"), (4, "avx512")])
def test_the_level_that_a_note_asks_of_the_loader_is_required(number, level, tmp_path):
    units = (GUARDED, "-fcf-protection"), *KERNELS
    path = library(tmp_path / "x.so", *units, link=f"-s -Wl,-z,ibt,-z,x86-64-v{number}")
    needs = target_of(path).requires
    assert (needs.level, needs.when) == (level, "import")


@pytest.mark.parametrize(
    ("python", "level"),
    [
        ("", "sse2"),
        ("ctypes.CDLL(f).wide()", "avx2"),
        ("cffi.FFI().dlopen(f).wide()", "avx2"),
        ("from ._cffi import lib  # It does not list wide().", "sse2"),
    ],
)
def test_an_export_of_a_module_is_an_entry_if_python_looks_it_up(python, level, tmp_path):
    source = "API int wide(int *a, int n) { return fast(a, n); } API void PyInit__x(void) {}"
    files = {"x/_x.abi3.so": library(tmp_path / "x.so", source, KERNELS[1]), "x/a.py": python}
    assert target_of(wheel(tmp_path, files)).requires.level == level


def test_a_word_in_a_comment_is_no_check(tmp_path):
    module = "int a[64], n = 64; API void *PyInit__core_avx2(void) { n = fast(a, n); return a; }"
    python = "import os\nif os.name:  # cpuinfo says avx2\n from . import _core_avx2\n"
    files = {"x/_core_avx2.abi3.so": library(tmp_path / "x.so", module, KERNELS[1])}
    path = wheel(tmp_path, files | {"x/__init__.py": python})
    assert_held_back(path)


def test_explain_shows_the_check_its_value_and_what_each_cpu_gets(tmp_path):
    source = f"static int flag; {ON_LOADING} {{ flag = HAS_AVX2; }}"
    source += RUN + "{ return flag ? fast(a, n) : plain(a, n); }"
    said = simdwheel(
        "audit", "--explain", library(tmp_path / "x.so", source, *KERNELS, link="")
    ).stdout
    for text in (
        "on sandybridge: in run, flag = 0x0",
        "-> fast",
        "sandybridge: plain",
        "haswell: fast",
    ):
        assert text in said


def test_explain_names_only_the_checks_that_the_cpu_has_asked(tmp_path):
    source = """__attribute__((noipa)) int avx(void) __asm__("_Z3avxv");
    int avx(void) { return HAS_AVX; }
    __attribute__((noipa)) int later(void) { return cpuid(7, 1) & 0x10020; }"""
    source += RUN + "{ return avx() && later() ? fast(a, n) : plain(a, n); }"
    source += "API int old(const int *a, int n) { return avx() && later() ? wide(a, n) : 0; }"
    units = "kernel wide;" + source, *KERNELS, (kernel("wide"), "-O3 -msse4.2")
    (binary,) = target_of(library(tmp_path / "x.so", *units, link="")).binaries
    checks = {it.cpu: it.check for it in binary.evidence}
    assert checks["nocona"].startswith("in old, avx() = 0x0; the branch")
    assert checks["sandybridge"].startswith("in run, avx() = 0x1; later() = 0x0; the branch")


def test_an_offset_back_from_a_table_among_the_code_leads_to_no_function(tmp_path):
    assembly = r"""__asm__(".text; .type wide, @function; wide: vpaddd %ymm0, %ymm1, %ymm2; ret;"
        ".balign 32; masks: .fill 16, 4, 0; .type narrow, @function; narrow: ret");"""
    source = """void wide(void) __attribute__((visibility("hidden")));
    API int run(long n) {
        int word;
        if (HAS_AVX2) wide();
        __asm__("lea masks(%%rip), %%rax; mov -4(%%rax, %1, 4), %0" : "=r"(word) : "r"(n) : "rax");
        return word;
    }"""
    target = target_of(library(tmp_path / "x.so", assembly + source))
    assert verdict(target) == ("sse2", "avx2", None)
    assert not target.rules
