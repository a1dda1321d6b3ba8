"""How a CPU, and the system on it, answer each way of asking what it can do.

The bits are those of Intel's and Arm's manuals, Linux's hwcap.h and Windows' winnt.h. An answer
is its bits and its unknown bits. What says nothing of instructions, such as a cache, is unknown.
"""

from functools import cache

from simdwheel.cpus import Cpu

Answer = tuple[int, int]
_DWORD = 0xFFFFFFFF
_UNKNOWN: Answer = (0, _DWORD)


def _table(text: str) -> dict[int, str]:
    return {int(bit): name for bit, name in (entry.split(":") for entry in text.split())}


# Beside features: "+" is always set, "?" is unknown, and "xsave" is the system's support for AVX.
_EXTENDED = 0x80000000
# Caches, cores and the model's name. Leaves that are neither here nor below are all zeros.
_HARDWARE = frozenset({2, 4, 11, *range(_EXTENDED + 2, _EXTENDED + 7), _EXTENDED + 8, 0x40000000})
_LEAVES = {
    (1, 0, 2): _table(
        "0:sse3 1:pclmulqdq 9:ssse3 12:fma 13:cx16 19:sse4_1 20:sse4_2 "
        "22:movbe 23:popcnt 25:aes 26:xsave 27:xsave 28:avx 29:f16c 30:rdrand 31:?"
    ),
    (1, 0, 3): _table("0:+ 4:+ 5:+ 6:+ 8:+ 9:+ 11:+ 15:+ 19:+ 23:+ 24:+ 25:+ 26:+ 28:+"),
    (7, 0, 1): _table(
        "0:avx2 3:bmi1 5:avx2 8:bmi2 9:avx2 11:rtm 16:avx512f 17:avx512dq 18:rdseed 19:adx "
        "21:avx512ifma 26:avx512pf 27:avx512er 28:avx512cd 29:sha_ni 30:avx512bw 31:avx512vl"
    ),
    (7, 0, 2): _table(
        "1:avx512vbmi 6:avx512_vbmi2 8:gfni 9:vaes 10:vpclmulqdq 11:avx512_vnni 12:avx512_bitalg "
        "14:avx512_vpopcntdq"
    ),
    (7, 0, 3): _table(
        "2:avx512_4vnniw 3:avx512_4fmaps 8:avx512_vp2intersect 22:amx_bf16 23:avx512_fp16 "
        "24:amx_tile 25:amx_int8"
    ),
    (7, 1, 0): _table("0:sha512 1:sm3 2:sm4 4:avx_vnni 5:avx512_bf16 21:amx_fp16 23:avx_ifma"),
    (7, 1, 3): _table("4:avx_vnni_int8 5:avx_ne_convert 10:avx_vnni_int16"),
    (_EXTENDED + 1, 0, 2): _table("0:sse4_2 5:lzcnt 6:sse4a 8:adx 11:xop 16:fma4 21:tbm"),
    (_EXTENDED + 1, 0, 3): _table("11:+ 20:+ 27:sse4_2 29:+ 30:3dnow 31:3dnow"),
}
# The signature of the first model with each feature. A CPU gets the last that fits its features.
_INTEL = {
    "sse2": 0xF41,
    "ssse3": 0x6F6,
    "sse4_1": 0x10676,
    "sse4_2": 0x106A5,
    "aes": 0x206C2,
    "avx": 0x206A7,
    "f16c": 0x306A9,
    "avx2": 0x306C3,
    "adx": 0x306D4,
    "avx_vnni": 0x90672,
    "avx512f": 0x50654,
    "avx512_vnni": 0x50657,
    "avx512vbmi": 0x606A6,
    "amx_tile": 0x806F8,
}
_AMD = {
    "sse2": 0x60FB1,
    "sse4a": 0x100F23,
    "avx": 0x700F01,
    "avx2": 0x800F11,
    "fma4": 0x600F12,
    "tbm": 0x600F20,
    "vaes": 0xA00F11,
    "avx512f": 0xA10F11,
}
_MIDR = {"sse2": 0x410FD034, "lse": 0x431F0AF1, "dotprod": 0x413FD0C1, "sve": 0x461F0010}
_MIDR |= {"bf16": 0x411FD401, "sve2": 0x410FD4F0}
# The models that their features do not tell from one of those.
_NAMED_MIDR = {
    **dict.fromkeys(("cortex_a72", "graviton1", "raspberry_pi_4"), 0x410FD083),
    **dict.fromkeys(("cortex_a76", "raspberry_pi_5"), 0x414FD0B1),
    "neoverse_n2": 0x410FD490,
    "neoverse_v3ae": 0x410FD830,
    "olympus": 0x4E0F0100,
    "ampere1": 0xC00FAC30,
    "ampere1a": 0xC00FAC40,
    "m1": 0x610F0220,
    "m2": 0x610F0320,
}
_XCR0 = _table("0:+ 1:+ 2:avx 5:avx512f 6:avx512f 7:avx512f 17:amx_tile 18:amx_tile")
_LIBGCC = _table(
    "0:+ 1:+ 2:popcnt 3:+ 4:+ 5:sse3 6:ssse3 7:sse4_1 8:sse4_2 9:avx 10:avx2 11:sse4a 12:fma4 "
    "13:xop 14:fma 15:avx512f 16:bmi1 17:bmi2 18:aes 19:pclmulqdq "
    "20:avx512vl 21:avx512bw 22:avx512dq "
    "23:avx512cd 24:avx512er 25:avx512pf 26:avx512vbmi 27:avx512ifma 28:avx512_4vnniw "
    "29:avx512_4fmaps 30:avx512_vpopcntdq 31:avx512_vbmi2"
)
AT_HWCAP, AT_HWCAP2 = 16, 26
_HWCAPS = {
    AT_HWCAP: _table(
        "0:+ 1:+ 3:aes 4:aes 5:sha2 6:sha2 7:crc32 8:lse 9:fp16 10:fp16 11:cpuid 12:rdm 13:jscvt "
        "14:fcma 15:rcpc 16:rcpc 17:sha3 18:sm3 19:sm4 20:dotprod 21:sha512 22:sve 23:fhm 24:flagm "
        "25:flagm 26:rcpc2 27:flagm 30:pauth 31:pauth"
    ),
    AT_HWCAP2: _table(
        "1:sve2 2:sve2+aes 3:sve2+aes 4:sve2 5:sve2+sha3 6:sve2+sm4 7:frint 8:frint 9:sve+i8mm "
        "12:sve+bf16 13:i8mm 14:bf16 23:sme 43:mops"
    ),
}
# The ID registers, by CRm and op2. A field of 4 bits counts up, so its value is a sum.
_ID_REGISTERS = {
    (4, 0): "0:+ 4:+ 16:fp16 20:fp16 32:sve",
    (4, 1): "24:sme",
    (4, 4): "0:sve2 5:sve2+aes 16:sve2 20:sve+bf16 32:sve2+sha3 40:sve2+sm4 44:sve+i8mm",
    (
        6,
        0,
    ): "5:aes 8:sha2 12:sha2 12:sha512 16:crc32 21:lse 28:rdm 32:sha3 36:sm3 40:sm4 44:dotprod "
    "48:fhm 52:flagm",
    (6, 1): "0:rcpc 4:pauth 12:jscvt 16:fcma 20:rcpc 20:rcpc2 32:frint 44:bf16 52:i8mm",
    (6, 2): "16:mops",
}
_WINDOWS = _table(
    "3:+ 6:+ 7:3dnow 8:+ 10:+ 13:sse3 14:cx16 17:xsave 19:+ 23:+ 28:rdrand 29:+ 30:aes+sha2 "
    "31:crc32 34:lse 36:ssse3 37:sse4_1 38:sse4_2 39:avx 40:avx2 41:avx512f "
    "43:dotprod 44:jscvt 45:rcpc 46:sve "
    "47:sve2 52:sve+bf16 57:sve+i8mm 60:bmi2 64:sha3 65:sha512 66:i8mm 67:fp16 68:bf16 70:sme"
)
# The endings of macOS's hw.optional names, where they are not the feature's own name.
_DARWIN = {
    "avx1_0": "avx",
    "avx2_0": "avx2",
    "supplementalsse3": "ssse3",
    "armv8_crc32": "crc32",
    "armv8_1_atomics": "lse",
    "armv8_2_fhm": "fhm",
    "armv8_2_sha3": "sha3",
    "neon_fp16": "fp16",
    "armv8_2_sha512": "sha512",
    "armv8_3_compnum": "fcma",
    "pmull": "aes",
    "sha1": "sha2",
    "sha256": "sha2",
    "lrcpc": "rcpc",
    "lrcpc2": "rcpc2",
    "frintts": "frint",
    "neon_hpfp": "+",
    **dict.fromkeys(("neon", "advsimd", "floatingpoint", "arm64", "mmx", "sse", "sse2"), "+"),
}


