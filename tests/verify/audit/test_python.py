"""Which CPUs a package's Python loads a binary on. No machine code is involved."""

import textwrap

import pytest

from simdwheel.cpus import parse_cpu
from simdwheel.verify.audit.python import Loaders, native_uses

CPUS = [parse_cpu(name) for name in ("nehalem", "haswell", "skylake_avx512")]
BINARY = "x/_fast.abi3.so"
HEADER = """\
import ctypes, importlib, os, platform, sys
from pathlib import Path
from numpy.core._multiarray_umath import __cpu_features__ as features
"""
LOAD = "from . import _fast"


def loaders(source, header=HEADER, native=None, **others):
    files = {f"x/{name}.py": text.encode() for name, text in others.items()}
    files["x/__init__.py"] = (header + textwrap.dedent(source)).replace("LOAD", LOAD).encode()
    return Loaders(files, [BINARY], CPUS, "elf", native or {})


def on_nehalem(source, **options):
    cpus, reason = loaders(source, **options).loading(BINARY)
    assert 1 in cpus.may
    assert reason or 0 in cpus.must
    return "must" if 0 in cpus.must else "may" if 0 in cpus.may else "never"


@pytest.mark.parametrize(
    "source",
    [
        "if sys.platform.startswith('linux'): LOAD",
        "if sys.version_info[:2] >= (3, 8): LOAD",
        "if platform.python_implementation() != 'PyPy' and sys.maxsize > 2 ** 32: LOAD",
        "if not hasattr(sys, 'frozen'): LOAD",
        "if os.path.exists(os.path.join(os.path.dirname(__file__), 'built')): LOAD",
        "try:\n import other\nexcept ImportError:\n LOAD",
        "def setup():\n if unknown(): return\n print()\nsetup()\nLOAD",
        "ctypes.CDLL(str((Path(__file__).parent / '_fast.abi3.so').resolve()))",
        "from cffi import FFI\nFFI().dlopen('_fast.abi3.so')",
        "lib = None\ndef get():\n global lib\n if lib is None: lib = ctypes.CDLL('_fast.abi3.so')",
    ],
)
def test_a_load_with_no_regard_to_the_cpu_is_no_doubt(source):
    assert on_nehalem(source) == "must"


@pytest.mark.parametrize(
    "source",
    [
        "if unknown(): LOAD",
        "if sys.version_info >= (3, 8) and unknown(): LOAD",
        "def ok():\n if unknown(): return True\n return False\nif ok(): LOAD",
        "def check():\n if unknown(): raise OSError\ntry:\n check()\n LOAD\nexcept OSError: pass",
        "fast = False\nif unknown(): fast = True\nif fast: LOAD",
        "class Model:\n def __init__(self): LOAD",
    ],
)
def test_a_check_that_is_not_understood_is_a_doubt(source):
    assert on_nehalem(source) == "may"


def test_a_package_with_no_word_about_cpus_chooses_nothing_unless_a_binary_checks():
    source = "from . import _probe\nclass Model:\n def __init__(self):\n  if _probe.ok(): LOAD"
    assert on_nehalem(source, header="") == "must"
    assert on_nehalem(source, header="", native={"x/_probe.so": {}}) == "may"


def test_a_native_method_answers_for_each_cpu():
    results = {"x/_probe.so": {"ok": [frozenset({0}), frozenset({1}), None]}}
    source = "from . import _probe\nif _probe.ok(): LOAD"
    cpus, _ = loaders(source, header="", native=results).loading(BINARY)
    assert (cpus.may, cpus.must) == ({1, 2}, {1})


@pytest.mark.parametrize(
    ("more", "expected"), [("", "never"), ("class Other:\n def has_it(self): return 1", "may")]
)
def test_an_export_that_ctypes_calls_answers_too(more, expected):
    results = {"x/libprobe.so": {"has_it": [frozenset({0}), frozenset({1}), frozenset({1})]}}
    source = f"probe = ctypes.CDLL('libprobe.so')\nif probe.has_it(): LOAD\n{more}"
    assert on_nehalem(source, native=results) == expected


