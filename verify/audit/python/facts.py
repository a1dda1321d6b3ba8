"""What the standard library, and the libraries that describe CPUs, give on one CPU."""

import re
from collections.abc import Callable
from functools import cache

from simdwheel.cpus import Cpu, kernel_flags
from simdwheel.levels import ARM, X86, known_features
from simdwheel.verify.audit.python.values import FileText, Unknown, Value

PROC_CPUINFO = "/proc/cpuinfo"

# NumPy's names, where they are not ours in capitals and without underscores.
_NUMPY_NAMES = {
    "fma": "FMA3",
    "bmi1": "BMI",
    "dotprod": "ASIMDDP",
    "fp16": "ASIMDHP",
    "fhm": "ASIMDFHM",
}
# NumPy's groups of features, each with the feature that came last of them.
_NUMPY_GROUPS = {
    "X86_V2": "sse4_2",
    "X86_V3": "avx2",
    "X86_V4": "avx512vl",
    "AVX512_SKX": "avx512vl",
    "AVX512_CLX": "avx512_vnni",
    "AVX512_ICL": "avx512_vbmi2",
    "AVX512_SPR": "avx512_fp16",
}
# The names of the package cpufeature, where they are not NumPy's.
_CPUFEATURE_NAMES = {
    "SSE4.1": "sse4_1",
    "SSE4.2": "sse4_2",
    "AVX512f": "avx512f",
    "AVX512bw": "avx512bw",
    "OS_AVX": "avx",
    "OS_AVX512": "avx512f",
}
# What packages call features in the names of their builds, without punctuation.
_OTHER_SPELLINGS = ("aesni", "clmul", "avx512", "fma3", "x8664v2", "x8664v3", "x8664v4")

IMPORTERS = ("import_module", "__import__")
"""The functions that take a module's name."""
MODULE_OPENERS = ("spec_from_file_location", "ExtensionFileLoader", "load_dynamic")
"""These take a module's name, and then its file."""
_DLL_CLASSES = ("CDLL", "PyDLL", "WinDLL", "OleDLL")
LIBRARY_OPENERS = (
    *_DLL_CLASSES,
    *("LoadLibrary", "load_library", "load_op_library", "dlopen"),
    *MODULE_OPENERS,
)
"""The functions of ctypes, cffi, NumPy, PyTorch and TensorFlow that load a file."""

_SYSTEMS = {
    "elf": {"platform.system()": "Linux", "sys.platform": "linux", "os.name": "posix"},
    "macho": {"platform.system()": "Darwin", "sys.platform": "darwin", "os.name": "posix"},
    "pe": {"platform.system()": "Windows", "sys.platform": "win32", "os.name": "nt"},
}
_MACHINES = {("macho", True): "arm64", ("pe", True): "ARM64", ("pe", False): "AMD64"}

_SYSTEM_VALUES = re.compile(
    r"sys\.(version|hexversion|api_version|implementation|maxsize|byteorder|abiflags|flags|frozen"
    r"|_MEIPASS|executable|prefix|base_prefix|path|argv)\w*|os\.(sep|pathsep)"
)
_SYSTEM_FUNCTIONS = re.compile(
    r"platform\.(python_\w+|architecture|libc_ver|mac_ver|win32_ver|release|version|platform)"
    r"|sys\.get\w+|sysconfig\.\w+|os\.path\.\w+|os\.(uname|getcwd|listdir|access|getuid)"
    r"|glob\.\w+|re\.\w+|struct\.calcsize|ctypes\.util\.find_library"
    r"|importlib\.(util\.find_spec|metadata\.version|resources\.files)|range"
)


# The models of /proc/cpuinfo and of py-cpuinfo hold the flags, and none of these other fields.
_OTHER_FIELDS = re.compile(
    rb"""(?i)["'](\^|\\n)?(vendor|model|cpu[ _](family|part|implementer|architecture)"""
    rb"""|family|stepping|brand|arch(_string\w*)?["']|microcode|cache size|bugs)"""
)
_LINE_OF_FLAGS = re.compile(r"(?i)\n(flags|features)\t: ")


class Environ(dict[str, Value]):
    """`os.environ`. It holds only the variables that the package itself may set, each tainted.

    An audit assumes that the user sets none that overrides a CPU check.
    """


def _flags(cpu: Cpu) -> list[str]:
    always = ("fp", "asimd") if cpu.arch == ARM else ("fpu", "mmx", "sse", "sse2")
    return sorted({*always, *cpu.features, *kernel_flags(cpu.features)})


def _proc_cpuinfo(cpu: Cpu) -> FileText:
    label = "Features" if cpu.arch == ARM else "flags"
    return FileText(f"processor\t: 0\n{label}\t: {' '.join(_flags(cpu))}\n")


def _numpy_features(cpu: Cpu) -> dict[str, bool]:
    has = {}
    for feature in known_features(cpu.arch):
        has[_NUMPY_NAMES.get(feature, feature.upper().replace("_", ""))] = feature in cpu.features
    has |= {group: feature in cpu.features for group, feature in _NUMPY_GROUPS.items()}
    has |= dict.fromkeys(("NEON", "ASIMD"), cpu.arch == ARM)
    return has | dict.fromkeys(("MMX", "SSE", "SSE2"), cpu.arch != ARM)


def _cpufeature_features(cpu: Cpu) -> dict[str, bool]:
    own = {name: feature in cpu.features for name, feature in _CPUFEATURE_NAMES.items()}
    return _numpy_features(cpu) | own


