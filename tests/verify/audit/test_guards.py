"""Each way to guard AVX2 code reads as dispatched, and nothing that only looks like one does."""

import pytest

from simdwheel import audit
from tests.verify.fixtures import (
    GUARDED,
    KERNELS,
    RUN,
    UNGUARDED,
    V2,
    V3,
    V4,
    assert_dispatched,
    kernel,
    library,
    target_of,
    verdict,
    wheel,
)

CHOOSER = """
    static int level;
    static APART int capability(void) { return level ? level : (level = HAS_AVX2 ? 2 : 1); }
    static APART int wants_fast(void) { return capability() > 1; }
    static APART kernel *pick(kernel *a, kernel *b) { return wants_fast() ? b : a; }
    APART kernel *choose(kernel *a, kernel *b) { return pick(a, b); }
"""
GUARDS = {
    "branch on cpuid": [GUARDED],
    "compiler builtin": [
        RUN + '{ return __builtin_cpu_supports("avx2") ? fast(a, n) : plain(a, n); }'
    ],
    "flag set on loading": [
        "static int flag; __attribute__((constructor)) static void init(void) { flag = HAS_AVX2; }"
        + RUN
        + "{ if (flag) return fast(a, n); return plain(a, n); }"
    ],
    "pointer set on loading": [
        "static kernel *chosen = plain;"
        "__attribute__((constructor)) static void init(void) { if (HAS_AVX2) chosen = fast; }"
        + RUN
        + "{ return chosen(a, n); }"
    ],
    "a variable of the system's libcpuinfo": [
        "extern char cpuinfo_isa[];"
        + RUN
        + "{ return cpuinfo_isa[24] ? fast(a, n) : plain(a, n); }"
    ],
    "features copied through an aligned stack": [
        "struct cpu { char flags[64]; } cpu; void detect(struct cpu *);"
        "__attribute__((constructor)) static void init(void) {"
        "    _Alignas(64) struct cpu found; detect(&found); cpu = found; }"
        + RUN
        + "{ return cpu.flags[20] ? fast(a, n) : plain(a, n); }",
        "void detect(char *flags) { flags[20] = HAS_AVX2; }",
    ],
    "an enumeration with a bit for each level": [
        "API void make(char *path) { *path = HAS_AVX2 ? 64 : 1; }"
        "API int run(char *path, int *a, int n) { return *path == 64 ? fast(a, n) : plain(a, n); }"
    ],
    "ifunc": [
        "static kernel *resolve(void) { return HAS_AVX2 ? fast : plain; }"
        + RUN
        + '__attribute__((ifunc("resolve")));'
    ],
    "table indexed by the CPU": [
        "kernel *table[] = {plain, fast};" + RUN + "{ return table[HAS_AVX2](a, n); }"
    ],
    "flag in an object": [
        "void *malloc(unsigned long); struct state { int size, flag; };"
        "API void *make(void) { struct state *s = malloc(8); s->flag = HAS_AVX2; return s; }"
        "API int run(struct state *s, int *a) { return (s->flag ? fast : plain)(a, s->size); }"
    ],
    "versions handed to a chooser": [
        "kernel *choose(kernel *, kernel *);" + RUN + "{ return choose(plain, fast)(a, n); }",
        CHOOSER,
    ],
    "variables handed to a chooser": [
        "kernel *choose(kernel *, kernel *); kernel *usual = plain, *wide = fast;"
        + RUN
        + "{ return choose(usual, wide)(a, n); }",
        CHOOSER,
    ],
    "a list of versions": [
        "struct entry { kernel *code; int needs; }; void keep(struct entry *, kernel **);"
        + RUN
        + """{
            struct entry list[] = {{plain, 0}, {fast, 1}};
            kernel *best = 0;
            for (int i = 0; i < 2; i++) if (!list[i].needs || HAS_AVX2) keep(list + i, &best);
            return best(a, n);
        }""",
        "void keep(void **entry, void **best) { *best = entry[0]; }",
    ],
    "a table of descriptions": [
        "typedef const struct { int needs; kernel *code; } codec;"
        "codec x = {1, fast}, y = {0, plain}, *codecs[] = {&x, &y, 0};"
        + RUN
        + """{
            int has = HAS_AVX2;
            for (codec **c = codecs; *c; c++)
                if (!((*c)->needs & ~has)) return (*c)->code(a, n);
            return 0;
        }"""
    ],
    "an optional fast path": [
        "struct state { int sum; char flag; };"
        "API void make(struct state *s) { s->flag = HAS_AVX2; }"
        """API int run(struct state *s, int *a, int n) {
            if (s->flag) { s->sum = fast(a, n & ~7); a += n & ~7; n &= 7; }
            while (n--) s->sum += *a++;
            return s->sum;
        }"""
    ],
    "a pointer picked without a branch": [
        "struct finder { kernel *code; long size; }; int flag;"
        "__attribute__((constructor)) static void init(void) { flag = HAS_AVX2; }"
        "API struct finder make(long size) { return (struct finder){flag ? fast : plain, size}; }"
    ],
    "a refusal on use, through an import that never returns": [
        "void refuse(void) __attribute__((noreturn));"
        "API int other(int n) { if (n) refuse(); return 1; }"
        + RUN
        + "{ if (!HAS_AVX2) refuse(); return fast(a, n) + 1; }"
    ],
}
NO_GUARDS = {
    "no check": UNGUARDED,
    "a check of AVX alone": RUN + "{ return HAS_AVX ? fast(a, n) : plain(a, n); }",
    "a check of the vendor": RUN
    + "{ return cpuid(0, 1) == 0x756e6547 ? fast(a, n) : plain(a, n); }",
    "a check that decides something else": RUN + "{ return fast(a, HAS_AVX2 ? n : n / 2); }",
    "a check elsewhere": "API int has(void) { return HAS_AVX2; }" + UNGUARDED,
    "a check that comes too late": RUN
    + "{ int s = fast(a, n); return HAS_AVX2 ? s : plain(a, n); }",
    "one guarded caller and one without": GUARDED + "API int more(int *a) { return fast(a, 99); }",
    "a test of the length": RUN + "{ return n > 100 ? fast(a, n) : plain(a, n); }",
    "a caller's flag": "API int has(void) { return HAS_AVX2; }"
    "API int run(int *a, int n, int flag) { return flag ? fast(a, n) : plain(a, n); }",
    "a table of operations": "kernel *table[] = {plain, fast};"
    "API int run(int *a, int n, int op) { return table[op](a, n); }",
    "a callback": "int apply(kernel *, int); API int run(int n) { return apply(fast, n); }",
}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("kind", GUARDS)
def test_a_guard_is_found_in_a_stripped_library(kind, compiler, tmp_path):
    path = library(tmp_path / "x.so", *GUARDS[kind], *KERNELS, compiler=compiler)
    assert_dispatched(target_of(path))


