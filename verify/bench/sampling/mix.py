"""Names what each sample hit: its library, its function and its instruction set."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from simdwheel.cpus import host_arch
from simdwheel.levels import LEVELS, X86
from simdwheel.verify.bench.sampling.sites import JitNames, Site
from simdwheel.verify.decode import aarch64, x86
from simdwheel.verify.symbols import function_at

K = TypeVar("K")

JIT = "JIT code"
UNKNOWN = "unknown"
_REAL_PART = 0.05
# Libraries that are linked into a framework's one big binary, known by their functions' names.
_OWNERS = {
    "oneDNN": re.compile(r"dnnl|^jit[_:]|brgemm|^_?jit"),
    "MKL": re.compile(r"^mkl_"),
    "FBGEMM": re.compile(r"fbgemm"),
    "XNNPACK": re.compile(r"^xnn_"),
    "OpenBLAS": re.compile(r"openblas"),
    "Eigen": re.compile(r"Eigen::"),
    "ATen": re.compile(r"\bat::(native|vec)::"),
    "glibc": re.compile(r"^lib[cm][.-]"),
}


@dataclass(frozen=True)
class Spot:
    """Where time went. `library` is a path under site-packages, a file name, or `JIT`."""

    library: str
    function: str | None
    instruction_set: str
    packed: bool
    """Whether the instruction works on a whole vector, not on one number in a vector register."""
    on_stack: bool = False
    """Whether it reads or writes a local variable, as nearly all unoptimised code does."""

    @property
    def owner(self) -> str:
        """The name that a user knows this code by."""
        names = (self.function or "", Path(self.library).name)
        known = (who for who, pattern in _OWNERS.items() if any(map(pattern.search, names)))
        return next(known, self.library)


def library_name(file: str) -> str:
    """A path that is the same in every environment, and that a wheel's own listing uses."""
    match = re.search(r".*/(?:site|dist)-packages/(.+)", file)
    return match[1] if match else Path(file).name


def packed_x86(text: str) -> bool:
    """Whether an instruction, in Intel's syntax, works on a whole vector."""
    mnemonic, _, operands = text.partition(" ")
    if re.search("[yzt]mm", operands):
        return True
    # Scalar code also copies and clears whole xmm registers.
    scalar = re.search(r"^v?(?!p).*s[sdh](2\w+)?$|^v?(mov[dq]|p?xor(p[sd])?)$", mnemonic)
    copy = "mov" in mnemonic and "[" not in operands
    return "xmm" in operands and not scalar and not copy


def _packed_aarch64(word: int) -> bool:
    sve, vector = (word >> 25) & 0xF == 0b0010, (word >> 25) & 0x4F == 0b0111
    structure_load, q_load = word & 0xBE000000 == 0x0C000000, word & 0xFE800000 == 0x3C800000
    return sve or vector or structure_load or q_load


def spot(site: Site, jit_names: JitNames) -> Spot:
    """Decode and name one site."""
    if not site.code:
        return Spot(UNKNOWN, None, UNKNOWN, False)
    if host_arch() == X86:
        text = x86.text_of(site.code, 0)
        kind = (x86.instruction_set(site.code), packed_x86(text), "[rbp-" in text)
    else:
        word = int.from_bytes(site.code[:4], "little")
        through_sp = word & 0x0A0003E0 == 0x080003E0
        kind = (aarch64.instruction_set(site.code), _packed_aarch64(word), through_sp)
    if site.file is None:
        return Spot(JIT, jit_names.name(site), *kind)
    function = function_at(Path(site.file), site.offset) if Path(site.file).is_file() else None
    return Spot(library_name(site.file), function, *kind)


def level_run(instruction_sets: Mapping[str, float]) -> str:
    """The highest level with a real part of these samples, or `scalar`."""
    least = _REAL_PART * sum(instruction_sets.values())
    names = [name for name, share in instruction_sets.items() if name in LEVELS and share >= least]
    return max(names, key=lambda name: LEVELS[name].rank, default="scalar")


def shares(spots: Iterable[Spot], key: Callable[[Spot], K]) -> dict[K, float]:
    """The share of the samples under each key, largest first."""
    counts = Counter(map(key, spots))
    return {name: count / counts.total() for name, count in counts.most_common()}
