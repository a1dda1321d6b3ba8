"""Added by simdwheel. It reads the CPU's features, as far as the system lets a program use them."""

import os
import sys

# void cpuid(uint32 leaf, uint32 out[4]) and uint32 xcr0(void), as x86-64 machine code. The CPU
# itself is asked, because /proc/cpuinfo describes the host under an emulator.
_CPUID = "53 89f8 31c9 0fa2 8906 895e04 894e08 89560c 5b c3"
_CPUID_ON_WINDOWS = "53 4989d0 89c8 31c9 0fa2 418900 41895804 41894808 4189500c 5b c3"
_XCR0 = "31c9 0f01d0 c3"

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
_COMMIT_AND_RESERVE, _EXECUTE_READ_WRITE = 0x3000, 0x40
_pages: "list[object]" = []


def _named(word: int, bits: str) -> "set[str]":
    pairs = (pair.split(":") for pair in bits.split())
    return {name for name, bit in pairs if word >> int(bit) & 1}


def _executable(code: bytes) -> int:
    import ctypes

    if sys.platform == "win32":
        allocate = ctypes.WinDLL("kernel32").VirtualAlloc
        allocate.restype = ctypes.c_void_p
        address = allocate(None, len(code), _COMMIT_AND_RESERVE, _EXECUTE_READ_WRITE)
        if not address:
            raise OSError("the system forbids executable pages")
    else:
        import mmap

        page = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
        _pages.append(page)
        address = ctypes.addressof(ctypes.c_char.from_buffer(page))
    ctypes.memmove(address, code, len(code))
    return int(address)


def _x86_features() -> "set[str]":
    import ctypes

    first = bytes.fromhex(_CPUID_ON_WINDOWS if sys.platform == "win32" else _CPUID)
    address = _executable(first + bytes.fromhex(_XCR0))
    cpuid = ctypes.CFUNCTYPE(None, ctypes.c_uint32, ctypes.c_void_p)(address)
    registers = (ctypes.c_uint32 * 4)()
    found = set()
    for (leaf, register), bits in _X86_BITS.items():
        cpuid(leaf & 0x80000000, registers)
        if leaf <= registers[0]:
            cpuid(leaf, registers)
            found |= _named(registers[register], bits)
    # The wide registers are usable only if the system saves them.
    saved = ctypes.CFUNCTYPE(ctypes.c_uint32)(address + len(first))() if "osxsave" in found else 0
    if saved & 0xE6 != 0xE6:
        found = {name for name in found if not name.startswith("avx512")}
    return found if saved & 6 == 6 else found - {"avx", "avx2", "fma", "f16c"}


def _arm_features() -> "set[str]":
    import ctypes

    getauxval = ctypes.CDLL(None).getauxval
    getauxval.restype = ctypes.c_ulong
    return {name for key, bits in _ARM_BITS.items() for name in _named(getauxval(key), bits)}


def cpu_features() -> "set[str] | None":
    """None where they cannot be read."""
    if sys.platform == "win32":
        machine = "x86_64" if "AMD64" in sys.version else ""
    else:
        machine = os.uname().machine if sys.platform == "linux" and sys.maxsize >> 32 else ""
    try:
        return {"x86_64": _x86_features, "aarch64": _arm_features}[machine]()
    except Exception:  # ctypes may be absent, or forbidden by an audit hook or by SELinux.
        return None