@pytest.mark.parametrize("kind", ["branch on cpuid", "flag set on loading", "compiler builtin"])
def test_a_guard_is_found_in_unoptimised_code(kind, tmp_path):
    path = library(tmp_path / "x.so", (GUARDS[kind][0], "-O0"), *KERNELS)
    assert verdict(target_of(path)) == ("sse2", "avx2", None)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("kind", NO_GUARDS)
def test_what_is_no_guard_never_reads_as_safe(kind, compiler, tmp_path):
    path = library(tmp_path / "x.so", NO_GUARDS[kind], *KERNELS, compiler=compiler)
    required, _, unresolved = verdict(target_of(path))
    assert "avx2" in (required, unresolved)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_variable_that_opts_in_passes_only_by_a_named_assumption(compiler, tmp_path):
    def built(choice):
        source = f"char *getenv(const char *); {RUN} {{ return {choice}; }}"
        return library(tmp_path / "x.so", source, *KERNELS, compiler=compiler)

    target = target_of(built('getenv("FAST") ? fast(a, n) : plain(a, n)'))
    assert (verdict(target), target.rules) == (("sse2", "avx2", None), ("no-override",))
    assert target_of(built('getenv("PLAIN") ? plain(a, n) : fast(a, n)')).requires.level == "avx2"


