"""The names by which users know functions. A rebuild keeps them."""

import hashlib
import re
from collections.abc import Sequence

from simdwheel.verify.audit.analysis.spellings import counts, spelling
from simdwheel.verify.binary.symbols import demangle

_MOST_DIGESTED = 256
# What compilers add to a name, and number anew in each build.
_BUILD_MARKS = re.compile(
    r"(\.(llvm|constprop|isra|part|lto_priv|cold)(\.\d+)?|::h[0-9a-f]{16}| \[clone [^]]*\])+$"
)
# What compilers add to the name of a part or a clone of a function. For example,
# target_clones("avx2", "default") makes sum.avx2, sum.default and sum.resolver. The demangler shows
# a C++ function's suffix in parentheses.
_SUFFIX = (
    r"\.(\d+|llvm|constprop|isra|part|lto_priv|cold|localalias|specialized|__uniq|resolver|ifunc"
    r"|default|arch_[\w-]+|avx\w*|s?sse[\w.]*|fma4?|popcnt|bmi2?|_M\w+)"
)
_CLONE_MARKS = re.compile(rf"({_SUFFIX})+$| \(\.[^()]*\)$|( \[clone [^]]*\])+$")


def source_name(name: str) -> str:
    """The function in the source code, of which a demangled symbol may be a part or a clone."""
    return _CLONE_MARKS.sub("", name)


def lasting_name(arch: str, symbol: str, instructions: Sequence[Sequence[str]]) -> str:
    """The symbol, or else a digest of the function's instructions above the baseline.

    Each instruction is its text and its features.
    """
    if symbol:
        return _BUILD_MARKS.sub("", demangle(symbol))
    counted = [
        (text, features)
        for text, features in instructions
        if counts(arch, text.partition(" ")[0], features)
    ]
    mnemonics = (
        spelling(arch, text, features.split()) for text, features in counted[:_MOST_DIGESTED]
    )
    digest = hashlib.sha256(f"{len(counted)} {' '.join(mnemonics)}".encode())
    return f"#{digest.hexdigest()[:12]}"
