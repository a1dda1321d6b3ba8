"""Refuses the import on a CPU that lacks the instructions of this build. Added by simdwheel."""

# This file is copied into wheels: it needs only the standard library of Python 3.6.
import ctypes
import mmap
import platform
import sys
from typing import List, Set  # noqa: UP035

# void cpuid(uint32 leaf, uint32 out[4]) and uint32 xcr0(void), as x86-64 machine code. The CPU
# itself is asked, because /proc/cpuinfo describes the host under an emulator.
_CPUID = bytes.fromhex("53 89f8 31c9 0fa2 8906 895e04 894e08 89560c 5b c3")
_XCR0 = bytes.fromhex("31c9 0f01d0 c3")

_EBX, _ECX, _EXTENDED = 1, 2, 0x80000001
_X86_BITS = {
    (1, _ECX): "sse3:0 ssse3:9 fma:12 cx16:13 sse4_1:19 sse4_2:20 movbe:22 popcnt:23 osxsave:27 "
    "avx:28 f16c:29",
    (7, _EBX): "bmi1:3 avx2:5 bmi2:8 avx512f:16 avx512dq:17 avx512cd:28 avx512bw:30 avx512vl:31",
    (_EXTENDED, _ECX): "lzcnt:5",
}
_AT_HWCAP, _AT_HWCAP2 = 16, 26
_ARM_BITS = {
    _AT_HWCAP: "crc32:7 lse:8 fp16:10 rdm:12 rcpc:15 dotprod:20 sve:22",
    _AT_HWCAP2: "sve2:1",
}


def _named(word: int, bits: str) -> Set[str]:  # noqa: UP006
    pairs = (pair.split(":") for pair in bits.split())
    return {name for name, bit in pairs if word >> int(bit) & 1}


def _x86_features() -> Set[str]:  # noqa: UP006
    page = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    page.write(_CPUID + _XCR0)
    address = ctypes.addressof(ctypes.c_char.from_buffer(page))
    cpuid = ctypes.CFUNCTYPE(None, ctypes.c_uint32, ctypes.c_void_p)(address)
    registers = (ctypes.c_uint32 * 4)()
    found = set()
    for (leaf, register), bits in _X86_BITS.items():
        cpuid(leaf & 0x80000000, registers)
        if leaf <= registers[0]:
            cpuid(leaf, registers)
            found |= _named(registers[register], bits)
    # The wide registers are usable only if the system saves them.
    saved = ctypes.CFUNCTYPE(ctypes.c_uint32)(address + len(_CPUID))() if "osxsave" in found else 0
    if saved & 0xE6 != 0xE6:
        found = {name for name in found if not name.startswith("avx512")}
    return found if saved & 6 == 6 else found - {"avx", "avx2", "fma", "f16c"}


def _features() -> Set[str]:  # noqa: UP006
    if platform.machine() == "aarch64":
        getauxval = ctypes.CDLL(None).getauxval
        getauxval.restype = ctypes.c_ulong
        return {name for key, bits in _ARM_BITS.items() for name in _named(getauxval(key), bits)}
    try:
        return _x86_features()
    except OSError:  # The system forbids executable pages.
        with open("/proc/cpuinfo") as file:  # noqa: PTH123
            return {{"pni": "sse3", "abm": "lzcnt"}.get(word, word) for word in file.read().split()}


def check(project: str, level: str, needed: List[str]) -> None:  # noqa: UP006
    """Raise ImportError unless the CPU has every feature."""
    if sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64"):
        missing = sorted(set(needed) - _features())
        if missing:
            raise ImportError(
                f"This build of {project} needs a CPU with {level}, and this one lacks "
                f"{', '.join(missing)}. Install a build for a lower level."
            )
