"""The right check, with an effect that cannot be followed, gives a doubt and no false alarm."""

import subprocess
import sysconfig

import pytest

from simdwheel import audit
from tests.support import need
from tests.verify.audit.twins import assert_crashes_and_is_held_back, assert_passes, built

PRELUDE = """#include <cerrno>
    #include <functional>
    #include <set>
    #include <vector>
    static int wide() { __asm__ volatile("vpaddd %ymm0, %ymm0, %ymm0"); return 1; }
    static int narrow() { return 2; }
    #define DEMO extern "C" int demo()
"""
PROGRAMS = {
    "a shortened list": """DEMO {
        std::vector<int (*)()> kernels = {narrow, wide};
        if (!CHECK) kernels.pop_back();
        return kernels.back()();
    }""",
    "a set of features": """static std::set<int> detect() {
            std::set<int> found;
            if (CHECK) found.insert(2);
            return found;
        }
        DEMO { static auto features = detect(); return features.count(2) ? wide() : narrow(); }""",
    "a replaced closure": """static std::function<int()> chosen = [] { return wide(); };
        static bool is_ready = [] { if (!CHECK) chosen = [] { return narrow(); }; return true; }();
        DEMO { return chosen(); }""",
    "errno": """__attribute__((noipa)) static void probe() { if (!CHECK) errno = ENOTSUP; }
        DEMO { errno = 0; probe(); return errno == ENOTSUP ? narrow() : wide(); }""",
    "a pointer to a virtual member": """struct Codec {
            virtual int plain() { return narrow(); }
            virtual int fast() { return wide(); }
            int (Codec::*chosen)() = CHECK ? &Codec::fast : &Codec::plain;
        };
        static Codec codec;
        DEMO { return (codec.*codec.chosen)(); }""",
}


def compiled(folder, name, feature, optimisation):
    need("g++")
    folder.mkdir()
    check = f'(__builtin_cpu_init(), __builtin_cpu_supports("{feature}"))'
    (source := folder / "x.cpp").write_text(PRELUDE + PROGRAMS[name].replace("CHECK", check))
    options = [optimisation, "-shared", "-fPIC", "-s", "-fno-inline-functions-called-once"]
    subprocess.run(["g++", *options, source, "-o", folder / "x.so"], check=True)
    return folder / "x.so"


@pytest.mark.parametrize("optimisation", ["-O0", "-O2"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_it_is_no_false_alarm(name, optimisation, runner, tmp_path):
    sound = compiled(tmp_path / "sound", name, "avx2", optimisation)
    assert audit(sound, max_level="baseline").checks[0].verdict != "failed"
    assert_crashes_and_is_held_back(
        compiled(tmp_path / "faulty", name, "avx", optimisation), runner
    )


def test_it_does_not_excuse_a_call_with_no_guard(tmp_path):
    source = """static volatile int is_wide;
        __attribute__((constructor)) static void init(void) { is_wide = CHECK; }
        API int run(int n) { return n > 16 ? fast(samples, n) : plain(samples, n); }"""
    path = built(tmp_path, source, "HAS_AVX2")
    assert audit(path, cpu="sandybridge").checks[0].verdict == "failed"


def test_the_best_of_the_requested_kernels_that_the_cpu_has(tmp_path):
    source = """static kernel *const kernels[] = {fast, plain, plain};
        API int run(int wanted) {
            return kernels[__builtin_ctz(((!!CHECK | 2) & wanted) | 4)](samples, 64);
        }"""
    assert_passes(built(tmp_path, source, "HAS_AVX2"))


@pytest.mark.parametrize("optimisation", ["-O0", "-O2"])
def test_a_version_that_is_kept_as_a_double(optimisation, tmp_path):
    source = f"""
        #pragma GCC optimize "{optimisation}"
        static volatile double version;
        __attribute__((constructor)) static void init(void) {{
            if (CHECK) version = 2.0; else version = 1.0;
        }}
        API int run(int n) {{ return version >= 2.0 ? fast(samples, n) : plain(samples, n); }}"""
    path = built(tmp_path, source, "HAS_AVX2")
    assert audit(path, cpu="sandybridge").checks[0].verdict != "failed"


NO_FAULTS = {
    "a module replaces one of its methods": """#include <Python.h>
        static PyObject *wide(PyObject *module, PyObject *n) { return n + fast(samples, 9); }
        static PyObject *narrow(PyObject *module, PyObject *n) { return n; }
        static PyMethodDef methods[] = {{"sum", wide, METH_O}, {0}};
        static PyModuleDef module = {PyModuleDef_HEAD_INIT, "x", 0, -1, methods};
        PyMODINIT_FUNC PyInit_x(void) {
            if (!CHECK) methods[0].ml_meth = narrow;
            return PyModule_Create(&module);
        }""",
    "the kernel is looked up by its name": """#include <dlfcn.h>
        #include <stdio.h>
        API int sum_avx2(const int *a, int n) { return fast(a, n) + 1; }
        API int sum_plain(const int *a, int n) { return plain(a, n) + 1; }
        API int run(int n) {
            char name[32];
            snprintf(name, sizeof name, "sum_%s", CHECK ? "avx2" : "plain");
            return ((kernel *)dlsym(0, name))(samples, n);
        }""",
    "the loader names the platform": """#include <string.h>
        #include <sys/auxv.h>
        API int run(int n) {
            int is_wide = !strcmp((char *)getauxval(AT_PLATFORM), "haswell");
            return is_wide ? fast(samples, n) : plain(samples, n);
        }""",
    "a child process tries the kernel": """#include <sys/wait.h>
        #include <unistd.h>
        API int is_able(void) {
            int status;
            if (!fork()) _exit(fast(samples, 128));
            wait(&status);
            return WIFEXITED(status);
        }""",
}


@pytest.mark.parametrize("name", NO_FAULTS)
def test_a_choice_that_is_made_out_of_sight_is_no_fault(name, tmp_path):
    compiler = f"gcc -I{sysconfig.get_path('include')}"
    path = built(tmp_path, NO_FAULTS[name], "HAS_AVX2", compiler=compiler)
    assert audit(path, cpu="nehalem").checks[0].verdict != "failed"
