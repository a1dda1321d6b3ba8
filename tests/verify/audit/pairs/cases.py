"""Ordinary dispatch mistakes. With BUG, each dies on its CPU. Without, it runs on any."""

from pathlib import Path
from typing import NamedTuple

SSE4 = "fpu cmov mmx fxsr sse sse2 pni ssse3 sse4_1 sse4_2 popcnt cx16 lahf_lm aes pclmulqdq"
HASWELL = SSE4 + " xsave avx avx2 fma f16c bmi1 bmi2 abm movbe rdrand"
# qemu's model (None if it has none), and the audit's name for it or its flags in /proc/cpuinfo.
CPUS = {
    "qemu64": ("qemu64", "qemu64"),
    "penryn": ("Penryn", "penryn"),
    "nehalem": ("Nehalem", "nehalem"),
    "sandybridge": ("SandyBridge", "sandybridge"),
    "haswell": ("Haswell", "haswell"),
    "haswell-fma": ("Haswell,-fma", HASWELL.replace(" fma", "")),
    "haswell-bmi2": ("Haswell,-bmi2", HASWELL.replace(" bmi2", "")),
    "haswell-xsave": ("Haswell,-xsave", SSE4 + " bmi1 bmi2 abm movbe rdrand"),
    "skylake_avx512": (None, "skylake_avx512"),
    "cortex_a53": ("cortex-a53", "cortex_a53"),
    "neoverse_n1": ("neoverse-n1", "neoverse_n1"),
    "a64fx": ("a64fx", "a64fx"),
}
# A source whose name ends in one of these is compiled with its flags.
SUFFIXES = {
    "sse42": "-msse4.2",
    "pclmul": "-msse4.2 -mpclmul",
    "avx2": "-mavx2",
    "fma": "-mavx2 -mfma",
    "bmi2": "-mavx2 -mbmi2",
    "avx512": "-mavx512f",
    "vnni": "-mavx512f -mavx512vnni",
    "dotprod": "-march=armv8.2-a+dotprod",
    "sve": "-march=armv8.2-a+sve",
    "sve2": "-march=armv8.2-a+sve2",
}


class Build(NamedTuple):
    name: str
    cc: str
    cxx: str = ""
    link: str = ""
    arch: str = "x86_64"


GCC = Build("gcc-O2", "gcc -O2", "g++ -O2")
CLANG = Build("clang-O3", "clang -O3", "clang++ -O3")
SMALL = Build("gcc-Os-mold", "gcc -Os", "g++ -Os", "-fuse-ld=mold")
LTO = Build("clang-lto", "clang -O2 -flto", "clang++ -O2 -flto", "-fuse-ld=lld")
ARM_GCC = Build("gcc-O2", "aarch64-linux-gnu-gcc -O2", arch="aarch64")
ARM_CLANG = Build("clang-O3", "clang --target=aarch64-linux-gnu -O3", arch="aarch64")
TWO, FOUR, ARM = (GCC, CLANG), (GCC, CLANG, SMALL, LTO), (ARM_GCC, ARM_CLANG)
RUST = (Build("rustc-O3", "rustc -Copt-level=3"),)


class Case(NamedTuple):
    path: str
    cpu: str
    builds: tuple = TWO
    wide: str = ""  # The source that the mistake compiles with -mavx2.

    @property
    def name(self):
        return Path(self.path).name.partition(".")[0]


CASES = [
    Case("c/bypassed_pointer.c", "qemu64", FOUR),
    Case("c/size_threshold.c", "qemu64"),
    Case("c/warning_only.c", "qemu64"),
    Case("c/user_option.c", "qemu64", FOUR),
    Case("c/inverted.c", "qemu64"),
    Case("c/late_init.c", "qemu64"),
    Case("c/init_never_called.c", "qemu64"),
    Case("c/supported_callback.c", "qemu64", FOUR),
    Case("c/avx_for_avx2_mask.c", "sandybridge"),
    Case("c/avx_for_avx2_builtin.c", "sandybridge"),
    Case("c/ifunc_wrong_bit.c", "sandybridge"),
    Case("c/wrong_leaf.c", "sandybridge"),
    Case("c/avx2_for_fma.c", "haswell-fma"),
    Case("c/no_xgetbv.c", "haswell-xsave"),
    Case("c/avx2_for_avx512.c", "haswell"),
    Case("c/sse41_for_sse42.c", "penryn"),
    Case("c/avx512f_for_vnni.c", "skylake_avx512"),
    Case("c/dispatcher_built_wide.c", "qemu64", wide="dispatcher_built_wide.c"),
    Case("c/fallback_built_wide", "qemu64", FOUR, wide="portable.c"),
    Case("c/helper_built_wide", "qemu64", wide="floats.c"),
    Case("c/setup_in_wide_file", "qemu64"),
    Case("cpp/inline_copy", "qemu64", (*TWO, SMALL)),
    Case("cpp/global_constant", "qemu64"),
    Case("cpp/factory_default.cpp", "qemu64"),
    Case("cpp/call_once.cpp", "qemu64"),
    Case("rust/rust_leak.rs", "qemu64", RUST),
    Case("rust/rust_wrong_feature.rs", "sandybridge", RUST),
    Case("packages/dlopen_sibling.c", "qemu64"),
    Case("packages/linked_sibling.c", "qemu64"),
    Case("packages/try_import.py.in", "qemu64", (GCC,)),
    Case("packages/python_warning_only.py.in", "qemu64", (GCC,)),
    Case("packages/python_wrong_flag.py.in", "sandybridge", (GCC,)),
    Case("arm/asimd_for_dotprod.c", "cortex_a53", ARM),
    Case("arm/sve_for_sve2.c", "a64fx", ARM),
    Case("arm/vector_length_first.c", "neoverse_n1", (ARM_GCC,)),
]
