"""The mnemonics that the digest of an unnamed function is made of.

Files of accepted findings hold these digests, so this is a stored format, and no decoder may change
it. It is defined by the spellings of Ghidra's SLEIGH, as pypcode 3.3 has them, mistakes included.
An instruction that SLEIGH does not know is spelled as nothing.
"""

import re
from functools import cache

from simdwheel.levels import ARM, X86

# An instruction that needs none of these is no part of a digest.
_X86_COUNTED = re.compile(
    r"s?sse\w+|avx\w*|amx\w+|popcnt|cx16|bmi[12]|lzcnt|movbe|adx|aes|pclmulqdq|sha_ni|gfni"
    r"|rdrand|rdseed|rtm|tbm|3dnow"
)
_ARM_COUNTED = re.compile(
    r"lse|rcpc2?|mops|crc32|rdm|dotprod|i8mm|bf16|fp16|fcma|jscvt|frint|aes|sha(2|3|512)|sm[34]"
    r"|pauth|flagm|cpuid|sme|sve"
)
_LEFT_OUT = re.compile(r"xtest|ldlar[bh]?|stllr[bh]?|ereta[ab]")

# SLEIGH knows no instruction that needs any of these, except, on x86, in AVX-512's encoding.
_X86_UNKNOWN = re.compile(
    r"avx512_4\w+|avx_\w+|amx\w+|gfni|vaes|vpclmulqdq|sha512|sm[34]|xop|fma4|tbm"
)
_X86_RENAMED = {
    "cmpxchg16b": "cmpxchg16b.lock",  # No compiler emits it without that prefix.
    "extrq": "",
    "movntsd": "",
    "movntss": "",
    "pcmpestri64": "pcmpestri",
    "pcmpestrm64": "pcmpestrm",
    "vpcmpestri64": "vpcmpestri",
    "vpcmpestrm64": "vpcmpestrm",
}
# What an immediate operand adds to a mnemonic: `vcmpps ymm0,ymm1,ymm2,1` is vcmpltps.
_FLOAT_COMPARISON = re.compile(r"vcmp([ps][hsd])")
_INTEGER_COMPARISON = re.compile(r"vpcmp(u?[bwdq])")
_FLOAT_PREDICATES = (
    *("eq", "lt", "le", "unord", "neq", "nlt", "nle", "ord"),
    *("eq_uq", "nge", "ngt", "false", "neq_oq", "ge", "gt", "true"),
    *("eq_os", "lt_oq", "le_oq", "unord_s", "neq_us", "nlt_uq", "nle_uq", "ord_s"),
    *("eq_us", "nge_uq", "ngt_uq", "false_os", "neq_os", "ge_oq", "gt_oq", "true_us"),
)
_INTEGER_PREDICATES = {0: "eq", 1: "lt", 2: "le", 4: "eq", 5: "nlt", 6: "nle"}
_QUADWORDS = {0x00: "lqlq", 0x01: "hqlq", 0x10: "lqhq", 0x11: "hqhq"}

# The core names Arm instructions by their upper 22 bits. These pairs differ only in bit 4.
_WITH_BIT_4 = {
    "brkpa": "brkpb",
    "brkpas": "brkpbs",
    "cmpeq": "cmpne",
    "cmpge": "cmpgt",
    "cmphs": "cmphi",
    "cmplo": "cmpls",
    "cmplt": "cmple",
    "ctermeq": "ctermne",
    "fccmp": "fccmpe",
    "fcmeq": "fcmne",
    "fcmge": "fcmgt",
    "fcmlt": "fcmle",
    "fcmp": "fcmpe",
    "fcmuo": "facge",
    "whilelo": "whilels",
    "whilelt": "whilele",
}
_PREDICATE_LOGIC = ("and", "bic", "eor", "sel", "orr", "orn", "nor", "nand")


def _needs_any(pattern: re.Pattern[str], features: list[str]) -> bool:
    return any(map(pattern.fullmatch, features))


