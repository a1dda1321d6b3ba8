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
    kernel,
    library,
    target_of,
    verdict,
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
    "initialised-first": [
        "static int slow; APART void init(void) { slow = !CHECK; } int a[64], n;"
        "static int method(void) { return slow ? plain(a, n) : fast(a, n); }"
        "void *methods[] = {init, method}; API void *PyInit_x(void) { return methods; }"
    ],
    "versions-offered": [
        "void keep(kernel *, kernel *, int);API void list(void) { keep(plain, fast, CHECK); }"
    ],
    "stored-answer": [
        "struct state { int size, flag; };"
        "API void make(struct state *s) { s->flag = CHECK; }"
        "API int run(struct state *s, int *a) { return s->flag ? fast(a, 9) : plain(a, s->size); }"
    ],
    "twin-on-a-flag": [
        "void keep(int); API void make(void) { keep(CHECK); }"
        "API int run(int *a, int n, int flag) { return flag ? fast(a, n) : plain(a, n); }"
    ],
    "several-levels": [
        "kernel widest; void keep(int); kernel *const table[] = {plain, fast, widest};"
        "API void make(void) { keep(CHECK + (CHECK & cpuid(7, 1) >> 16)); }"
        "API int run(int *a, int n, int level) { return table[level](a, n); }",
        WIDEST,
    ],
    "exported-kernel": [
        "API APART int wide(const int *a, int n) { return fast(a, n) + 1; }"
        + RUN
        + "{ return CHECK ? wide(a, n) : plain(a, n); }"
    ],
    "unused": [
        GUARDED.replace("HAS_AVX2", "CHECK"),
        ("APART float idle(float *a) { return a[0] * a[1] + a[2]; }", V3),
    ],
}


def built(rule, check, folder):
    first, *others = RULES[rule]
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


@pytest.mark.parametrize("rule", RULES)
def test_no_rule_takes_a_check_of_avx_for_one_of_avx2(rule, tmp_path):
    assert audit(built(rule, "HAS_AVX", tmp_path), cpu="sandybridge").exit_code in (1, 4)


@pytest.mark.parametrize("rule", ["versions-offered", "stored-answer", "twin-on-a-flag"])
def test_no_rule_excuses_what_a_compiler_flag_left_outside_a_kernel(rule, tmp_path):
    first, *others = RULES[rule]
    scalar = "APART int fast(const int *a, int n) { return *(double *)a * n; }"
    units = first.replace("CHECK", "HAS_AVX2"), *others, KERNELS[0], (scalar, V3)
    assert audit(library(tmp_path / "x.so", *units), cpu="nehalem").exit_code in (1, 4)


@pytest.mark.parametrize(
    ("call", "test", "expected"),
    [("s->flag", "flag", 0), ("1", "flag", 4), ("s->flag", "!((long)a & 31)", 4)],
)
def test_a_constant_or_an_alignment_is_no_answer(call, test, expected, tmp_path):
    source = f"""struct state {{ int size, flag; }};
    API void make(struct state *s) {{ s->flag = HAS_AVX2; }}
    API int pick(int *a, int n, int flag) {{ return {test} ? fast(a, n) : plain(a, n); }}
    API int run(struct state *s, int *a) {{ return pick(a, 9, {call}); }}"""
    assert audit(library(tmp_path / "x.so", source, *KERNELS), cpu="nehalem").exit_code == expected


@pytest.mark.parametrize(("asked", "rules"), [("avx2", ("named-feature",)), ("sse4_2", None)])
def test_a_native_function_answers_for_the_feature_that_python_names(asked, rules, tmp_path):
    module = "int a[64], n; API void *PyInit__core_avx2(void) { n = fast(a, n); return a; }"
    cpu = "void keep(int); API void *PyInit__cpu(void) { keep(HAS_AVX2); return keep; }"
    files = {
        "x/_core_avx2.abi3.so": library(tmp_path / "core.so", module, KERNELS[1]),
        "x/_cpu.abi3.so": library(tmp_path / "cpu.so", cpu),
        "x/__init__.py": f"from . import _cpu\nif _cpu.has({asked!r}):\n from . import _core_avx2",
    }
    target = target_of(wheel(tmp_path, files))
    if rules:
        assert (verdict(target), target.rules) == (("sse2", "avx2", None), rules)
    else:
        assert "avx2" in (target.requires.level, *target.unresolved)


def test_a_proof_passes_strictly(tmp_path):
    report = audit(library(tmp_path / "x.so", GUARDED, *KERNELS), max_level="sse2", strict=True)
    assert (report.exit_code, report.targets[0].basis, report.targets[0].rules) == (0, "proved", ())


def test_a_global_setting_is_not_taken_for_the_answer_that_was_lost(tmp_path):
    source = "void keep(int); API void make(void) { keep(HAS_AVX2); } int simd = 1;"
    source += "API void set(int to) { simd = to; }"
    source += RUN + "{ return simd ? fast(a, n) : plain(a, n); }"
    assert audit(library(tmp_path / "x.so", source, *KERNELS), cpu="nehalem").exit_code in (1, 4)


def behind_a_flag(folder, more="", level=1, body="sum += a[i] * a[i] + (a[i] >> 3)"):
    """A stripped library, whose flag seems to be part of a table of which the address is taken."""
    state = "struct { int table[64]; long long before; int level; } state"
    first = f"{state} = {{{{1}}, 1, {level}}}; API int *table(void) {{ return state.table; }}"
    first += "API void set_before(long long to) { state.before = to; }"
    guarded = f"""extern __attribute__((visibility("hidden"))) {state};
    APART int fast(const int *a, int n) {{
        __asm__ goto("cmpl $5, %0; jl %l1" :: "m"(state.level) :: narrow);
        int sum = 0;
        for (int i = 0; i < n; i++) {body};
        return sum;
        narrow: return plain(a, n);
    }}"""
    return library(folder / "x.so", first + more + UNGUARDED, KERNELS[0], (guarded, f"-O3 {V3}"))


def test_a_flag_that_nothing_sets_keeps_its_first_value(tmp_path):
    target = target_of(path := behind_a_flag(tmp_path))
    assert (target.requires.level, target.unresolved, target.rules) == ("sse2", (), ("never-set",))
    assert audit(path, max_level="sse2", strict=True).exit_code == 4


@pytest.mark.parametrize(
    "change",
    [
        {"level": 5},
        {"level": 0},
        {"more": "API void set(int to) { state.level = to; }"},
        {"more": "API int *find(void) { return &state.level; }"},
        {"more": 'API void fill(void) { __asm__("movups %%xmm0, %0" : "=m"(state.before)); }'},
        {"body": "sum = *(volatile double *)a"},
    ],
    ids=["starts set", "starts as zero", "named", "address taken", "wide store", "no kernel"],
)
def test_a_flag_that_may_be_set_guards_nothing(change, tmp_path):
    assert audit(behind_a_flag(tmp_path, **change), cpu="nehalem").exit_code == 1
