"""Names what each sample hit: its library, its function and its instruction set."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from simdwheel.cpus import host_arch
from simdwheel.levels import LEVELS
from simdwheel.verify.binary.symbols import function_at
from simdwheel.verify.sampling.blocks import UNKNOWN, block_at
from simdwheel.verify.sampling.sites import JitNames, Site

K = TypeVar("K")

JIT = "JIT code"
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
    """Where time went. `library` is a path under site-packages, a file name, or `JIT`.

    The last three fields are those of a `BasicBlock`.
    """

    library: str
    function: str | None
    instruction_set: str
    packed: bool
    on_stack: float = 0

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


def spot(site: Site, jit_names: JitNames) -> Spot:
    """Decode and name one site."""
    if not site.code:
        return Spot(UNKNOWN, None, UNKNOWN, False)
    kind = block_at(site.before, site.code, host_arch())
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
