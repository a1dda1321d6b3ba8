"""A verdict must not depend on how a compiler spells a call or an address."""

import pytest

from simdwheel import audit
from tests.support import need
from tests.verify.fixtures import assert_held_back, library

ARM_GCC = "aarch64-linux-gnu-gcc"
ARM_CLANG = "clang --target=aarch64-linux-gnu -fuse-ld=lld -Qunused-arguments"
KERNELS = """
    typedef int function(int);
    static volatile int sink;
    #ifdef __aarch64__
    unsigned long getauxval(unsigned long);
    #define RIGHT (getauxval(16) >> 20 & 1)
    #define WRONG (getauxval(16) >> 1 & 1)
    APART static int wide(int n) { __asm__ volatile(".inst 0x4e829420" ::: "v0"); return n; }
    #else
    #define RIGHT HAS_AVX2
    #define WRONG HAS_AVX
    APART static int wide(int n) { __asm__ volatile("vpaddd %ymm0, %ymm0, %ymm0"); return n; }
    #endif
    APART static int narrow(int n) { return n * sink; }
    APART static int other(int n) { return n + sink; }
    struct row { const char *name; function *run; };
    #define ON_LOADING __attribute__((constructor)) static void init(void)
"""
ROWS = """static const struct row
    a = {"a", narrow}, b = {"b", wide}, c = {"c", other}, d = {"d", narrow};"""
DISPATCH = {
    "branch": "API int run(int n) { return (CHECK ? wide(n) : narrow(n)) + 1; }",
    "pointer": """static function *volatile chosen;
        ON_LOADING { chosen = CHECK ? wide : narrow; }
        API int run(int n) { return chosen(n) + 1; }""",
    "table": """static function *table[] = {narrow, wide};
        static int level;
        ON_LOADING { level = CHECK; }
        API int run(int n) { return table[level](n); }""",
    "thread-local": """static __thread function *volatile chosen;
        API int run(int n) { if (!chosen) chosen = CHECK ? wide : narrow; return -chosen(n); }""",
    "table of rows": f"""{ROWS}
        static const struct row *const rows[] = {{&a, &b, &c}};
        static int level;
        ON_LOADING {{ level = CHECK; }}
        API int run(int n) {{ return rows[level]->run(n) + 1; }}""",
}
# Each can be proved sound, and its twin must be held back.
BUILDS = [
    ("gcc", "-mindirect-branch=thunk -fcf-protection=none"),
    ("gcc", "-mindirect-branch=thunk-inline -mfunction-return=thunk-inline -fcf-protection=none"),
    ("gcc", "-O0 -mfunction-return=thunk -fcf-protection=none"),
    ("gcc", "-mcmodel=large -fno-asynchronous-unwind-tables"),
    ("gcc", "-O0 -mcmodel=large"),
    ("gcc -fuse-ld=gold", "-O0"),
    ("gcc", "-pg"),
    ("clang", ""),
    ("clang", "-mretpoline"),
    (ARM_GCC, "-O0 -mharden-sls=all"),
    (ARM_GCC, "-fpatchable-function-entry=4,2"),
    (ARM_CLANG, ""),
    (ARM_CLANG, "-mharden-sls=all"),
]


def lacking(compiler):
    """A CPU that lacks what `wide` needs, and that feature."""
    return ("cortex_a53", "dotprod") if "aarch64" in compiler else ("sandybridge", "avx2")


@pytest.mark.parametrize(("compiler", "flags"), BUILDS)
def test_each_way_to_compile_a_dispatch(compiler, flags, tmp_path):
    cpu, feature = lacking(compiler)
    for name, source in DISPATCH.items():
        sound, faulty = (
            library(
                tmp_path / name / f"{check}.so",
                (KERNELS + source.replace("CHECK", check), flags),
                compiler=compiler,
            )
            for check in ("RIGHT", "WRONG")
        )
        assert audit(sound, cpu=cpu).checks[0].verdict == "passed", name
        assert_held_back(faulty, cpu, feature)


