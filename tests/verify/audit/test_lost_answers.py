"""An answer that cannot be followed puts in doubt only what it could guard."""

import pytest

from tests.verify.fixtures import KERNELS, ON_LOADING, RUN, V3, kernel, library, target_of, verdict

LOSES = "void keep(int); API void make(void) { keep(HAS_AVX2); }"


def level(folder, *units):
    return target_of(library(folder / "x.so", *units)).requires.level


def test_a_fallback_that_newer_cpus_never_take_is_no_kernel(tmp_path):
    choice = "return HAS_AVX2 ? fast(a, n) : flag ? slow(a, n) : plain(a, n);"
    run = f"kernel slow; API int run(int *a, int n, int flag) {{ {choice} }}"
    assert level(tmp_path, LOSES + run, *KERNELS, (kernel("slow"), f"-O3 {V3}")) == "avx2"


def test_a_feature_that_is_spread_throughout_came_from_a_flag(tmp_path):
    def units(with_kernels):
        for at in range(40):
            wide = "if (n & 1) for (int i = 0; i < n; i++) a[i] *= a[i];" * (at in with_kernels)
            scalar = f"keep(n); return *(double *)a * {at + 2};"
            yield f"void keep(int); API int f{at}(int *a, int n) {{ {wide} {scalar} }}"

    flags = f"-O3 {V3} -fno-toplevel-reorder -fno-ipa-icf"
    assert level(tmp_path, LOSES, ("".join(units(range(40))), flags)) == "avx2"
    assert level(tmp_path, LOSES, ("".join(units(range(8))), flags)) == "avx"


def test_a_crowd_of_readers_is_followed_before_an_answer_counts_as_lost(tmp_path):
    steps = " ".join(f"plain(a, {at});" for at in range(16))
    readers = "".join(
        f"API int f{at}(int *a) {{ {steps} return flag ? plain(a, {at}) : 0; }}" for at in range(60)
    )
    first = f"static int flag; kernel long_one; {ON_LOADING} {{ flag = HAS_AVX2; }}"
    run = RUN + "{ return n > 9 ? long_one(a, n) : 0; }"
    unguarded = kernel("long_one"), f"-O3 {V3}"
    assert level(tmp_path, first + readers + run, KERNELS[0], unguarded) == "avx2"


def test_scalar_code_that_no_levels_flag_gives_is_a_kernel(tmp_path):
    half = 'APART void half(void) { __asm__ volatile("vcvtsh2ss %xmm0, %xmm0, %xmm0"); }'
    loses = LOSES.replace("HAS_AVX2", "cpuid(7, 1)")
    assert level(tmp_path, loses + half + "API void run(int flag) { if (flag) half(); }") == "sse2"


def test_a_variable_that_is_set_from_an_answer_that_was_lost_is_still_a_check(tmp_path):
    source = f"""static unsigned flags; unsigned mix(void);
    APART unsigned ask(void) {{ return cpuid(7, 1); }}
    {ON_LOADING} {{ __asm__ volatile(".rept 300; cld; .endr"); flags = ask() / mix() | 1; }}
    {RUN} {{ return flags & 32 ? fast(a, n) : plain(a, n); }}"""
    target = target_of(library(tmp_path / "x.so", source, *KERNELS))
    assert (target.requires.level, target.unresolved[-1]) == ("sse2", "avx2")


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ("a[-1] ? fast(a, n) : plain(a, n)", ("sse2", None, "avx2")),
        ("asks_python() ? fast(a, n) : plain(a, n)", ("sse2", None, "avx2")),
        ("on ? fast(a, n) : plain(a, n)", ("avx2", None, None)),
        ("n > 99 ? fast(a, n) : plain(a, n)", ("avx2", None, None)),
        ("a[-1] ? fast(a, n) : 0", ("avx2", None, None)),
    ],
)
def test_with_no_check_a_flag_between_twins_is_the_callers_choice(choice, expected, tmp_path):
    source = "int asks_python(void); static int on = 1; API void set(int to) { on = to; }"
    source += f"{RUN} {{ return {choice}; }}"
    assert verdict(target_of(library(tmp_path / "x.so", source, *KERNELS))) == expected