@pytest.mark.parametrize(
    "source",
    [
        "if features['AVX2']: LOAD",
        "def has():\n if unknown(): return features\n return {}\nif has().get('AVX2'): LOAD",
        "class Model:\n def run(self):\n  if features['AVX2']: LOAD",
        "ok = False\ndef init():\n global ok\n ok = features['AVX2']\ninit()\nif ok: LOAD",
        "for name in ('AVX2', 'AVX512F'):\n if features[name]:\n  LOAD\n  break",
        "def load(parts, name):\n for suffix in importlib.machinery.EXTENSION_SUFFIXES:\n"
        "  ctypes.CDLL(os.path.join(*parts + [name + suffix]))\n"
        "load(['x'], '_f')\nif features['AVX2']: load(['x'], '_fast')",
        "if ' avx2 ' in open('/proc/cpuinfo').read(): LOAD",
    ],
)
def test_a_guard_keeps_an_old_cpu_out(source):
    assert on_nehalem(source) == "never"


GUARDED = "def load():\n LOAD\nif features['AVX2']: load()\n"
FLAG = "ok = features['AVX2']\n"


@pytest.mark.parametrize(
    ("source", "others"),
    [
        (FLAG + "def force():\n global ok\n ok = True\nforce()\nif ok: LOAD", {}),
        (FLAG + "all = {'ok': ok}\ndef force(): all['ok'] = True\nforce()\nif all['ok']: LOAD", {}),
        (FLAG + "lacks = [] if ok else [1]\nlacks.clear()\nif not lacks: LOAD", {}),
        (FLAG + "n = 3 if ok else 0\nwhile unknown():\n if n == 3: LOAD\n n += 1", {}),
        (FLAG + "def f():\n if unknown(): raise E\ntry: f()\nexcept E: ok = 1\nif ok: LOAD", {}),
        (FLAG + "try:\n if ok: LOAD\n raise SystemExit\nfinally: LOAD", {}),
        (GUARDED + "register(load)", {}),
        (FLAG + "def f(n):\n if n == 2: LOAD\n if n < 2: f(n + 1)\nf(2 if ok else 0)", {}),
        (GUARDED + "hook = lambda: load()", {}),
        (GUARDED + "def all(*names): register(names)\nall('_fast')", {}),
        (GUARDED + "for name in os.listdir(sys.prefix): ctypes.CDLL(name)", {}),
        (GUARDED + "importlib.import_module('x._FAST'.swapcase())", {}),
        (GUARDED + "NAME = 'x._fast'\nclass A:\n def f(self): importlib.import_module(NAME)", {}),
        (GUARDED + "register('lib/_fast' + sysconfig.get_config_var('EXT_SUFFIX'))", {}),
        (GUARDED, {"eager": "from x import load\nload()"}),
    ],
)
def test_a_way_round_the_guard_is_seen(source, others):
    assert on_nehalem(source, **others) != "never"


@pytest.mark.parametrize(
    "rest", ["(", "a = " + "[" * 999, "a = [1]\n" + "a = [a, a]\n" * 99 + "register(a)"]
)
def test_a_file_that_cannot_be_evaluated_guards_nothing(rest):
    assert on_nehalem(f"if features['AVX2']: LOAD\n{rest}") == "must"


def test_ctypes_may_call_an_export_of_any_name():
    sources = {"a.py": "import ctypes\nctypes.CDLL(p).f()  # é".encode(), "b.py": b"lib.g()"}
    assert {"f", "g"} & native_uses(sources).foreign_names == {"f"}


