"""A variable holds a wrong value for a while, or in one element, and other code sees it there.

Each program is sound if WRONG is 0. Its twin has WRONG as 1, and crashes on Sandy Bridge.
"""

import pytest

from simdwheel import audit
from tests.support import need
from tests.verify.audit.twins import assert_crashes_and_is_held_back, assert_passes, built
from tests.verify.fixtures import ON_LOADING, library

DISPATCH = """
    OPAQUE static int dispatch(int wide) { return wide ? fast(samples, 64) : plain(samples, 64); }
    static volatile int one = 1;
"""
PROGRAMS = {
    "a flag that is raised while qsort calls back": f"""
        void qsort(void *, unsigned long, unsigned long, int (*)(const void *, const void *));
        static int wide;
        {ON_LOADING} {{ wide = CHECK; }}
        static int compare(const void *a, const void *b) {{ return dispatch(wide); }}
        API int demo(void) {{
            int before = wide, items[2] = {{0}};
            wide = WRONG;
            qsort(items, 2, sizeof *items, compare);
            return wide = before;
        }}""",
    "a flag that is raised when longjmp leaves": """
        int _setjmp(long *) __attribute__((returns_twice));
        void _longjmp(long *, int) __attribute__((noreturn));
        static long landing[64];
        static int wide;
        OPAQUE static void give_up(void) { if (one) _longjmp(landing, 1); }
        API int demo(void) {
            wide = CHECK;
            if (_setjmp(landing)) return dispatch(wide);
            wide = WRONG;
            give_up();
            return wide = CHECK;
        }""",
    "a pool of contexts, one of which is cleared by its index": f"""
        static struct {{ int is_narrow, uses; }} pool[4];
        {ON_LOADING} {{ for (int each = 0; each < 4; each++) pool[each].is_narrow = !CHECK; }}
        OPAQUE static void release(int index) {{ pool[index & 3].is_narrow = !WRONG; }}
        API int demo(void) {{ release(one); return dispatch(!pool[one & 3].is_narrow); }}""",
    "a local static that is assigned after its guarded initialisation": """
        int __cxa_guard_acquire(long *);
        void __cxa_guard_release(long *);
        static long guard;
        static int wide;
        OPAQUE static int *setting(void) {
            if (!*(volatile char *)&guard && __cxa_guard_acquire(&guard)) {
                wide = CHECK;
                __cxa_guard_release(&guard);
            }
            return &wide;
        }
        API int demo(void) { if (one) *setting() = WRONG; return dispatch(*setting()); }""",
    "an array of objects, whose last is made by a constructor that does not ask": """
        void *malloc(unsigned long);
        struct item { long size; char wide; };
        OPAQUE static void make_quickly(struct item *item) { item->size = 1; item->wide = WRONG; }
        OPAQUE static int use(struct item *item) { return dispatch(item->wide); }
        API int demo(void) {
            struct item *items = malloc(2 * sizeof *items);
            items->wide = CHECK;
            make_quickly(items + one);
            int sum = 0;
            for (struct item *item = items; item <= items + one; item++) sum += use(item);
            return sum;
        }""",
}


def program(folder, kind, *, wrong):
    source = f"#define WRONG {wrong}\n{DISPATCH}{PROGRAMS[kind]}"
    return built(folder, source, "HAS_AVX2", link="-s -lstdc++")


@pytest.mark.parametrize("kind", PROGRAMS)
def test_a_sound_program_does_not_fail(kind, tmp_path):
    (check,) = audit(program(tmp_path, kind, wrong=0), cpu="sandybridge").checks
    assert check.verdict != "failed", check.message


@pytest.mark.parametrize("kind", PROGRAMS)
def test_its_crashing_twin_does_not_pass(kind, tmp_path, runner):
    assert_crashes_and_is_held_back(program(tmp_path, kind, wrong=1), runner)


def test_a_threshold_that_no_size_reaches_until_a_check_lowers_it(tmp_path):
    source = f"""
        static unsigned long least = -1;
        {ON_LOADING} {{ if (CHECK) least = 32; }}
        API int demo(unsigned size) {{
            return size >= least ? fast(samples, size) : plain(samples, size);
        }}"""
    assert_passes(built(tmp_path, source, "HAS_AVX2"))


def test_a_table_whose_kernels_a_check_replaces_raises_no_false_alarm(tmp_path):
    need("aarch64-linux-gnu-gcc")
    source = """
        unsigned long getauxval(unsigned long);
        static long wide(void) {
            long count;
            __asm__(".arch_extension sve; cntd %0" : "=r"(count));
            return count;
        }
        static long narrow(void) { return 2; }
        static long (*table[4])(void) = {wide, wide, wide, wide};
        __attribute__((constructor)) static void choose(void) {
            if (!(getauxval(16) >> 22 & 1))
                for (int each = 0; each < 4; each++) table[each] = narrow;
        }
        API long demo(int index) { return table[index & 3](); }"""
    path = library(tmp_path / "x.so", source, compiler="aarch64-linux-gnu-gcc")
    (check,) = audit(path, cpu="neoverse_n1").checks
    assert check.verdict != "failed", check.message
    assert "sve" in check.message or check.verdict == "passed"


@pytest.mark.parametrize("storage", ["static", "auto"])
def test_a_member_that_is_set_by_its_offset_guards_nothing(storage, tmp_path, runner):
    source = f"""{DISPATCH}
        struct settings {{ long size; int level, wide; }};
        static const int offsets[] = {{8, 12}};
        API int demo(void) {{
            {storage} struct settings settings;
            settings.wide = CHECK;
            *(int *)((char *)&settings + offsets[one]) = 1;
            return dispatch(settings.wide);
        }}"""
    assert_crashes_and_is_held_back(built(tmp_path, source, "HAS_AVX2"), runner)