def test_a_flag_in_another_member_than_the_answer_is_no_guard(tmp_path):
    callers = "".join(
        f"API int run{n}(int *s, int *a) {{ return s[{n}] ? fast(a, {n}) : plain(a, {n}); }}"
        for n in range(12)
    )
    path = library(tmp_path / "x.so", "API void make(int *s) { *s = HAS_AVX2; }", callers, *KERNELS)
    assert verdict(target_of(path)) == ("sse2", None, "avx2")


@pytest.mark.parametrize(("fallback", "level"), [("plain", "sse2"), ("fast", "avx2")])
def test_dispatchers_of_one_shape_are_each_judged_by_their_own_kernels(fallback, level, tmp_path):
    others = "".join(f'APART void step{n}(void) {{ __asm__("nop"); }}' for n in range(4))
    body = "{{ step0(); step1(); step2(); step3(); return 1 + (has() ? wide(a, n) : {}(a, n)); }}"
    source = f"{others} kernel wide; APART int has(void) {{ return HAS_AVX2; }}"
    source += "API int first(int *a, int n)" + body.format("plain")
    source += "API int second(int *a, int n)" + body.format(fallback)
    units = (source, "-O2 -fno-ipa-icf"), (kernel("wide"), f"-O3 {V3}"), *KERNELS
    assert target_of(library(tmp_path / "x.so", *units)).requires.level == level


def test_clones_are_dispatched(tmp_path):
    clones = '__attribute__((target_clones("default", "avx2", "avx512f")))' + kernel("fast")
    path = library(tmp_path / "x.so", UNGUARDED, (clones.replace("APART", ""), "-O3"))
    assert verdict(target_of(path)) == ("sse2", "avx512", None)


def test_a_fallback_that_needs_avx2_sets_the_level(tmp_path):
    check = GUARDED.replace("HAS_AVX2", "cpuid(7, 1) >> 16 & 1")
    kernels = (
        (kernel("plain"), f"-O3 {V3}"),
        (kernel("fast"), f"-O3 {V4} -mprefer-vector-width=512"),
    )
    assert verdict(target_of(library(tmp_path / "x.so", check, *kernels))) == (
        "avx2",
        "avx512",
        None,
    )


def test_an_answer_that_cannot_be_followed_leaves_a_doubt(libraries):
    assert verdict(target_of(libraries["unresolved"])) == ("sse2", None, "avx2")


def test_the_evidence_names_the_function_and_the_way_to_it(libraries):
    target = target_of(libraries["avx2"])
    first = target.binaries[0].evidence[0]
    assert (target.requires.when, first.function, first.path) == ("use", "fast", ("run", "fast"))
    assert first.instruction.startswith("v")


def test_an_initialiser_fails_at_import(tmp_path):
    init = "int a[64], n = 64, s; __attribute__((constructor)) void init(void) { s = fast(a, n); }"
    needs = target_of(library(tmp_path / "x.so", init, KERNELS[1])).requires
    assert (needs.level, needs.when) == ("avx2", "import")


def test_a_module_that_refuses_old_cpus_still_requires_the_level(tmp_path):
    module = """
        void PyErr_SetString(void *, const char *); int a[64], n = 64;
        API void *PyInit_x(void) {
            if (!HAS_AVX2) { PyErr_SetString(0, "no AVX2"); return 0; }
            n = fast(a, n);
            return a;
        }"""
    assert target_of(library(tmp_path / "x.so", module, KERNELS[1])).requires.level == "avx2"