@pytest.mark.parametrize(
    ("source", "others", "expected"),
    [
        ("if unknown(): LOAD", {}, "must"),
        ("class Model:\n def __init__(self, n):\n  if n > os.cpu_count(): LOAD", {}, "must"),
        ("from .host import Host\nif Host().is_new: LOAD", {}, "may"),
        ("from .api import Host\nif Host().is_new: LOAD", {"api": "from .host import *"}, "may"),
        ("from .api import Host\nif Host().is_new: LOAD", {"api": "from .host import Host"}, "may"),
        ("from . import model", {"model": f"def run(is_new):\n if is_new: {LOAD}"}, "must"),
        (
            "from . import model\nmodel.run(other.has_avx2())",
            {"model": f"class M:\n def run(self, is_new):\n  if is_new: {LOAD}"},
            "may",
        ),
    ],
)
def test_only_python_that_may_know_about_the_cpu_raises_a_doubt(source, others, expected):
    host = "class Host:\n def __init__(self): self.is_new = run('grep avx2 /proc/cpuinfo')"
    assert on_nehalem(source, header="import os\n", host=host, **others) == expected


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ("from . import (\n a,  # b, c\n _fast as fast,\n)", "must"),
        ("import os, x._fast", "must"),
        ("from ._fast import run", "must"),
        ('"""Use it so:\n\nfrom x import _fast\n"""', "never"),
        ("from elsewhere import _fast_", "never"),
    ],
)
def test_an_import_in_the_first_column_is_unconditional(other, expected):
    assert on_nehalem("from . import other\nif features['AVX2']: LOAD", other=other) == expected


def test_a_module_that_may_be_replaced_is_a_doubt():
    source = "if not features['AVX2']: sys.modules[__name__ + '._fast'] = slow\nLOAD"
    assert on_nehalem(source) == "may"


def test_functions_that_take_too_long_to_evaluate_may_load_anything():
    source = "if features['AVX2']: LOAD\ndef use():\n a = [_fast]\n" + " a = [a, a]\n" * 99
    assert on_nehalem(source) == "may"


HERE = "os.path.dirname(__file__)"


@pytest.mark.parametrize(
    ("place", "folder", "opener", "expected"),
    [
        ("scan", HERE, "ctypes.PyDLL", "may"),
        ("scan", HERE, "ctypes.WinDLL", "may"),
        ("scan", HERE, "torch.ops.load_library", "may"),
        ("scan", HERE, "tf.load_op_library", "may"),
        ("util/scan", f"os.path.dirname({HERE})", "ctypes.CDLL", "may"),
        ("util/scan", "Path(__file__).parent.parent", "ctypes.CDLL", "may"),
        ("util/scan", f"{HERE} + '/..'", "ctypes.CDLL", "may"),
        ("util/scan", "x.__path__[0]", "ctypes.CDLL", "may"),
        ("util/scan", "settings.ROOT", "ctypes.CDLL", "may"),
        ("util/scan", HERE, "ctypes.CDLL", "never"),
    ],
)
def test_a_file_that_loads_all_of_a_folder_gets_round_the_guard(place, folder, opener, expected):
    scanner = f"for name in os.listdir({folder}): {opener}(name)"
    assert on_nehalem("if features['AVX2']: LOAD", **{place: scanner}) == expected


@pytest.mark.parametrize(
    ("source", "is_steered"),
    [
        ("if b'avx2' in subprocess.check_output('lscpu'): _fast.wide()", True),
        ("if 'SSE4_2' in probe(): _fast.wide()", True),
        ("def run():\n if not has_avx2(): return\n _fast.wide()", True),
        ("if has_avx2(): print()\n_fast.wide()", False),
        ("if options.serialize: _fast.wide()", False),
        ("# It needs AVX2.\nif is_large(): _fast.wide()", False),
    ],
)
def test_a_call_behind_a_check_that_is_not_modelled_may_be_steered(source, is_steered):
    package = loaders(f"LOAD\n{source}", header="import subprocess\n")
    assert bool(package.steering(BINARY, range(len(CPUS)), is_module=True)) == is_steered