# With other tables around it, GCC on Arm reaches the one that matters from the first one's address.
NEIGHBOURS = """
    #define TABLE(name, last) static function *const name[] = {narrow, other, other, last};
    TABLE(first, narrow) TABLE(second, other)
    %s
    TABLE(third, narrow)
    API int use(long n) { return first[n](1) + second[n](2) + third[n](3); }
"""
TABLE = "static function *const table[] = {narrow, other, narrow, wide};"
TABLE_OF_ROWS = """static const struct row rows[] =
    {{"a", narrow}, {"b", other}, {"c", narrow}, {"d", wide}};"""
UNCHECKED = {
    "an index": (TABLE, "API int run(int n) { return table[n](n) + 1; }"),
    "a masked index": (TABLE, "API int run(int n) { return table[n & 3](n) + second[n & 3](n); }"),
    "a biased index": (TABLE, "API int run(long n) { return table[n - 1](n) + third[n](n); }"),
    "a larger bias": (TABLE, "API int run(long n) { return table[n - 3](n) + third[n](n); }"),
    "a member of a row": (TABLE_OF_ROWS, "API int run(int n) { return rows[n].run(n) + 1; }"),
    "a search": (
        TABLE_OF_ROWS,
        """API int run(int n) {
            for (const struct row *row = rows; row < rows + 4; row++, sink = 1)
                if (*row->name == n) return row->run(n) + 1;
            return 0;
        }""",
    ),
    "one of four objects": (
        ROWS,
        """APART static const struct row *pick(int n) {
            switch (n) { case 0: return &a; case 1: return &b; case 2: return &c; }
            return &d;
        }
        API int run(int n) { return pick(n)->run(n) + 1; }""",
    ),
    "an object that a loop picks": (
        ROWS,
        """API int run(int n) {
            const struct row *row = &a;
            for (int i = 0; i < n; i++) row = (row->run(i) + n) & 1 ? &b : i & 2 ? &c : &d;
            return 0;
        }""",
    ),
}


@pytest.mark.parametrize("link", ["", "-s"])
@pytest.mark.parametrize("optimisation", ["-O1", "-O2", "-Os"])
@pytest.mark.parametrize("compiler", [ARM_GCC, ARM_CLANG])
def test_a_kernel_is_found_in_any_table_of_its_file(compiler, optimisation, link, tmp_path):
    for name, (table, use) in UNCHECKED.items():
        unit = (KERNELS + NEIGHBOURS % table + use, optimisation)
        path = library(tmp_path / name / "x.so", unit, compiler=compiler, link=link)
        assert_held_back(path, *lacking(compiler))


@pytest.mark.parametrize("compiler", ["gcc", "clang", ARM_GCC, ARM_CLANG])
@pytest.mark.parametrize(
    ("flags", "link", "source"),
    [
        (
            "-O0",
            "",
            f"""{TABLE} static function *const after[] = {{other, narrow}};
            API int use(int n) {{ return after[n & 1](n); }}
            API int run(int n) {{
                for (function *const *end = table + 4; n > 0; n--) (*--end)(n);
                return 0;
            }}""",
        ),
        (
            "-O2",
            "-s",
            f"""{TABLE_OF_ROWS}
            APART static int call(const struct row *row, int n) {{ return row->run(n); }}
            API int checked(int n) {{ return RIGHT ? call(&rows[3], n) : call(&rows[1], n); }}
            API int run(int n) {{ return call(&rows[n & 3], n); }}""",
        ),
        (
            "-O2",
            "",
            """static int enabled[6];
            APART static void enable(int n) { for (int *last = enabled + 5; n--;) *last-- = 1; }
            ON_LOADING { enabled[1] = RIGHT; }
            API int run(int n) { enable(n); return enabled[1] ? wide(n) : narrow(n); }""",
        ),
        (
            "-O3",
            "",
            """struct context { long count; char is_wide; };
            void *malloc(unsigned long), *realloc(void *, unsigned long);
            static struct context **all;
            static int count;
            APART static void add(struct context *one) {
                all = realloc(all, (count + 1) * sizeof *all);
                all[count++] = one;
            }
            APART static void tune(void) { for (int i = 0; i < count; i++) all[i]->is_wide = 1; }
            API int run(int n) {
                struct context *one = malloc(sizeof *one);
                one->is_wide = RIGHT;
                if (n == 3) add(one);
                tune();
                return one->is_wide ? wide(n) : narrow(n);
            }""",
        ),
    ],
    ids=["from its end", "past a row that is named", "downward", "through a list of pointers"],
)
def test_each_part_of_an_array_is_reached(flags, link, source, compiler, tmp_path):
    path = library(tmp_path / "x.so", (KERNELS + source, flags), compiler=compiler, link=link)
    assert_held_back(path, *lacking(compiler))