def _has(cpu: Cpu, names: str) -> bool:
    return all(it in cpu.features for it in names.replace("xsave", "avx").split("+") if it)


def _bits(cpu: Cpu, table: dict[int, str]) -> Answer:
    unknown = sum(1 << bit for bit, name in table.items() if name == "?")
    return sum(1 << bit for bit, name in table.items() if _has(cpu, name)), unknown


def _signature(cpu: Cpu, models: dict[str, int]) -> int:
    return [it for name, it in models.items() if name == "sse2" or name in cpu.features][-1]


def _is_amd(cpu: Cpu) -> bool:
    return bool({"sse4a", "3dnow"} & cpu.features) or cpu.name in ("k8", "qemu64")


def libgcc_model(cpu: Cpu) -> list[Answer]:
    """`__cpu_model`: the vendor, the type and subtype, and the features."""
    return [(1 + _is_amd(cpu), 0), _UNKNOWN, _UNKNOWN, _bits(cpu, _LIBGCC)]


@cache
def cpuid(cpu: Cpu, leaf: int, subleaf: int) -> list[Answer]:
    """eax, ebx, ecx and edx."""
    amd = _is_amd(cpu)
    if {"bmi2", "sse4_2"} <= cpu.features and "avx" not in cpu.features:
        # The system hides AVX by not saving its registers. The CPU still announces it.
        shown = Cpu(cpu.name, cpu.arch, cpu.features | {"avx", "avx2", "fma", "f16c"})
        found = cpuid(shown, leaf, subleaf).copy()
        found[2] = (found[2][0] & ~(1 << 27), found[2][1]) if leaf == 1 else found[2]
        return found
    if leaf in (0, _EXTENDED):
        name = b"AuthcAMDenti" if amd else b"GenuntelineI"
        words = [(int.from_bytes(name[at : at + 4], "little"), 0) for at in (0, 4, 8)]
        return [(_EXTENDED + 8 if leaf else 13, 0), *words]
    if leaf in _HARDWARE or (leaf == 13 and not subleaf):
        return [_UNKNOWN] * 4
    found = [
        _bits(cpu, _LEAVES.get((leaf, subleaf if leaf == 7 else 0, at), {})) for at in range(4)
    ]
    if leaf == 1:  # With a cache line of 64 bytes, and an unknown number of cores.
        found[:2] = (_signature(cpu, _AMD if amd else _INTEL), 0), (0x800, 0xFFFF0000)
    elif leaf == 7 and subleaf == 0:
        found[0] = 1, 0
    return found


