"""A right check does not help if something else sets the flag, or the flag is read before it."""

import pytest

from simdwheel import audit
from tests.verify.fixtures import (
    KERNELS,
    ON_LOADING,
    RUN,
    assert_dispatched,
    assert_held_back,
    library,
    target_of,
    wheel,
)

HEADERS = "".join(f"#include <{name}.h>\n" for name in ("pthread", "stdio", "stdlib", "string"))
IN_A_THREAD = f"""{RUN} {{
    pthread_t thread; pthread_create(&thread, 0, work, (void *)a); return pthread_join(thread, 0);
}}"""
CONTEXT = """struct context { long used; int flags; };
API APART int use(struct context *c, const int *a, int n) {
    return c->flags & 8 ? fast(a, n) : plain(a, n);
}"""
CREATE = """API APART struct context *create(void) {
    struct context *c = calloc(1, sizeof *c); c->flags = HAS_AVX2 ? 8 : 0; return c;
}"""

MISTAKES = {
    "a constructor sets a thread-local variable": f"""static __thread kernel *chosen = fast;
        {ON_LOADING} {{ chosen = HAS_AVX2 ? fast : plain; }}
        static void *work(void *a) {{ return (void *)(long)chosen(a, 8); }} {IN_A_THREAD}""",
    "pthread_once sets a thread-local variable": f"""static __thread kernel *chosen = fast;
        static pthread_once_t once;
        static void choose(void) {{ chosen = HAS_AVX2 ? fast : plain; }}
        static void *work(void *a) {{
            pthread_once(&once, choose); return (void *)(long)chosen(a, 8);
        }}
        {IN_A_THREAD}""",
    "a thread is started after its variable is set": f"""static __thread int is_new = 1;
        static void *work(void *a) {{ return (void *)(long)(is_new ? fast(a, 8) : plain(a, 8)); }}
        APART static int start(const int *a) {{
            pthread_t t; return pthread_create(&t, 0, work, (void *)a);
        }}
        {RUN} {{ is_new = HAS_AVX2; return start(a) + 1; }}""",
    "a callback runs before the check": f"""static int is_old, table[4];
        static int compare(const void *a, const void *b) {{
            return is_old ? plain(a, 1) : fast(b, 1);
        }}
        {ON_LOADING} {{ qsort(table, 4, 4, compare); is_old = !HAS_AVX2; }}
        {RUN} {{ return compare(a, a); }}""",
    "sscanf replaces the answer": f"""static int level; {ON_LOADING} {{ level = HAS_AVX2 ? 2 : 0; }}
        {RUN} {{
            if (n > 8) sscanf("2", "%d", &level);
            return level >= 2 ? fast(a, n) : plain(a, n);
        }}""",
    "malloc leaves the flag unset": f"""{CONTEXT} APART static struct context *create(void) {{
            struct context *c = malloc(sizeof *c); if (HAS_AVX2) c->flags = 8; return c;
        }}
        {RUN} {{ return use(create(), a, n); }}""",
    "memcpy restores a saved context": f"""{CONTEXT} {CREATE}
        {RUN} {{ struct context *c = create(); memcpy(c, a, n); return use(c, a, n); }}""",
    "an option shares the flag's word": f"""{CONTEXT} {CREATE}
        API APART void set(struct context *c, int options) {{ c->flags |= options; }}
        {RUN} {{ struct context *c = create(); set(c, n); return use(c, a, n); }}""",
}


@pytest.mark.parametrize("name", MISTAKES)
def test_native_code_that_gets_round_the_check(name, tmp_path):
    assert_held_back(library(tmp_path / "x.so", HEADERS + MISTAKES[name], *KERNELS))


SETTABLE = f"""API int level; {ON_LOADING} {{ level = HAS_AVX2; }}
API void force_level(int to) {{ level = to; }}
API APART int run_avx2(const int *a, int n) {{ return fast(a, n) + 1; }}
{RUN} {{ return level ? run_avx2(a, n) : plain(a, n); }}"""
OPENS = "import ctypes, os\nlib = ctypes.CDLL(os.path.join(os.path.dirname(__file__), 'libx.so'))\n"


def with_python(folder, text):
    files = {"x/libx.so": library(folder / "x.so", SETTABLE, *KERNELS), "x/__init__.py": text}
    return wheel(folder, files)


@pytest.mark.parametrize(
    "statement",
    [
        "lib.force_level(1)",
        "ctypes.c_int.in_dll(lib, 'level').value = 1",
        "def run(kind='avx2'): return getattr(lib, f'run_{kind}')",
    ],
)
def test_python_that_gets_round_the_check(statement, tmp_path):
    assert_held_back(with_python(tmp_path, OPENS + statement))


