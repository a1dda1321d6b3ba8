"""What is known of one CPU."""

from dataclasses import dataclass, field, replace

from simdwheel.levels import LADDERS, X86, Level, level_offered

INTEL, AMD = "GenuineIntel", "AuthenticAMD"
_ONLY_ON_AMD = frozenset({"3dnow", "sse4a", "fma4", "xop"})
# Beside the ladders' features and the kinds of AVX, a compiler uses these when it builds for a CPU
# that has them: of its own accord, or because the source tests a macro such as __AES__.
_COMPILED = frozenset(
    "aes pclmulqdq sha_ni gfni vaes vpclmulqdq adx 3dnow sse4a fma4 xop tbm "  # noqa: SIM905
    "sha2 sha3 fhm fcma jscvt rcpc2 frint i8mm bf16 mops cssc".split()
)


@dataclass(frozen=True)
class Identity:
    """The numbers by which a CPU names its design. Each is None where it is not known.

    Libraries such as OpenBLAS choose kernels by these, and a virtual machine keeps them while it
    hides features. So they are never guessed from the features.
    """

    vendor: str | None = None
    family: int | None = None
    """With `model`, as /proc/cpuinfo shows them: the extended fields are already added."""
    model: int | None = None
    stepping: int | None = None
    implementer: int | None = None
    """With `part`, the fields of Arm's MIDR_EL1."""
    part: int | None = None


@dataclass(frozen=True)
class Cpu:
    """A processor, real or named. A feature is present, unknown, or else absent."""

    name: str
    arch: str
    features: frozenset[str]
    """What a program can use. It may also hold flags that name no instruction, such as `smep`."""
    unknown: frozenset[str] = frozenset()
    """The features that its description neither shows nor rules out."""
    disabled: frozenset[str] = frozenset()
    """The absent features that CPUID still announces, as AVX where the system lacks XSAVE."""
    identity: Identity = field(default_factory=Identity)
    is_a_level: bool = False
    """Whether it stands for all real CPUs that have its level, and is not one of them."""
    assumed: str = ""
    """A sentence for reports, where its features were not all read from the CPU itself."""
    optional: frozenset[str] = frozenset()
    """The absent features that some parts of its design have, and that a check may so find."""

    @property
    def level(self) -> Level | None:
        """Its highest level, or None for an architecture that has no ladder."""
        return level_offered(self.arch, self.features) if self.arch in LADDERS else None

    def runs(self, level: Level) -> bool:
        """Whether it can run everything that a compiler may emit for `level`."""
        return self.level is not None and self.level.covers(level)

    @property
    def compiled_features(self) -> frozenset[str]:
        """Those of its features that code compiled for it may use without a check."""
        usable = _COMPILED | LADDERS[self.arch][-1].features
        return frozenset(name for name in self.features if name in usable or name[:3] == "avx")

    def runs_build_for(self, other: "Cpu") -> bool:
        """Whether it can run what a compiler emits for another CPU, or for a level."""
        if other.level is None or not self.runs(other.level):
            return False
        return other.is_a_level or other.compiled_features <= self.features

    def possibilities(self) -> list["Cpu"]:
        """The CPUs with no unknown feature or vendor that this one may be, weakest first.

        An analysis is given these. Were a feature's bit merely unknown, a right check of that bit
        would seem to lead to the feature's code on a CPU that lacks it. The unknown features are
        taken as all absent and as all present, and not in every combination.
        """
        vendors = [self.identity.vendor]
        if self.arch == X86 and self.identity.vendor is None:
            vendors = [AMD] if self.features & _ONLY_ON_AMD else [INTEL, AMD]
        return [
            replace(
                self,
                features=features,
                unknown=frozenset(),
                optional=frozenset(),
                identity=replace(self.identity, vendor=vendor),
            )
            for features in dict.fromkeys(
                [self.features, self.features | self.unknown | self.optional]
            )
            for vendor in vendors
        ]


def level_cpu(level: Level) -> Cpu:
    """A level, where a CPU is asked for."""
    return Cpu(level.name, level.arch, level.features, is_a_level=True)
