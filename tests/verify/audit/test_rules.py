"""Each rule of inference lets one kind of dispatch pass, is named, and stops short of a fault."""

import pytest

from simdwheel import audit
from tests.verify.fixtures import (
    GUARDED,
    KERNELS,
    ON_LOADING,
    RUN,
    UNGUARDED,
    V3,
    V4,
    assert_dispatched,
    assert_held_back,
    kernel,
    library,
    target_of,
    wheel,
)

WIDEST = (kernel("widest"), f"-O3 {V4} -mprefer-vector-width=512")
# CHECK stands for the CPU check.
RULES = {
    "no-override": [
        f"static int flag; {ON_LOADING} {{ flag = CHECK; }} API void force(int n) {{ flag = n; }}"
        + RUN
        + "{ return flag ? fast(a, n) : plain(a, n); }"
    ],
    "exported-kernel": [
        "API APART int sum_avx2(const int *a, int n) { return fast(a, n) + 1; }"
        + RUN
        + "{ return CHECK ? sum_avx2(a, n) : plain(a, n); }"
    ],
    "later-rows": [
        "struct row { unsigned needs; kernel *run; };"
        "static const struct row rows[] = {{1, fast}, {0, plain}};"
        "API void make(const struct row **best) { *best = rows + !CHECK; }"
    ],
    "one-type": [
        "struct state { int size, flag; };"
        "API void make(struct state *s) { s->flag = CHECK; }"
        "API int run(struct state *s, int *a) { return s->flag ? fast(a, 9) : plain(a, s->size); }"
    ],
}
PROVED = {
    "a flag that is set before it is read": [
        "static int slow; APART void init(void) { slow = !CHECK; } int a[64], n = 64;"
        "static int method(void) { return slow ? plain(a, n) : fast(a, n); }"
        "void *methods[] = {method}; API void *PyInit_x(void) { init(); return methods; }"
    ],
    "a kernel that nothing refers to": [
        GUARDED.replace("HAS_AVX2", "CHECK"),
        ("APART float idle(float *a) { return a[0] * a[1] + a[2]; }", V3),
    ],
}
# Each asks the CPU, but leaves the choice to code that the audit does not see.
LEFT_TO_THE_CALLER = {
    "versions handed over": [
        "void keep(kernel *, kernel *, int);API void list(void) { keep(plain, fast, CHECK); }"
    ],
    "the caller's flag": [
        "void keep(int); API void make(void) { keep(CHECK); }"
        "API int run(int *a, int n, int flag) { return flag ? fast(a, n) : plain(a, n); }"
    ],
    "the caller's index": [
        "kernel widest; void keep(int); kernel *const table[] = {plain, fast, widest};"
        "API void make(void) { keep(CHECK + (CHECK & cpuid(7, 1) >> 16)); }"
        "API int run(int *a, int n, int level) { return table[level](a, n); }",
        WIDEST,
    ],
}


def built(name, check, folder):
    first, *others = (RULES | PROVED | LEFT_TO_THE_CALLER)[name]
    return library(folder / "x.so", first.replace("CHECK", check), *others, *KERNELS)


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_is_named_and_is_no_proof(rule, tmp_path):
    target = target_of(path := built(rule, "HAS_AVX2", tmp_path))
    assert (target.requires.level, target.unresolved) == ("sse2", ())
    assert (target.basis, target.rules) == ("inferred", (rule,))
    (check,) = audit(path, max_level="sse2").checks
    assert check.verdict == "passed"
    assert f"by inference ({rule})" in check.message
    assert audit(path, max_level="sse2", strict=True).exit_code == 4
    assert audit(path, cpu="nehalem", strict=True).exit_code == 4


@pytest.mark.parametrize("name", PROVED)
def test_no_rule_is_needed(name, tmp_path):
    target = target_of(built(name, "HAS_AVX2", tmp_path))
    assert (target.requires.level, target.unresolved) == ("sse2", ())
    assert (target.basis, target.rules) == ("proved", ())


@pytest.mark.parametrize("name", [*RULES, *PROVED, *LEFT_TO_THE_CALLER])
def test_a_check_of_avx_is_not_taken_for_one_of_avx2(name, tmp_path):
    assert_held_back(built(name, "HAS_AVX", tmp_path), "sandybridge", "(avx2|fma)")


@pytest.mark.parametrize("name", LEFT_TO_THE_CALLER)
def test_a_check_nearby_does_not_vouch_for_a_choice(name, tmp_path):
    assert_held_back(built(name, "HAS_AVX2", tmp_path))


CONTEXT = """struct state { int size, flag; }; void *calloc(unsigned long, unsigned long);
    API struct state *make(void) { struct state *s = calloc(1, 8); s->flag = HAS_AVX2; return s; }
    APART static int pick(int *a, int n, int flag) { return TEST ? fast(a, n) : plain(a, n); }
    API int run(struct state *s, int *a) { return pick(a, s->size, FLAG); }"""
COPY = "API struct state *copy(void) { struct state *s = calloc(1, 8); s->flag = 1; return s; }"


