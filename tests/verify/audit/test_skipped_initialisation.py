"""A check that runs once, or that throws, may not have left the answer that it seems to."""

import subprocess

import pytest

from tests.support import need
from tests.verify.audit.twins import assert_crashes_and_is_held_back, assert_passes, built

PRELUDE = """
    int pthread_once(int *, void (*)(void)), setenv(const char *, const char *, int);
    char *getenv(const char *);
    static int once, other_once, done, other_done, is_narrow;
    static volatile int table;
    static void fill(void) { table = 1; }
    static void detect(void) { is_narrow = !(CHECK); }
    #define RUN (is_narrow ? plain(samples, 64) : fast(samples, 64))
"""
# Each has a mistake where `WRONG` stands, and is sound with the other text.
PROGRAMS = {
    "a reset after the one run": (
        """OPAQUE static int run(void) { pthread_once(&once, detect); return RUN; }
        API void reset(void) { WRONG = 0; }
        API int demo(void) { run(); reset(); return run(); }""",
        "is_narrow",
        "table",
    ),
    "one control for two routines": (
        """API int demo(void) {
            pthread_once(&WRONG, fill);
            pthread_once(&once, detect);
            return RUN;
        }""",
        "once",
        "other_once",
    ),
    "one control in two functions": (
        """API void prepare(void) { pthread_once(&WRONG, fill); }
        API int run(void) { pthread_once(&once, detect); return RUN; }
        static void (*volatile first)(void) = prepare;
        API int demo(void) { first(); return run(); }""",
        "once",
        "other_once",
    ),
    "one flag for two initialisations": (
        """OPAQUE static void prepare(void) { if (!WRONG) { WRONG = 1; table = 1; } }
        OPAQUE static void ask(void) { if (!done) { detect(); done = 1; } }
        API int demo(void) { prepare(); ask(); return RUN; }""",
        "done",
        "other_done",
    ),
    "an override that the library puts in its environment": (
        """int putenv(char *);
        API int demo(void) {
            putenv("WRONG=1");
            detect();
            if (getenv("FORCE_WIDE")) is_narrow = 0;
            return RUN;
        }""",
        "FORCE_WIDE",
        None,
    ),
    "an override that the library sets itself": (
        """API int demo(void) {
            setenv("WRONG", "1", 0);
            detect();
            if (getenv("FORCE_WIDE")) is_narrow = 0;
            return RUN;
        }""",
        "FORCE_WIDE",
        None,
    ),
}


@pytest.mark.parametrize("kind", PROGRAMS)
def test_a_mistake_is_held_back_and_its_twin_passes(kind, runner, tmp_path):
    source, wrong, right = PROGRAMS[kind]
    path = built(tmp_path, PRELUDE + source.replace("WRONG", wrong), "HAS_AVX2")
    assert_crashes_and_is_held_back(path, runner)
    if right:
        assert_passes(built(tmp_path, PRELUDE + source.replace("WRONG", right), "HAS_AVX2"))


@pytest.mark.parametrize("optimisation", ["O0", "O1", "Os"])
@pytest.mark.parametrize(("shared", "mode"), [("done", 1), ("other_done", 0)])
def test_either_of_two_flags_may_be_the_shared_one(optimisation, shared, mode, runner, tmp_path):
    source = f"""
        API void prepare(void) {{ {shared} = 1; }}
        API __attribute__((optimize("{optimisation}"))) int run(int mode) {{
            if (mode) {{ if (!done) goto ask; }} else if (!other_done) goto ask;
            goto use;
            ask: is_narrow = !(CHECK); done = other_done = 1;
            use: return RUN;
        }}
        static void (*volatile first)(void) = prepare;
        static int (*volatile second)(int) = run;
        API int demo(void) {{ first(); return second({mode}); }}"""
    assert_crashes_and_is_held_back(built(tmp_path, PRELUDE + source, "HAS_AVX2"), runner)


CXX_PRELUDE = """
    #define OPAQUE __attribute__((noipa))
    #define CHECK __builtin_cpu_supports("avx2")
    #define API extern "C"
    static volatile int setting;
    OPAQUE static int fast(void) { __asm__ volatile("vpaddd %ymm0, %ymm0, %ymm0"); return 1; }
"""


@pytest.mark.parametrize(
    "source",
    [
        """OPAQUE static void configure(bool &wide, int n) {
            wide = true;
            if (n >= 0) throw 1;
            wide = CHECK;
        }
        API int demo(void) {
            bool wide = false;
            try { configure(wide, setting); } catch (...) {}
            return wide ? fast() : 0;
        }""",
        """static int wide;
        OPAQUE static void enable(void) { wide = 1; if (!(CHECK)) throw 1; }
        API int demo(void) {
            wide = 0;
            try { enable(); } catch (int) {}
            return wide ? fast() : 0;
        }""",
    ],
    ids=["a local", "a static"],
)
def test_what_a_callee_stores_before_it_throws_counts(source, runner, tmp_path):
    need("g++")
    (tmp_path / "x.cc").write_text(CXX_PRELUDE + source)
    command = ["g++", "-O2", "-shared", "-fPIC", "x.cc", "-o", "x.so"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert_crashes_and_is_held_back(tmp_path / "x.so", runner)
