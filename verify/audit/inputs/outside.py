"""The libraries that a package's ELF files link to, and that it does not hold."""

import re
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from simdwheel import process

# What every manylinux or musllinux system has, as auditwheel's policies list it, and Python.
_PLATFORM = re.compile(
    r"lib(c|m|mvec|anl|dl|rt|nsl|util|pthread|resolv|crypt|atomic|gcc_s|stdc\+\+|z|expat|GL|ICE|SM"
    r"|X11|Xext|Xrender|g(lib|object|thread)-2\.0|python[\d.]+\w*|c\.musl-\w+)\.so[\d.]*|ld-.*"
)
_FOUND = re.compile(r"(?m)^\s*(?:(\S+) => )?(/.*) \(0x\w+\)$")


def is_of_the_platform(name: str) -> bool:
    """Whether the system provides a library, and so has built it for its own CPUs."""
    return bool(_PLATFORM.fullmatch(name.rpartition("/")[2]))


def find(binaries: Iterable[Path], held: Collection[str]) -> list[Path]:
    """Where this machine's loader finds what the binaries link to, beside the names in `held`.

    ldd may run code of a binary, so this is for a wheel that the user has built.
    """
    if not shutil.which("ldd"):
        return []
    listed = (_FOUND.findall(process.capture(["ldd", it]).stdout) for it in binaries)
    paths = {Path(path) for found in listed for _, path in found}
    return sorted(it for it in paths if it.name not in held and not is_of_the_platform(it.name))