@pytest.mark.parametrize("optimisation", ["-O2", "-Os"])
def test_the_cases_of_a_switch_that_only_another_case_calls(optimisation, tmp_path):
    def switch(name, last):
        calls = [*(f"sink = {number}; n += other(n * {number})" for number in range(2, 14)), last]
        cases = "".join(f"case {number}: {call}; break;" for number, call in enumerate(calls))
        return f"APART int {name}(int n) {{ switch (n) {{ {cases} }} return n + narrow(n); }}"

    source = switch("inner", "n = wide(n)") + "API " + switch("run", "n = inner(sink + other(n))")
    unit = (KERNELS + source, f"{optimisation} -fno-asynchronous-unwind-tables -fno-unwind-tables")
    assert_held_back(library(tmp_path / "x.so", unit, compiler=ARM_GCC), *lacking(ARM_GCC))


@pytest.mark.parametrize("target", ["x86_64", "aarch64"])
def test_a_table_of_distances_on_windows(target, tmp_path):
    source = f"""{ROWS} static const struct row *const rows[] = {{&a, &b, &c}};
        API const void *last(void) {{ return &c; }}
        API int run(int n) {{ return rows[n]->run(n) + 1; }}"""
    compiler, link = (
        f"clang --target={target}-pc-windows-msvc",
        "-fuse-ld=lld -nostdlib -Wl,-noentry",
    )
    path = library(tmp_path / "x.dll", KERNELS + source, compiler=compiler, link=link)
    assert_held_back(path, *lacking(compiler))


def test_a_virtual_table_of_distances_leads_to_its_methods(tmp_path):
    source = """extern "C" API int run(int n);
        struct Plain { virtual int run(int n) { return narrow(n); } };
        struct Wide : Plain { int run(int n) override { return wide(n); } };
        static Plain plain_one;
        static Wide wide_one;
        APART static Plain *pick() { return WRONG ? &wide_one : &plain_one; }
        int run(int n) { return pick()->run(n) + 1; }"""
    flags = "-w -xc++ -fno-rtti -fexperimental-relative-c++-abi-vtables"
    path = library(tmp_path / "x.so", (KERNELS + source, flags), compiler="clang")
    assert_held_back(path, "sandybridge")


@pytest.mark.parametrize(
    ("compiler", "flags"), [("clang", "-mcmodel=medium"), ("gcc -m32", "-fno-pic")]
)
@pytest.mark.parametrize("name", ["branch", "pointer", "table"])
def test_addresses_that_the_loader_writes_into_code(name, compiler, flags, tmp_path):
    unit = (KERNELS + DISPATCH[name].replace("CHECK", "WRONG"), flags)
    path = library(tmp_path / "x.so", unit, compiler=compiler, link="-s -nostdlib -Wl,-z,notext")
    assert_held_back(path, "sandybridge")


def test_a_text_of_features_that_clang_appends_to_inline_is_no_false_alarm(tmp_path):
    source = """char *strcat(char *, const char *), *strstr(const char *, const char *);
        static char features[128];
        ON_LOADING { strcat(features, "sse2 "); if (RIGHT) strcat(features, "avx2 "); }
        API int run(int n) { return strstr(features, "avx2") ? wide(n) : narrow(n); }"""
    path = library(tmp_path / "x.so", KERNELS + source, compiler="clang")
    assert audit(path, cpu="sandybridge").checks[0].verdict == "unverified"


