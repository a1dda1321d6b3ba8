"""A store whose place or length is not known may replace an answer in its array."""

import pytest

from simdwheel import audit
from tests.verify.audit.twins import assert_crashes_and_is_held_back, assert_passes, built
from tests.verify.fixtures import assert_held_back

STORES = {
    "an index": ("int", "on[count - 1] = VALUE;"),
    "a loop": ("char", "for (int at = 0; at < count; at++) on[at] = VALUE;"),
    "a fill": ("char", "memset(on, VALUE, count);"),
}


def source(storage, element, store, value):
    return f"""
    void *memset(void *, int, unsigned long), *memcpy(void *, const void *, unsigned long);
    int getpagesize(void);
    API int demo(void) {{
        {storage} {element} on[8] = {{0}};
        int count = getpagesize() / 1024;
        on[3] = CHECK;
        {store.replace("VALUE", value)}
        return on[3] ? fast(samples, 64) : plain(samples, 64);
    }}"""


@pytest.mark.parametrize("flags", ["-O0", "-O2"])
@pytest.mark.parametrize("storage", ["static", ""])
@pytest.mark.parametrize("kind", [*STORES, "a copy"])
def test_it_may_turn_a_feature_on(kind, storage, flags, runner, tmp_path):
    element, store = STORES.get(kind, ("char", 'memcpy(on, "1111", count);'))
    text = f'#pragma GCC optimize "{flags}"\n' + source(storage, element, store, "1")
    assert_crashes_and_is_held_back(built(tmp_path, text, "HAS_AVX2"), runner)


@pytest.mark.parametrize("kind", STORES)
def test_it_may_do_so_in_the_heap(kind, runner, tmp_path):
    element, store = STORES[kind]
    text = source("", element, store, "1").replace(
        "on[8] = {0}", "*volatile made = calloc(8, 4), *on = made"
    )
    text = "void *calloc(unsigned long, unsigned long);" + text.replace("/ 1024", "/ 1024 & 7")
    assert_crashes_and_is_held_back(built(tmp_path, text, "HAS_AVX2"), runner)


@pytest.mark.parametrize("kind", STORES)
def test_one_that_can_only_turn_it_off_is_harmless(kind, tmp_path):
    assert_passes(built(tmp_path, source("static", *STORES[kind], "0"), "HAS_AVX2"))


def lazily(flag, use):
    """`demo` sets a flag on its first call, runs `use`, and then trusts the flag."""
    return f"""int getpagesize(void);
    static int is_ready;
    API int demo(void) {{
        int count = getpagesize() / 1024;
        if (!is_ready) is_ready = 1, {flag} = CHECK;
        {use};
        return {flag} ? fast(samples, 64) : plain(samples, 64);
    }}"""


# In a stripped library, `peek` makes each of these seem to be two objects.
ACROSS_PARTS = {
    "upward": """static int on[6];
        API int *peek(void) { return &on[2]; }
        OPAQUE static void enable(int n) { for (int at = 0; at < n; at++) on[at] = VALUE; }"""
    + lazily("on[3]", "enable(count)"),
    "downward": """static int on[6];
        OPAQUE static void enable(int n) { for (volatile int *at = on + 5; n--;) *at-- = VALUE; }"""
    + lazily("on[2]", "enable(count)"),
    "downward from an index": """static int on[8];
        OPAQUE static void enable(int from, int n) {
            for (volatile int *at = on + 4 + (from & 1); n--;) *--at = VALUE;
        }"""
    + lazily("on[1]", "enable(count, count)"),
    "by an offset": """static struct { int threads, level, wide; } options;
        API int *peek(void) { return &options.level; }
        OPAQUE static void set(int offset) { *(int *)((char *)&options + offset) = VALUE; }"""
    + lazily("options.wide", "set(2 * count)"),
    "in a long copy": """static struct { char path[512]; int wide; } options;
        static const typeof(options) defaults = {"/tmp", VALUE};
        OPAQUE static void copy(volatile char *to, const char *from, int n) {
            while (n--) *to++ = *from++;
        }"""
    + lazily("options.wide", "copy((char *)&options, (const char *)&defaults, sizeof options)"),
}


@pytest.mark.parametrize("link", ["", "-s"])
@pytest.mark.parametrize("kind", ACROSS_PARTS)
def test_it_may_run_on_into_another_part_of_its_object(kind, link, runner, tmp_path):
    faulty, sound = (
        built(tmp_path / value, ACROSS_PARTS[kind].replace("VALUE", value), "HAS_AVX2", link=link)
        for value in "10"
    )
    assert_crashes_and_is_held_back(faulty, runner)
    assert audit(sound, cpu="sandybridge").checks[0].verdict != "failed"


def test_a_pass_is_not_proved_if_the_start_of_its_struct_escapes(tmp_path):
    source = """static struct { long threads; int wide; } options;
        API void *all_options(void) { return &options; }
        OPAQUE static int read(const int *flag) { return *flag; }
        __attribute__((constructor)) static void init(void) { options.wide = CHECK; }
        API int demo(void) { return read(&options.wide) ? fast(samples, 64) : 0; }"""
    path = built(tmp_path, source, "HAS_AVX2")
    verdicts = [
        audit(path, cpu="sandybridge", strict=strict).checks[0].verdict for strict in (False, True)
    ]
    assert verdicts == ["passed", "unverified"]