def test_a_pointer_to_a_wrapper_is_in_doubt_however_late_that_is_evaluated(tmp_path):
    count = range(1000)
    wrappers = "".join(f"static int w{at}(int *a) {{ return fast(a, {at}); }}" for at in count)
    stores = "".join(f"to[{at}] = w{at};" for at in count)
    source = f"{LOSES}{wrappers} API void offer(void *volatile *to) {{ {stores} }}"
    assert level(tmp_path, source, *KERNELS) == "sse2"


def test_a_resolver_that_may_read_a_lost_answer_requires_nothing(tmp_path):
    source = """int kept(void); void keep(int);
    static kernel *resolve(void) {
        keep(HAS_AVX2);
        if (!kept()) return plain;
        __asm__ volatile("");
        return fast;
    }
    static kernel chosen __attribute__((ifunc("resolve")));"""
    source += RUN + "{ return chosen(a, n); }"
    assert level(tmp_path, source, *KERNELS) == "sse2"


def test_a_switch_with_no_bounds_check_may_test_a_lost_answer(tmp_path):
    """Its table is followed by other constants, as that of Rust's `match` is."""
    numbers = ", ".join(str(at * at) for at in range(60))
    source = rf"""{LOSES} __asm__(".text; .globl run; .type run, @function; run: .cfi_startproc\n"
        "movzbl -1(%rdi), %eax; lea 3f(%rip), %rcx; movslq (%rcx,%rax,4), %rax; add %rcx, %rax\n"
        "jmp *%rax; 1: jmp plain; 2: jmp fast; .cfi_endproc; .size run, . - run\n"
        ".section .rodata; 3: .long 1b - 3b, 2b - 3b, {numbers}; .text");"""
    assert verdict(target_of(library(tmp_path / "x.so", source, *KERNELS))) == (
        "sse2",
        None,
        "avx2",
    )


def test_a_piece_of_assembly_that_a_table_offers_among_others_is_in_doubt(tmp_path):
    source = r"""__asm__(".text; .globl run; .type run, @function; run: .cfi_startproc\n"
        "push %rbx; .cfi_def_cfa_offset 16; and $1, %esi; lea pieces(%rip), %rax\n"
        "jmp *(%rax,%rsi,8); .cfi_endproc; .size run, . - run\n"
        ".type narrow, @function; narrow: .cfi_startproc; pop %rbx; ret; .cfi_endproc\n"
        ".type wide, @function; wide: .cfi_startproc; vpaddd %ymm0, %ymm0, %ymm0\n"
        "pop %rbx; ret; .cfi_endproc\n"
        ".section .data.rel.ro; pieces: .quad narrow, wide; .text");"""
    assert verdict(target_of(library(tmp_path / "x.so", source))) == ("sse2", None, "avx2")


def test_an_export_behind_a_check_stays_in_doubt_though_it_asks_the_cpu_itself(tmp_path):
    wide = """API int start_wide(int *a) {
        a[0] = cpuid(1, 2);
        for (int i = 0; i < 64; i++) a[i] *= a[i];
        return 1;
    }"""
    source = "int start_wide(int *); API int start(int *a) { return HAS_AVX2 ? start_wide(a) : 0; }"
    assert level(tmp_path, source, (wide, f"-O3 {V3}")) == "sse2"


def test_a_cpu_that_fails_anyway_is_not_said_to_need_what_a_flag_guards(tmp_path):
    source = f"""{LOSES} API int always(int *a) {{ return fast(a, 64); }}
    APART void timed(void) {{ __asm__ volatile("rdtscp" ::: "eax", "ecx", "edx"); }}
    API void remember(char *to) {{ keep(cpuid(0x80000001, 3) >> 27 & 1); }}
    API void step(char *flags) {{ if (*flags) timed(); }}"""
    features = target_of(library(tmp_path / "x.so", source, *KERNELS)).requires.features
    assert "avx2" in features
    assert "rdtscp" not in features


