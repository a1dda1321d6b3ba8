"""A store whose place or length is not known may replace an answer in its array."""

import pytest

from tests.verify.audit.twins import assert_crashes_and_is_held_back, assert_passes, built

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
