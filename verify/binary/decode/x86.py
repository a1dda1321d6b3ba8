"""What single x86 instructions need of a CPU, according to iced-x86."""

import re
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

from simdwheel.errors import UnverifiableError
from simdwheel.levels import X86
from simdwheel.verify.binary.features import masks_for

if TYPE_CHECKING:
    from iced_x86 import Instruction

LONGEST = 15

# iced-x86's names, where they are not ours in upper case.
_NAMES = {
    "CMPXCHG16B": "cx16",
    "SHA": "sha_ni",
    "D3NOW": "3dnow",
    "D3NOWEXT": "3dnow",
    "AVX512_IFMA": "avx512ifma",
    "AVX512_VBMI": "avx512vbmi",
    "AMX_COMPLEX": "amx_fp16",
}
_IDLE = re.compile(
    r"v(mov\w+|zero\w+|p?(xor|and|andn|or)(p[sd]|[dq])?|p?broadcast\w+|(pinsr|pextr|insert|extract)\w+"
    r"|p?unpck\w+|cvtt?s[sdi]2\w+|(ld|st)mxcsr|(?![fp])\w+s[sd])"
)
_masks_by_code: dict[int, int] = {}


@cache
def iced() -> ModuleType:
    """The decoder, which has no wheels for Arm machines."""
    try:
        import iced_x86
    except ImportError as error:
        raise UnverifiableError(
            "x86 code cannot be read without iced-x86. Run `pip install iced-x86`, which needs a "
            "Rust compiler on this machine."
        ) from error
    return iced_x86


@cache
def _feature_names() -> dict[int, str]:
    names = {
        number: _NAMES.get(name, name.lower())
        for name, number in vars(iced().CpuidFeature).items()
        if name.isupper()
    }
    return {number: name for number, name in names.items() if name in masks_for(X86).bits}


def mask_of(instruction: "Instruction") -> int:
    """The features that an instruction needs beyond the baseline."""
    if (mask := _masks_by_code.get(instruction.code)) is None:
        names = _feature_names()
        features = {names[number] for number in instruction.cpuid_features() if number in names}
        encodings = iced().EncodingKind
        if instruction.mnemonic == iced().Mnemonic.TZCNT:
            # Compilers emit it for any CPU, as older ones run it as bsf.
            features = set()
        elif instruction.encoding == encodings.EVEX or any(
            name.startswith(("avx512", "amx")) for name in features
        ):
            features.add("avx512f")
        elif instruction.encoding != encodings.LEGACY and features - {
            "bmi1",
            "bmi2",
            "tbm",
            "3dnow",
        }:
            features.add("avx")
        mask = _masks_by_code[instruction.code] = masks_for(X86).of(features)
    return mask


def is_idle(instruction: "Instruction") -> bool:
    """Whether it is what `-mavx` makes of ordinary code, which no one would write a kernel for."""
    text = format(instruction, "i")
    return bool(_IDLE.fullmatch(text.split()[0])) and "ymm" not in text and "zmm" not in text


def decode(code: bytes, bits: int = 64, address: int = 0) -> "Instruction | None":
    """The first instruction, if it is valid."""
    instruction: Instruction = iced().Decoder(bits, code, ip=address).decode()
    return None if instruction.is_invalid else instruction


def text_of(code: bytes, address: int, bits: int = 64) -> str:
    """The first instruction in Intel's syntax."""
    instruction = decode(code, bits, address)
    return format(instruction, "i") if instruction else f"(bytes {code[:8].hex(' ')})"


def instruction_set(code: bytes) -> str:
    """The level of the first instruction, `scalar` for general-purpose code, or `unknown`."""
    if (instruction := decode(code)) is None:
        return "unknown"
    masks = masks_for(X86)
    if (level := masks.level(mask_of(instruction))).rank:
        return level.name
    registers = iced().RegisterExt
    operands = (instruction.op_register(at) for at in range(instruction.op_count))
    return level.name if any(map(registers.is_xmm, operands)) else "scalar"