def _immediate(operands: str) -> int:
    return int(operands.rpartition(",")[2].removesuffix("h"), 16)


def _x86_spelling(mnemonic: str, operands: str, features: list[str]) -> str:
    is_evex = "avx512f" in features
    if _needs_any(_X86_UNKNOWN, features) and (not is_evex or "avx512_4" in " ".join(features)):
        return ""
    if compared := _FLOAT_COMPARISON.fullmatch(mnemonic):
        predicate = dict(enumerate(_FLOAT_PREDICATES)).get(_immediate(operands), "")
        return f"vcmp{predicate}{compared[1]}"
    if compared := _INTEGER_COMPARISON.fullmatch(mnemonic):
        return f"vpcmp{_INTEGER_PREDICATES.get(_immediate(operands), '')}{compared[1]}"
    if mnemonic.endswith("pclmulqdq") and not is_evex and "[" not in operands:
        return mnemonic.replace("qdq", _QUADWORDS.get(_immediate(operands), "q") + "dq")
    if mnemonic == "insertq":
        return "vmwrite" if operands.count(",") == 1 else "vmread"
    return _X86_RENAMED.get(mnemonic, mnemonic)


def _is_unknown_on_arm(mnemonic: str, word: int, features: list[str]) -> bool:
    if "sve" in features:
        return features != ["sve"]
    if "sme" in features:
        return mnemonic != "smstart"
    is_by_element = word >> 24 & 1 == 1
    if mnemonic in ("bfmlalb", "bfmlalt"):
        return is_by_element
    return re.fullmatch(r"sudot|cpy\w+wt\w*", mnemonic) is not None


def _arm_spelling(mnemonic: str, operands: str, features: list[str]) -> str:
    encoding = re.search(r"\.inst (0x\w+)", operands)
    if not encoding:  # An atomic. `ldadd w0, wzr, [x1]` discards what it loads, and is stadd.
        is_store = re.fullmatch(r"ld(add|clr|eor|set|[su]m(ax|in))l?[bh]?", mnemonic)
        return f"st{mnemonic[2:]}" if is_store and "zr, [" in operands else mnemonic
    word = int(encoding[1], 16)
    if _is_unknown_on_arm(mnemonic, word, features):
        return ""
    if word & 0xFF30C000 == 0x25004000:
        operation = _PREDICATE_LOGIC[(word >> 21 & 4) | (word >> 8 & 2) | (word >> 4 & 1)]
        return operation + "s" * (word >> 22 & 1)
    if word & 0xFFBC0000 == 0x05000000:  # SVE's orr and eor, with an immediate.
        return "eon" if word >> 22 & 1 else "orn"
    if word & 0xFF3FFFE0 == 0x2538C000 or word & 0xFF30FFE0 == 0x05104000:  # dup and cpy of zero.
        return "fmov"
    if features == ["mops"] and mnemonic.startswith("set"):
        return f"setp{mnemonic[3:]}"
    if mnemonic == "smstart" and not word >> 8 & 1:
        return "smstop"
    if mnemonic == "retaa" and word >> 10 & 1:
        return "retab"
    return _WITH_BIT_4.get(mnemonic, mnemonic) if word >> 4 & 1 else mnemonic


@cache
def counts(arch: str, mnemonic: str, features: str) -> bool:
    """Whether an instruction with some features, which spaces separate, is part of a digest."""
    counted = _ARM_COUNTED if arch == ARM else _X86_COUNTED
    return _needs_any(counted, features.split()) and not _LEFT_OUT.fullmatch(mnemonic)


def spelling(arch: str, text: str, features: list[str]) -> str:
    """The mnemonic of an instruction that the core has decoded."""
    mnemonic, _, operands = text.partition(" ")
    if arch == ARM:
        return _arm_spelling(mnemonic, operands, features)
    # SLEIGH knows these only in 64-bit code.
    if arch != X86 and ("fma" in features or re.match(r"vp?(gather|scatter)q", mnemonic)):
        return ""
    return _x86_spelling(mnemonic, operands, features)