# A name that ends in "()" stands for the result of a call.
_CPU_FACTS: dict[str, Callable[[Cpu], Value]] = {
    PROC_CPUINFO: _proc_cpuinfo,
    "__cpu_features__": _numpy_features,
    "numpy.distutils.cpuinfo.cpu.info": lambda cpu: [{"flags": " ".join(_flags(cpu))}],
    "cpufeature.CPUFeature": _cpufeature_features,
    "cpuinfo.get_cpu_info()": lambda cpu: {"flags": _flags(cpu)},
    "archspec.cpu.host()": lambda cpu: frozenset(_flags(cpu)),
}
_ENDINGS = tuple(f".{name}" for name in _CPU_FACTS)
WORDS_OF_CPU_FACTS = (b"__cpu_features__", b"cpuinfo", b"cpufeature", b"archspec")
"""Each source of facts about the CPU that is modelled above has one of these in its name."""


# Python that chooses by the CPU, by whatever means, has some word for what it asks or chooses.
_WORDS_ABOUT_CPUS = (
    *(b"cpu", b"archspec", b"sysctl", b"hwcap", b"simd", b"avx", b"neon", b"x86", b"clmul"),
    *(b"sse2", b"sse3", b"sse4", b"popcnt", b"bmi2", b"aesni", b"dotprod"),
    *(b"fma", b"sve", b"processor", b"instruction"),
)
_NOT_ABOUT_FEATURES = re.compile(
    rb"cpu_?count|cpus\b|fma[a-z]|sve[a-z]|processors|instructions(?![ _]?set)"
)


def speaks_of_cpus(text: bytes) -> bool:
    """Whether a text, comments included, has any word about the features of CPUs."""
    text = text.lower()
    for word in _WORDS_ABOUT_CPUS:
        start = text.find(word)
        while start >= 0:
            if not _NOT_ABOUT_FEATURES.match(text, start):
                return True
            start = text.find(word, start + 1)
    return False


@cache
def _fact(name: str, cpu: Cpu) -> Value:
    return _CPU_FACTS[name](cpu)


def cpu_fact(dotted: str, cpu: Cpu) -> Value | None:
    """What a name gives, if it describes the CPU. A vendored copy of a library counts too."""
    if f".{dotted}".endswith(_ENDINGS):
        return _fact(next(name for name in _CPU_FACTS if dotted.endswith(name)), cpu)
    return None


def asks_beyond_the_model(dotted: str, source: bytes) -> bool:
    """Whether a file may read a field that the model of a fact lacks, such as the CPU's vendor."""
    has_other_fields = dotted.endswith((PROC_CPUINFO, "get_cpu_info()", "cpuinfo.cpu.info"))
    return has_other_fields and _OTHER_FIELDS.search(source) is not None


def may_hold_more(container: Value, item: Value) -> bool:
    """Whether `item in container` may hold in a real run, though the model lacks the item."""
    if not isinstance(item, str):
        return False
    if isinstance(container, Environ):
        return item in container
    if not (isinstance(container, str) and _LINE_OF_FLAGS.search(container)):
        return False
    features = (*known_features(ARM), *known_features(X86))
    word = item.strip().lower()
    return not any(flag.startswith(word) for flag in (*features, *kernel_flags(features)))


def platform_facts(arch: str, binary_format: str) -> dict[str, Value]:
    """What some names give on every CPU of a platform."""
    return {
        **_SYSTEMS[binary_format],
        "platform.machine()": _MACHINES.get((binary_format, arch == ARM), arch),
        "typing.TYPE_CHECKING": False,
        "sys.version_info": (3, *[Unknown.FROM_THE_SYSTEM] * 4),
        "importlib.machinery.EXTENSION_SUFFIXES": [f".{Unknown.FROM_THE_SYSTEM.hole}"],
    }


def system_value(dotted: str) -> Unknown | None:
    """An untainted unknown, if a name of the standard library cannot depend on the CPU."""
    return Unknown.FROM_THE_SYSTEM if _SYSTEM_VALUES.fullmatch(dotted) else None


def is_system_function(dotted: str) -> bool:
    """Whether a function's result can depend on the CPU only through its arguments."""
    return bool(_SYSTEM_FUNCTIONS.fullmatch(dotted))


def ends_in_a_feature(arch: str, name: str) -> bool:
    """Whether a name is like `_core_avx2` or `kernels-sse4.1`."""
    spellings = _spellings_of_features(arch)
    words = re.split(r"[\W_]+", name.lower())
    return any("".join(words[first:]) in spellings for first in range(len(words)))


@cache
def _spellings_of_features(arch: str) -> frozenset[str]:
    spellings = {feature.replace("_", "") for feature in known_features(arch)}
    return frozenset({*spellings, *_OTHER_SPELLINGS})


def names_a_feature(arch: str, text: bytes) -> bool:
    """Whether a text has a name such as `has_avx2` or `"SSE4_2"`.

    A feature whose name has other meanings, such as `serialize` or `fp16`, does not count.
    """
    text = re.sub(rb"(?<=\d)[._](?=\d)", b"", text.lower())
    words = set(re.findall(rb"[a-z0-9]+", text))
    features = (feature.encode() for feature in _spellings_of_features(arch))
    return any(feature in words and speaks_of_cpus(feature) for feature in features)