def test_a_setter_that_only_the_user_may_call_is_an_assumption(tmp_path):
    target = target_of(with_python(tmp_path, OPENS + "run = lib.run"))
    assert_dispatched(target)
    assert "no-override" in target.rules


def test_an_error_before_the_check_leaves_the_default(tmp_path):
    loader = """import ctypes, os
here = os.path.dirname(__file__)
base, is_new = ctypes.CDLL(os.path.join(here, "libbase.so")), True
try:
    os.stat("/sys/missing")
    is_new = base.has_avx2()
except OSError:
    pass
if is_new:
    ctypes.CDLL(os.path.join(here, "libwide.so"))
"""
    files = {
        "x/libbase.so": library(tmp_path / "a.so", "API int has_avx2(void) { return HAS_AVX2; }"),
        "x/libwide.so": library(tmp_path / "b.so", f"{RUN} {{ return fast(a, n); }}", KERNELS[1]),
        "x/__init__.py": loader,
    }
    assert_held_back(wheel(tmp_path, files))


def test_a_tail_call_through_a_constant_table_does_not_hand_the_table_out(tmp_path):
    source = "static kernel *const kernels[] = {plain, fast};"
    source += f"{RUN} {{ return kernels[!!HAS_AVX2](a, n); }}"
    assert_dispatched(target_of(library(tmp_path / "x.so", source, *KERNELS)))


def test_a_condition_that_is_tested_again_after_the_check_gives_no_false_alarm(tmp_path):
    body = "int large = n > 8; if (large && !HAS_AVX2) return -1;"
    body += "return large ? fast(a, n) : plain(a, n);"
    path = library(tmp_path / "x.so", (f"{RUN} {{ {body} }}", "-O0"), *KERNELS)
    assert audit(path, cpu="nehalem").checks[0].verdict != "failed"


@pytest.mark.parametrize(
    ("name", "is_assumed"),
    [("force_level", True), ("setCPUFlags", True), ("set_width", False), ("isal_reset", False)],
)
def test_only_its_name_tells_an_override_from_a_mistake(name, is_assumed, tmp_path):
    source = f"""static int flag; {ON_LOADING} {{ flag = HAS_AVX2; }}
        API void {name}(int number) {{ flag = number; }}
        {RUN} {{ return flag ? fast(a, n) : plain(a, n); }}"""
    path = library(tmp_path / "x.so", source, *KERNELS)
    if is_assumed:
        assert target_of(path).rules == ("no-override",)
    else:
        assert_held_back(path)


def test_a_registry_of_options_that_holds_the_address_of_the_flag(tmp_path):
    source = f"""void *malloc(unsigned long);
        static struct option {{ struct option *next; int *value; }} *options;
        static int flag, is_verbose;
        APART static void add(int *value) {{
            struct option *one = malloc(sizeof *one);
            *one = (struct option){{options, value}};
            options = one;
        }}
        {ON_LOADING} {{ add(&is_verbose); add(&flag); flag = HAS_AVX2; }}
        API void reset(void) {{
            for (struct option *at = options; at; at = at->next) *at->value = 1;
        }}
        {RUN} {{ return flag ? fast(a, n) : plain(a, n); }}"""
    assert_held_back(library(tmp_path / "x.so", source, *KERNELS))


# Each sets the flag to VALUE, through a pointer that it finds in memory.
ALIASES = {
    "a session points to the settings": f"""
        static struct settings {{ int threads, level, flag; }} settings;
        struct session {{ struct settings *settings; }};
        {ON_LOADING} {{ settings.flag = HAS_AVX2; }}
        API struct session *start(void) {{
            struct session *session = malloc(sizeof *session);
            session->settings = &settings;
            return session;
        }}
        API void preset(struct session *session) {{ session->settings->flag = VALUE; }}
        {RUN} {{ return settings.flag ? fast(a, n) : plain(a, n); }}""",
    "a table of options is handed out": f"""static int flag, threads;
        static struct option {{ const char *name; int *value; }} table[] = {{
            {{"threads", &threads}}, {{"simd", &flag}}, {{0}}}};
        {ON_LOADING} {{ flag = HAS_AVX2; }}
        API struct option *options(void) {{ return table; }}
        API void reset(struct option *at) {{ for (; at->name; at++) *at->value = VALUE; }}
        {RUN} {{ return flag ? fast(a, n) : plain(a, n); }}""",
}


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("name", ALIASES)
def test_a_store_through_a_pointer_that_was_kept(name, compiler, tmp_path):
    def built(value):
        source = HEADERS + ALIASES[name].replace("VALUE", value)
        return library(tmp_path / f"{value}.so", source, *KERNELS, compiler=compiler)

    assert_held_back(built("1"))
    assert_dispatched(target_of(built("0")))
