"""The values of Python that is evaluated for one CPU, and what its libraries say of that CPU."""

import ast
import operator
import re
from collections.abc import Callable, Iterable, Sized
from dataclasses import dataclass
from enum import Enum
from itertools import product
from typing import Any

from simdwheel.cpus import Cpu, kernel_flags
from simdwheel.levels import ARM, known_features

GAP = "\0"
"""Stands for an unknown part of a string."""
OPAQUE_GAP = "\1" + GAP
"""The same, where that part may depend on the CPU."""
_MOST_OPTIONS, _LARGEST = 16, 1 << 16


class Unknown(Enum):
    """A value that is not known."""

    INPUT = "It comes from the user."
    OPAQUE = "It may depend on the CPU."


@dataclass(frozen=True)
class OneOf:
    """Any of some values."""

    options: tuple[Any, ...]


@dataclass(frozen=True)
class Name:
    """Something from a module, by its dotted name."""

    dotted: str


class Text(str):
    """The contents of a file, which stand for the open file as well."""

    __slots__ = ()


def options(value: Any) -> tuple[Any, ...]:
    """All that a value may be."""
    return value.options if isinstance(value, OneOf) else (value,)


def either(*values: Any) -> Any:
    """The simplest value that may be any of some."""
    found: list[Any] = []
    for option in (it for value in values for it in options(value)):
        found += (
            []
            if any(it is option or (type(it) is type(option) and it == option) for it in found)
            else [option]
        )
    return (
        found[0]
        if len(found) == 1
        else OneOf(tuple(found))
        if 0 < len(found) <= _MOST_OPTIONS
        else Unknown.OPAQUE
    )


def is_plain(value: Any) -> bool:
    """Whether a value is known, with all that it holds."""
    if isinstance(value, dict):
        return all(map(is_plain, (*value, *value.values())))
    if isinstance(value, list | tuple | set | frozenset):
        return all(map(is_plain, value))
    return isinstance(value, int | float | bytes | None) or (
        isinstance(value, str) and GAP not in value
    )


def unknown_from(*values: Any) -> Unknown:
    """The result of an operation on values of which some are not known."""
    found = [it for value in values for it in options(value)]
    return (
        Unknown.INPUT
        if all(it is Unknown.INPUT or is_plain(it) for it in found)
        else Unknown.OPAQUE
    )


def apply(function: Callable[..., Any], *values: Any, partial: bool = False) -> Any:
    """A harmless function of each combination of options. With `partial`, parts may be unknown."""
    results = []
    for given in product(*map(options, values)):
        usable = (
            not any(isinstance(it, Unknown | Name) for it in given)
            if partial
            else all(map(is_plain, given))
        )
        try:
            result = function(*given) if usable else unknown_from(*given)
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError):
            result = Unknown.OPAQUE
        if isinstance(
            result,
            type({}.keys()) | type({}.values()) | type({}.items()) | enumerate | zip | reversed,
        ):
            result = list(result)
        results.append(
            Unknown.OPAQUE if isinstance(result, Sized) and len(result) > _LARGEST else result
        )
    return either(*results)


def as_text(value: Any) -> Any:
    """A value as a part of a string."""
    return either(
        *(
            str(it) if isinstance(it, str | int) else GAP if it is Unknown.INPUT else OPAQUE_GAP
            for it in options(value)
        )
    )


OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.RShift: operator.rshift,
    ast.LShift: lambda a, b: a << min(b, 256),
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}
BUILTINS: dict[str, Callable[..., Any]] = {
    it.__name__: it
    for it in (
        all,
        any,
        bool,
        int,
        len,
        max,
        min,
        sorted,
        str,
        set,
        frozenset,
        list,
        tuple,
        dict,
        reversed,
        enumerate,
        zip,
    )
}
METHODS = frozenset(
    [
        "lower",
        "upper",
        "strip",
        "lstrip",
        "rstrip",
        "split",
        "splitlines",
        "partition",
        "startswith",
        "endswith",
        "find",
        "count",
        "decode",
        "encode",
        "get",
        "keys",
        "values",
        "items",
        "copy",
        "issubset",
        "issuperset",
        "isdisjoint",
        "intersection",
        "union",
    ]
)
UPDATES = frozenset({"add", "append", "extend", "insert", "update", "discard", "remove"})
_NUMPY = {"fma": "FMA3", "dotprod": "ASIMDDP", "fp16": "ASIMDHP", "fhm": "ASIMDFHM", "bmi1": "BMI"}
_NUMPY_GROUPS = {
    "AVX512_SKX": "avx512vl",
    "AVX512_CLX": "avx512_vnni",
    "AVX512_ICL": "avx512_vbmi2",
    "AVX512_SPR": "avx512_fp16",
}
_NUMPY_GROUPS |= {"X86_V2": "sse4_2", "X86_V3": "avx2", "X86_V4": "avx512vl"}
_SPELLINGS = {"aesni": "aes", "clmul": "pclmulqdq", "avx512": "avx512f", "fma3": "fma"}
_SPELLINGS |= {"x8664v2": "sse4_2", "x8664v3": "avx2", "x8664v4": "avx512vl"}
_SYSTEMS = {
    "elf": ("Linux", "linux", "posix"),
    "macho": ("Darwin", "darwin", "posix"),
    "pe": ("Windows", "win32", "nt"),
}


def facts(cpu: Cpu, binary_format: str) -> dict[str, Any]:
    """What the standard library and the common libraries give, by the endings of dotted names."""
    arm, (system, platform, family) = cpu.arch == ARM, _SYSTEMS[binary_format]
    flags = sorted(
        {
            *(("fp", "asimd") if arm else ("fpu", "mmx", "sse", "sse2")),
            *cpu.features,
            *kernel_flags(cpu.features),
        }
    )
    names = {
        _NUMPY.get(it, it.upper().replace("_", "")): it for it in known_features(cpu.arch)
    } | _NUMPY_GROUPS
    numpy = {name: it in cpu.features for name, it in names.items()} | dict.fromkeys(
        ("NEON", "ASIMD"), arm
    )
    numpy |= dict.fromkeys(("MMX", "SSE", "SSE2"), not arm)
    saved = {"OS_AVX": numpy.get("AVX", False), "OS_AVX512": numpy.get("AVX512F", False)}
    saved |= {
        name: it in cpu.features
        for name, it in (
            ("SSE4.1", "sse4_1"),
            ("SSE4.2", "sse4_2"),
            ("AVX512f", "avx512f"),
            ("AVX512bw", "avx512bw"),
        )
    }
    machine = {
        "elf": cpu.arch,
        "macho": "arm64" if arm else cpu.arch,
        "pe": "ARM64" if arm else "AMD64",
    }[binary_format]
    return {
        "__cpu_features__": numpy,
        "cpufeature.CPUFeature": numpy | saved,
        "cpuinfo.get_cpu_info()": {"flags": flags},
        "archspec.cpu.host()": frozenset(flags),
        "/proc/cpuinfo": Text(
            f"processor\t: 0\n{'Features' if arm else 'flags'}\t: {' '.join(flags)}\n"
        ),
        "numpy.distutils.cpuinfo.cpu.info": [{"flags": " ".join(flags)}],
        "platform.machine()": machine,
        "platform.system()": system,
        "sys.platform": platform,
        "os.name": family,
        "os.environ": {},
        "typing.TYPE_CHECKING": False,
    }


def named_feature(arch: str, words: Iterable[str]) -> str | None:
    """The feature that an identifier or a string ends in, as `has_avx2` or `Feature.SSE4_1` do."""
    names = {it.replace("_", ""): it for it in known_features(arch)} | _SPELLINGS
    for word in words:
        parts = re.split(r"[\W_]+", word.lower())
        for first in range(len(parts)):
            if found := names.get("".join(parts[first:])):
                return found
    return None