def xcr0(cpu: Cpu) -> Answer:
    """The registers that the system saves."""
    return _bits(cpu, _XCR0)


def auxiliary(cpu: Cpu, kind: int) -> Answer | None:
    """getauxval on Arm."""
    return _bits(cpu, _HWCAPS[kind]) if kind in _HWCAPS else None


def id_register(cpu: Cpu, crm: int, op2: int) -> Answer:
    """A system register of Arm, as Linux shows it to a process."""
    if (crm, op2) == (0, 0):
        return _NAMED_MIDR.get(cpu.name) or _signature(cpu, _MIDR), 0
    fields = (entry.split(":") for entry in _ID_REGISTERS.get((crm, op2), "").split())
    return sum(1 << int(bit) for bit, name in fields if _has(cpu, name)), 0 if crm >= 4 else _DWORD


def processor_feature(cpu: Cpu, number: int) -> Answer | None:
    """IsProcessorFeaturePresent."""
    return (int(_has(cpu, _WINDOWS[number])), 0) if number in _WINDOWS else None


def sysctl(cpu: Cpu, name: str) -> Answer | None:
    """sysctlbyname."""
    if not name.startswith("hw.optional."):
        return None
    ending = name.rpartition(".")[2].lower().removeprefix("feat_")
    spellings = _DARWIN.get(ending, ending), ending.replace("avx512", "avx512_")
    return int(any(_has(cpu, it) for it in spellings)), 0