@pytest.mark.parametrize(
    ("compiler", "link"),
    [
        ("clang -m32", "-s -nostdlib"),
        ("gcc -m32", "-nostdlib -fuse-ld=mold"),
        ("clang --target=i686-pc-windows-msvc", "-fuse-ld=lld -nostdlib -Wl,-noentry"),
    ],
)
def test_a_table_that_32_bit_code_names_from_far_before_it(compiler, link, tmp_path):
    need("mold" if "mold" in link else "clang")
    source = f"""{TABLE}
        API int checked(int n) {{ return RIGHT ? wide(n) : narrow(n); }}
        static function *const others[] = {{narrow, other, narrow}};
        API int run(int n) {{
            return n < 'a' || n > 'd' ? others[(unsigned)n % 3](n) : table[n - 'a'](n);
        }}"""
    path = library(tmp_path / "x.so", KERNELS + source, compiler=compiler, link=link)
    assert_held_back(path, "sandybridge")


def test_an_answer_that_arm_code_keeps_as_a_float_is_no_false_alarm(tmp_path):
    source = """static float costs[2];
        ON_LOADING { costs[0] = 2; costs[1] = RIGHT ? 0.5f : __builtin_inff(); }
        API int run(int n) { return costs[1] < costs[0] ? wide(n) : narrow(n); }"""
    path = library(tmp_path / "x.so", KERNELS + source, compiler=ARM_GCC)
    assert audit(path, cpu="cortex_a53").checks[0].verdict != "failed"


def test_code_that_jumps_by_way_of_the_stack(tmp_path):
    source = """static function *chosen;
        ON_LOADING { chosen = WRONG ? wide : narrow; }
        API void run(void) { __asm__ volatile("push %0; ret" :: "a"(chosen)); }"""
    assert_held_back(library(tmp_path / "x.so", KERNELS + source), "sandybridge")


def test_a_library_that_looks_up_its_own_kernel_by_a_wrong_check(tmp_path):
    source = """void *dlsym(void *, const char *);
        int snprintf(char *, unsigned long, const char *, ...);
        API int sum_wide(int n) { return wide(n); }
        API int sum_narrow(int n) { return narrow(n); }
        API int checked(int n) { return (RIGHT ? sum_wide : sum_narrow)(n) + 1; }
        API int run(int n) {
            char name[32];
            snprintf(name, sizeof name, "sum_%s", WRONG ? "wide" : "narrow");
            return ((function *)dlsym(0, name))(n);
        }"""
    assert_held_back(library(tmp_path / "x.so", KERNELS + source), "sandybridge")


@pytest.mark.parametrize("optimisation", ["-O0", "-O2"])
@pytest.mark.parametrize("compiler", ["gcc", ARM_GCC])
def test_a_store_to_a_variable_length_array(compiler, optimisation, tmp_path):
    source = """API int run(int n) {
        int on[(n & 7) + 2];
        on[0] = RIGHT, on[1] = 0;
        on[n >> 3 & 1] |= n & 1;
        return other(on[1]) + (on[0] ? wide(n) : narrow(n));
    }"""
    path = library(tmp_path / "x.so", (KERNELS + source, optimisation), compiler=compiler)
    assert_held_back(path, *lacking(compiler))


def test_a_member_that_32_bit_windows_names_stays_a_part_of_its_struct(tmp_path):
    source = """static struct options { int threads, is_wide; } options;
        APART static struct options *all(void) { return &options; }
        static struct options *(*volatile getter)(void) = all;
        API void reset(void) { unsigned a = 7, b, c = 0, d;
            __asm__("cpuid" : "+a"(a), "=b"(b), "+c"(c), "=d"(d));
            options.is_wide = b >> 5 & 1; }
        API int run(int n) {
            if (n == 3) getter()->is_wide = 1;
            return options.is_wide ? wide(n) : narrow(n);
        }"""
    compiler, link = "clang --target=i686-pc-windows-msvc", "-fuse-ld=lld -nostdlib -Wl,-noentry"
    path = library(tmp_path / "x.dll", KERNELS + source, compiler=compiler, link=link)
    assert_held_back(path, "sandybridge")