def with_a_context(folder, flag="s->flag", test="flag", more=""):
    source = CONTEXT.replace("FLAG", flag).replace("TEST", test) + more
    return library(folder / "x.so", source, *KERNELS)


def test_a_flag_in_a_context_is_followed(tmp_path):
    assert_dispatched(target_of(with_a_context(tmp_path)))


@pytest.mark.parametrize(
    "mistake",
    [{"flag": "1"}, {"flag": "s->size"}, {"test": "!((long)a & 31)"}, {"more": COPY}],
    ids=["a constant", "another member", "an alignment", "a second constructor"],
)
def test_a_flag_in_a_context_vouches_for_nothing_else(mistake, tmp_path):
    assert_held_back(with_a_context(tmp_path, **mistake))


def asking_by_name(folder, feature):
    module = "int a[64], n = 64; API void *PyInit__core_avx2(void) { n = fast(a, n); return a; }"
    cpu = """int strcmp(const char *, const char *);
    char *PyUnicode_AsUTF8(void *); void *PyBool_FromLong(long), *PyModule_Create2(void *, int);
    static void *has(void *self, void *name) {
        return PyBool_FromLong(strcmp(PyUnicode_AsUTF8(name), "avx2") ? 1 : HAS_AVX2);
    }
    static void *methods[8] = {"has", has, (void *)8};
    static void *definition[13] = {[5] = "_cpu", [8] = methods};
    API void *PyInit__cpu(void) { return PyModule_Create2(definition, 3); }"""
    loader = f"from . import _cpu\nif _cpu.has({feature!r}):\n from . import _core_avx2"
    files = {
        "x/_core_avx2.abi3.so": library(folder / "core.so", module, KERNELS[1]),
        "x/_cpu.abi3.so": library(folder / "cpu.so", cpu),
        "x/__init__.py": loader,
    }
    return wheel(folder, files)


def test_python_may_ask_a_native_function_about_a_feature_by_name(tmp_path):
    assert_dispatched(target_of(asking_by_name(tmp_path, "avx2")))


def test_python_that_asks_about_another_feature_does_not_pass(tmp_path):
    assert_held_back(asking_by_name(tmp_path, "sse4_2"))


def test_a_proof_passes_strictly(tmp_path):
    report = audit(library(tmp_path / "x.so", GUARDED, *KERNELS), max_level="sse2", strict=True)
    assert (report.exit_code, report.targets[0].basis, report.targets[0].rules) == (0, "proved", ())


def test_a_global_setting_is_not_taken_for_the_answer_that_was_lost(tmp_path):
    source = "void keep(int); API void make(void) { keep(HAS_AVX2); } int simd = 1;"
    source += "API void set(int to) { simd = to; }"
    source += RUN + "{ return simd ? fast(a, n) : plain(a, n); }"
    assert_held_back(library(tmp_path / "x.so", source, *KERNELS))


def behind_a_flag(folder, more="", level=1):
    """A stripped library, whose flag seems to be part of a table of which the address is taken."""
    state = "struct { int table[64]; long long before; int level; } state"
    first = f"{state} = {{{{1}}, 1, {level}}}; API int *table(void) {{ return state.table; }}"
    first += "API void set_before(long long to) { state.before = to; }"
    guarded = f"""extern __attribute__((visibility("hidden"))) {state};
    APART int fast(const int *a, int n) {{
        __asm__ goto("cmpl $5, %0; jl %l1" :: "m"(state.level) :: narrow);
        int sum = 0;
        for (int i = 0; i < n; i++) sum += a[i] * a[i] + (a[i] >> 3);
        return sum;
        narrow: return plain(a, n);
    }}"""
    return library(folder / "x.so", first + more + UNGUARDED, KERNELS[0], (guarded, f"-O3 {V3}"))


@pytest.mark.parametrize("level", [0, 1])
def test_a_flag_that_nothing_sets_keeps_its_first_value(level, tmp_path):
    target = target_of(path := behind_a_flag(tmp_path, level=level))
    assert (target.requires.level, target.unresolved, target.rules) == ("sse2", (), ("never-set",))
    assert audit(path, max_level="sse2", strict=True).exit_code == 4


@pytest.mark.parametrize(
    "change",
    [
        {"more": "API void set(int to) { state.level = to; }"},
        {"more": "API int *find(void) { return &state.level; }"},
        {"more": 'API void fill(void) { __asm__("movups %%xmm0, %0" : "=m"(state.before)); }'},
    ],
    ids=["named", "address taken", "wide store"],
)
def test_a_flag_that_may_be_set_guards_nothing(change, tmp_path):
    assert_held_back(behind_a_flag(tmp_path, **change))


def test_a_flag_that_starts_set_guards_nothing(tmp_path):
    assert audit(behind_a_flag(tmp_path, level=5), cpu="nehalem").exit_code == 1


def test_a_public_function_is_no_kernel_though_a_kernel_calls_it(tmp_path):
    source = RULES["exported-kernel"][0].replace("CHECK", "HAS_AVX2").replace("sum_avx2", "total")
    assert_held_back(library(tmp_path / "x.so", source, *KERNELS))
