"""Pasted CPU text gives the features that its lists hold, and none from the prose around them."""

import pytest

from simdwheel.cpus import cpu_from_text
from simdwheel.errors import UsageError
from simdwheel.levels import LEVELS

WESTMERE = (
    "fpu vme de pse tsc cmov mmx fxsr sse sse2 ht pni ssse3 cx16 sse4_1 sse4_2 popcnt lahf_lm"
)
HASWELL = f"{WESTMERE} fma movbe avx f16c abm fsgsbase bmi1 avx2 bmi2 xsaveopt"
DOUBT = "As you can see there is no avx or avx2 on this machine."


def coreinfo(absent):
    names = "FPU SSE2 SSE3 SSSE3 SSE4.1 SSE4.2 AVX AVX2 AVX-512-F FMA POPCNT".split()  # noqa: SIM905
    rows = (f"{it}\t{'-' if it in absent else '*'}\tSupports {it} instructions" for it in names)
    return "\n".join(["Intel(R) Xeon(R) CPU X5650", *rows])


TEXTS = {
    "prose after": (f"Flags: {WESTMERE}\n\n{DOUBT}", "sse4"),
    "prose on the next line": (f"Flags: {WESTMERE}\navx avx2 are missing", "sse4"),
    "prose on the same line": (f"Flags: {WESTMERE} but no avx avx2 fma", "sse4"),
    "prose before": (f"It wants avx avx2 fma, and I have this: {WESTMERE}", "sse4"),
    "quoted and wrapped": ("> flags : " + HASWELL.replace(" popcnt ", "\n> popcnt "), "avx2"),
    "translated": (f"Drapeaux : {HASWELL}", "avx2"),
    "the weakest core counts": (f"flags : {HASWELL}\n\nflags : {WESTMERE}", "sse4"),
    "coreinfo": (coreinfo(("AVX", "AVX2", "AVX-512-F", "FMA")), "sse4"),
    "coreinfo with avx2": (coreinfo(("AVX-512-F",)), "avx2"),
    "sysctl's lists": (
        "machdep.cpu.features: FPU SSE SSE2 SSE3 SSSE3 CX16 SSE4.1 SSE4.2 POPCNT AVX1.0\n"
        f"machdep.cpu.extfeatures: SYSCALL LAHF\n{DOUBT}",
        "avx",
    ),
    "sysctl's switches": (
        "".join(f"hw.optional.{it}: 1\n" for it in ("sse2", "sse3", "sse4_1", "sse4_2"))
        + "hw.optional.avx1_0: 0\nhw.optional.avx2_0: 0",
        "sse4",
    ),
    "arm": ("Features : fp asimd evtstrm crc32 atomics asimdrdm cpuid\nNo sve here.", "armv8.1"),
}


@pytest.mark.parametrize("name", TEXTS)
def test_the_highest_level_that_it_runs(name):
    text, level = TEXTS[name]
    cpu = cpu_from_text(text, "pasted")
    assert [it for it in LEVELS if cpu.runs(LEVELS[it])][-1] == level
    assert level == "avx2" or "avx2" not in cpu.features


def test_prose_alone_is_no_cpu():
    with pytest.raises(UsageError):
        cpu_from_text("My CPU has sse2, avx and avx2, I think.", "pasted")