def test_a_check_that_picks_among_kernels_may_lie_behind_a_lost_answer(tmp_path):
    choice = """if (!a[-1]) return plain(a, n);
        return __builtin_cpu_supports("fma") ? other(a, n) : fast(a, n);"""
    source = f"{LOSES} kernel other; {RUN} {{ {choice} }}"
    assert level(tmp_path, source, *KERNELS, (kernel("other"), f"-O3 {V3}")) == "sse2"


def test_a_flag_that_is_compared_with_a_zero_in_a_register(tmp_path):
    """So Microsoft's wmemcmp tests a variable that only its static runtime sets."""
    source = rf"""{LOSES} __asm__(".text; .globl run; .type run, @function; run: .cfi_startproc\n"
        "xor %eax, %eax; test %rdi, %rdi; je 1f; cmp %eax, -4(%rdi); je 1f\n"
        "vpaddd %ymm0, %ymm0, %ymm0; 1: ret; .cfi_endproc; .size run, . - run");"""
    assert level(tmp_path, source) == "sse2"


def test_a_string_does_not_surely_hand_out_the_pointers_that_follow_it(tmp_path):
    source = rf"""int puts(const char *);
    extern const char greeting[] __attribute__((visibility("hidden")));
    __asm__(".section .data.rel.ro; greeting: .string \"hello\"; .p2align 4; .quad fast; .text");
    API void greet(void) {{ puts(greeting); }}
    {RUN} {{ return HAS_AVX2 ? fast(a, n) : plain(a, n); }}"""
    assert level(tmp_path, source, *KERNELS) == "sse2"


HIDDEN_GUARDS = {
    "a text on the stack": """
        char *strcat(char *, const char *), *strstr(const char *, const char *);
        API int run(const int *a, int n) {
            char names[64] = "sse2";
            if (HAS_AVX2) strcat(names, " avx2");
            return strstr(names, "avx2") ? fast(a, n) : 0;
        }""",
    "a name that is formatted": """
        int snprintf(char *, unsigned long, const char *, ...), strcmp(const char *, const char *);
        API int run(const int *a, int n) {
            char name[32];
            snprintf(name, 32, "sum_%s", HAS_AVX2 ? "avx2" : "plain");
            return strcmp(name, "sum_avx2") ? plain(a, n) : fast(a, n);
        }""",
    "a container": """
        void add(void **set, int feature); void *find(void **set, int feature);
        API int run(const int *a, int n) {
            void *set = 0;
            if (HAS_AVX2) add(&set, 2);
            return find(&set, 2) ? fast(a, n) : 0;
        }""",
    "the class of an object": f"""{LOSES}
        void *__dynamic_cast(const void *, void *, void *, long);
        {RUN} {{ return __dynamic_cast(a, 0, 0, 0) ? fast(a, n) : 0; }}""",
    "a table that is sorted": """
        struct row { int tag, rank; kernel *run; };
        void sort(struct row *);
        API int run(const int *a, int n) {
            struct row rows[] = {{1, 1, plain}, {2, HAS_AVX2 ? 2 : 0, fast}};
            sort(rows);
            return rows[0].run(a, n);
        }""",
    "the caller of an export that is far from its kernel": """
        APART static int third(const int *a, int n) { return fast(a, n) + 1; }
        APART static int second(const int *a, int n) { return third(a, n) + 1; }
        APART static int first(const int *a, int n) { return second(a, n) + 1; }
        API __attribute__((noipa)) int wide(const int *a, int n) { return first(a, n) + 1; }
        API int run(const int *a, int n) { return HAS_AVX2 ? wide(a, n) : plain(a, n); }""",
}


@pytest.mark.parametrize("kind", HIDDEN_GUARDS)
def test_an_answer_may_reach_its_guard_by_way_of(kind, tmp_path):
    assert level(tmp_path, HIDDEN_GUARDS[kind], *KERNELS) == "sse2"