@pytest.mark.parametrize(
    "setter",
    [
        "API void set_mode(int mode) { state = (state & ~6) | (mode & 7) << 1; }",
        "API void count_call(void) { state++; }",
    ],
    ids=["too wide a mask", "a counter"],
)
def test_an_export_that_spills_into_the_answer_is_no_override(setter, tmp_path):
    source = f"""static unsigned state; {setter}
        __attribute__((constructor)) static void init(void) {{ state |= CHECK ? 8 : 0; }}
        API int demo(void) {{ return state & 8 ? fast(samples, 64) : 0; }}"""
    assert_held_back(built(tmp_path, source, "HAS_AVX2"), "sandybridge")


CONTEXT = """
    typedef __SIZE_TYPE__ size_t;
    void *malloc(size_t), *memset(void *, int, size_t), *memcpy(void *, const void *, size_t);
    void explicit_bzero(void *, size_t);
    int sscanf(const char *, const char *, ...);
    struct context { long total; int count, is_plain, state[16]; };
    static const struct context defaults = {.count = 8, .state = {1, 2, 3}};
    static void *(*volatile set_bytes)(void *, int, size_t) = memset;
    OPAQUE static void wipe(volatile char *at, size_t size) { while (size--) *at++ = 0; }
    OPAQUE static void copy(volatile char *to, const char *from, size_t size) {
        while (size--) *to++ = *from++;
    }
    API struct context *make(void) {
        struct context *one = malloc(sizeof *one);
        one->count = 4;
        one->is_plain = !(CHECK);
        return one;
    }
    API void reset(struct context *one) { one->total = one->count; RESET; }
    API int use(struct context *one) { return (one->is_plain ? plain : fast)(samples, 64) + 1; }
    API int demo(void) {
        void (*volatile call)(struct context *) = reset;
        struct context *one = make();
        call(one);
        return use(one);
    }"""
RESETS = {
    "explicit_bzero": "explicit_bzero(one, sizeof *one)",
    "a fill of unknown length": "memset(one, 0, 16 + 4 * one->count)",
    "a copy of unknown length": "memcpy(one, &defaults, 16 + 4 * one->count)",
    "memset in a variable": "set_bytes(one, 0, sizeof *one)",
    "a loop that wipes": "wipe((char *)one, sizeof *one)",
    "a loop that copies": "copy((char *)one, (const char *)&defaults, sizeof *one)",
    "a fill of the member before": "memset(&one->count, 0, 1 + one->count)",
    "sscanf": 'sscanf("0", "%d", &one->is_plain)',
}


@pytest.mark.parametrize("flags", ["-O0", "-O2", "-Os"])
@pytest.mark.parametrize("kind", RESETS)
def test_a_reset_may_clear_the_flag_of_a_context(kind, flags, runner, tmp_path):
    text = CONTEXT.replace("RESET", RESETS[kind])
    text = f'#pragma GCC optimize "{flags}"\n{text}'
    assert_crashes_and_is_held_back(built(tmp_path, text, "HAS_AVX2"), runner)


def test_a_wipe_is_harmless_to_a_flag_that_is_off_at_zero(tmp_path):
    text = CONTEXT.replace("!(CHECK)", "CHECK")
    text = text.replace("RESET", RESETS["a loop that wipes"]).replace(
        "plain : fast", "fast : plain"
    )
    assert_passes(built(tmp_path, text, "HAS_AVX2"))


@pytest.mark.parametrize("storage", ["static", ""])
def test_explicit_bzero_clears_a_variable(storage, runner, tmp_path):
    text = f"""void explicit_bzero(void *, unsigned long);
    API int demo(void) {{
        {storage} struct {{ long total; int is_plain; }} one;
        one.is_plain = !(CHECK);
        explicit_bzero(&one, sizeof one);
        return one.is_plain ? plain(samples, 64) : fast(samples, 64);
    }}"""
    assert_crashes_and_is_held_back(built(tmp_path, text, "HAS_AVX2"), runner)


@pytest.mark.parametrize(
    ("setting", "test"), [("CHECK", "one->flag"), ("!(CHECK)", "!one->flag")], ids=["on", "off"]
)
def test_a_bit_field_that_is_the_first_store_to_its_byte(setting, test, runner, tmp_path):
    text = f"""void *calloc(unsigned long, unsigned long);
    struct context {{ long total; unsigned is_done : 1, flag : 1; }};
    API struct context *make(void) {{
        struct context *volatile made = calloc(1, sizeof *made), *one = made;
        one->flag = {setting};
        return one;
    }}
    API int use(struct context *one) {{ return {test} ? fast(samples, 64) : plain(samples, 64); }}
    API int demo(void) {{ return use(make()); }}"""
    sound = built(tmp_path / "sound", text, "HAS_AVX2")
    assert audit(sound, cpu="sandybridge").checks[0].verdict != "failed"
    assert_crashes_and_is_held_back(built(tmp_path / "faulty", text, "HAS_AVX"), runner)


@pytest.mark.parametrize(
    "write",
    [
        'sprintf(one.name, "block-%d", getpagesize())',
        'snprintf(one.name, 12, "block-%d", getpagesize())',
        'strcpy(one.name, "block-"); strcat(one.name, text)',
        "strncpy(one.name, long_text, 12)",
    ],
)
def test_a_text_may_run_over_into_the_flag_after_it(write, runner, tmp_path):
    source = f"""#include <stdio.h>
    #include <string.h>
    #include <unistd.h>
    #pragma GCC diagnostic ignored "-Wstringop-overflow"
    static const char *volatile text = "4096", *volatile long_text = "block-4096";
    static struct {{ char name[8]; int is_wide; }} one;
    OPAQUE static void describe(void) {{ {write}; }}
    API int demo(void) {{
        one.is_wide = CHECK;
        describe();
        return one.is_wide ? fast(samples, 64) : plain(samples, 64);
    }}"""
    assert_crashes_and_is_held_back(built(tmp_path, source, "HAS_AVX2"), runner)
