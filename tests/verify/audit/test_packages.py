"""Binaries are judged together with the libraries and the Python code around them."""

import pytest

from tests.verify.fixtures import KERNELS, library, target_of, verdict, wheel

MODULE = "int a[64], n; API void *PyInit__core_avx2(void) { n = fast(a, n); return a; }"
ASKS = "from numpy.core._multiarray_umath import __cpu_features__ as features\n"
CHECKED = (
    ASKS + "if features['AVX2']:\n    from . import _core_avx2\nelse:\n    from . import _core\n"
)


OPTIONAL = (
    "fast = {}\ntry:\n import cpuinfo\n fast = 'avx2' in cpuinfo.get_cpu_info()['flags']\n"
    "except ImportError:\n pass\nif fast:\n from . import _core_avx2\n"
)


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    return library(tmp_path_factory.mktemp("module") / "module.so", MODULE, KERNELS[1])


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"x/__init__.py": CHECKED}, ("sse2", "avx2", None)),
        ({"x/__init__.py": CHECKED, "x/setup.py": "copy('_core_avx2.so')"}, ("sse2", "avx2", None)),
        ({"x/__init__.py": CHECKED, "x/more.py": "import x._core_avx2"}, ("avx2", None, None)),
        ({"x/__init__.py": OPTIONAL.format(False)}, ("sse2", "avx2", None)),
        ({"x/__init__.py": OPTIONAL.format(True)}, ("avx2", None, None)),
        ({"x/__init__.py": CHECKED.replace("AVX2", "SSE42")}, ("avx2", None, None)),
        ({"x/__init__.py": CHECKED.replace("if ", "if not ")}, ("avx2", None, None)),
        ({"x/__init__.py": CHECKED.replace("features[", "os.environ[")}, ("avx2", None, None)),
        (
            {"x/__init__.py": "try:\n import _core_avx2\nexcept ImportError:\n import _core"},
            ("avx2", None, None),
        ),
    ],
)
def test_a_module_for_one_level_is_judged_by_the_python_that_imports_it(
    files, expected, module, tmp_path
):
    path = wheel(tmp_path, files | {"x/_core_avx2.abi3.so": module})
    assert verdict(target_of(path)) == expected


def linked(folder, inner, outer):
    dependency = library(folder / "libinner.so", *inner, link="-s -Wl,-soname,libinner.so")
    module = library(folder / "outer.so", *outer, link=f"-s -L{folder} -linner")
    return target_of(wheel(folder, {"x.libs/libinner.so": dependency, "x/outer.so": module}))


@pytest.mark.parametrize(
    ("call", "level"),
    [
        ("wide(a, n)", "avx2"),
        ("HAS_AVX2 ? wide(a, n) : narrow(a, n)", "sse2"),
        ("narrow(a, n)", "sse2"),
    ],
)
def test_a_library_needs_what_its_callers_reach(call, level, tmp_path):
    exports = "API int wide(int *a, int n) { return fast(a, n); }"
    exports += "API int narrow(int *a, int n) { return plain(a, n); }"
    caller = f"kernel wide, narrow; API int run(int *a, int n) {{ return {call}; }}"
    assert linked(tmp_path, [exports, *KERNELS], [caller]).requires.level == level


def test_a_field_of_another_librarys_variable_is_a_check(tmp_path):
    features = "struct features { char others[24], avx2; };"
    inner = features + "API struct features cpu;"
    inner += "__attribute__((constructor)) static void init(void) { cpu.avx2 = HAS_AVX2; }"
    outer = features + "extern struct features cpu; APART int has(void) { return cpu.avx2; }"
    outer += "API int run(int *a, int n) { return has() ? fast(a, n) : plain(a, n); }"
    assert verdict(linked(tmp_path, [inner], [outer, *KERNELS])) == ("sse2", "avx2", None)


def test_a_const_method_of_another_librarys_cpu_object_is_a_check(tmp_path):
    inner = """
        static int cpu;
        API int *instance(void) { cpu = HAS_AVX2; return &cpu; }
        API int _ZNK3Cpu3hasEv(int *self) { return *self; }"""
    outer = """
        int *instance(void), _ZNK3Cpu3hasEv(int *);
        API int run(int *a) { return _ZNK3Cpu3hasEv(instance()) ? fast(a, 99) : plain(a, 99); }"""
    assert verdict(linked(tmp_path, [inner], [outer, *KERNELS])) == ("sse2", "avx2", None)