@pytest.mark.parametrize(
    ("check", "handler", "expected"),
    [
        ("HAS_AVX2", "run = print", "unverified"),
        ("HAS_AVX2", "raise", "failed"),
        ("HAS_AVX", "run = print", "failed"),
    ],
)
def test_python_may_go_on_without_a_module_that_refuses(check, handler, expected, tmp_path):
    module = f"""
        void PyErr_SetString(void *, const char *); int a[64], n = 64;
        API void *PyInit__fast(void) {{
            if (!{check}) {{ PyErr_SetString(0, "no AVX2"); return 0; }}
            n = fast(a, n);
            return a;
        }}"""
    files = {
        "x/_fast.so": library(tmp_path / "x.so", module, KERNELS[1]),
        "x/__init__.py": f"try:\n from ._fast import run\nexcept ImportError:\n {handler}",
    }
    assert audit(wheel(tmp_path, files), cpu="sandybridge").checks[0].verdict == expected


@pytest.mark.parametrize(
    ("instruction", "level", "features"),
    [
        ("tzcnt %eax, %eax; endbr64; prefetchw (%rax); mfence; clflush (%rax)", "sse2", ()),
        ("xgetbv", "sse2", ("xsave",)),
        ("rdtscp", "sse2", ("rdtscp",)),
        ("clflushopt (%r8)", "sse2", ("clflushopt",)),
        ("clwb 8(%rax)", "sse2", ("clwb",)),
        ("rdpid %rax", "sse2", ("rdpid",)),
        ("serialize", "sse2", ("serialize",)),
        ("movddup %xmm0, %xmm1", "sse2", ("sse3",)),
        ("popcnt %eax, %eax", "sse4", ("popcnt",)),
        ("vaddps %ymm0, %ymm0, %ymm0", "avx", ("avx",)),
        ("vbroadcastss (%rax), %ymm0", "avx", ("avx",)),
        ("lzcnt %eax, %eax", "avx2", ("lzcnt",)),
        ("vpaddd %xmm17, %xmm0, %xmm0", "avx512", ("avx512f", "avx512vl")),
    ],
)
def test_single_instructions(instruction, level, features, tmp_path):
    path = library(tmp_path / "x.so", f'API void run(void) {{ __asm__("{instruction}"); }}')
    needs = target_of(path).requires
    assert (needs.level, needs.features) == (level, features)


@pytest.mark.parametrize(
    ("code", "feature"),
    [
        ("d5 18 89 c0", "apx_f"),  # mov r16, rax
        ("62 f4 fc 18 01 f7", "apx_f"),  # add rax, rdi, rsi
        ("62 f3 7d 08 52 c1 00", "avx10_2"),  # vminmaxps xmm0, xmm0, xmm1, 0
    ],
)
def test_an_instruction_of_the_newest_cpus_does_not_pass(code, feature, tmp_path):
    numbers = ", ".join(f"0x{byte}" for byte in code.split())
    path = library(tmp_path / "x.so", f'API void run(void) {{ __asm__(".byte {numbers}"); }}')
    (check,) = audit(path, cpu="sapphirerapids").checks
    assert check.verdict != "passed"
    assert feature in check.message


def test_constants_among_the_code_are_neither_code_nor_a_way_into_it(tmp_path):
    numbers = ", ".join(str(pow(7, 31 + at, 2**64)) for at in range(256))
    assembly = rf"""
        __asm__(".text; constants: .quad {numbers}; .skip 16, 0x90\n"
                ".type wide, @function; wide: vpaddd %ymm0, %ymm0, %ymm0; ret; .size wide, .-wide");
        API long *run(void) {{ long *p; __asm__("lea constants(%%rip), %0" : "=r"(p)); return p; }}
        API void more(void) {{ if (HAS_AVX2) __asm__("call wide"); }}
    """
    assert verdict(target_of(library(tmp_path / "x.so", assembly))) == ("sse2", "avx2", None)


def test_a_whole_library_at_sse4(tmp_path):
    path = library(tmp_path / "x.so", UNGUARDED, (kernel("fast"), f"-O3 {V2}"))
    assert verdict(target_of(path)) == ("sse4", None, None)
