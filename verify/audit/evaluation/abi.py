"""Calling conventions: which registers carry arguments and results, and which a call preserves."""

from dataclasses import dataclass
from functools import cache

from simdwheel.verify.binary.decode.pcode import slots
from simdwheel.verify.binary.formats.image import Image


def _numbered(prefix: str, first: int, last: int) -> str:
    return " ".join(f"{prefix}{number}" for number in range(first, last + 1))


# Arguments, results and preserved registers. Compilers pass arguments to a private function of
# i686 in registers, so those count there, after the stack.
_CONVENTIONS = {
    "x86_64": ("RDI RSI RDX RCX R8 R9", "RAX RDX", "RBX RBP R12 R13 R14 R15"),
    "x86_64 pe": ("RCX RDX R8 R9", "RAX", "RBX RBP RDI RSI R12 R13 R14 R15"),
    "x86_64 go": ("RAX RBX RCX RDI RSI R8 R9 R10 R11", "RAX RBX RCX RDI RSI R8", ""),
    "i686": ("EAX EDX ECX", "EAX EDX", "EBX EBP ESI EDI"),
    "aarch64": (_numbered("x", 0, 8), "x0 x1", _numbered("x", 19, 29)),
    "aarch64 go": (_numbered("x", 0, 15), _numbered("x", 0, 5), ""),
}


@dataclass(frozen=True)
class Convention:
    """Registers, by their slots."""

    arguments: tuple[int, ...]
    results: tuple[int, ...]
    preserved: tuple[int, ...]
    stack: int
    pushed: int
    """How many bytes a call pushes."""
    shadow: int
    """How many bytes lie between the stack pointer and the first argument on the stack."""


@cache
def _convention(arch: str, kind: str) -> Convention:
    names = _CONVENTIONS.get(f"{arch} {kind}", _CONVENTIONS[arch])
    arguments, results, preserved = (slots(arch, it) for it in names)
    stack, pushed = {"x86_64": ("RSP", 8), "i686": ("ESP", 4), "aarch64": ("sp", 0)}[arch]
    shadow = 32 if (arch, kind) == ("x86_64", "pe") else 8 * ((arch, kind) == ("aarch64", "go"))
    return Convention(arguments, results, preserved, slots(arch, stack)[0], pushed, shadow)


def convention_of(image: Image) -> Convention:
    """Go's linker begins a section of data with its build information."""
    go = any(image.read(it.address, 14) == b"\xff Go buildinf:" for it in image.sections)
    return _convention(image.arch, "go" if go else image.format)
