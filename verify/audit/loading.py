"""Works out which CPUs load a binary, where something other than machine code decides that.

There are three such choosers: the package's own Python, the loader of a fused wheel, and glibc.
A CPU is given by its index in the sequence `cpus`.
"""

import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePosixPath

from simdwheel import embedded
from simdwheel.cpus import Cpu
from simdwheel.levels import LADDERS, parse_level
from simdwheel.verify.audit.inputs.outside import HWCAPS_FOLDER
from simdwheel.verify.audit.python import Loaders, Loading, NativeResults, OnCpus

# An installer moves the files of this folder of a wheel to the top of site-packages.
_DATA_FOLDER = re.compile(r"^[^/]+\.data/(plat|pure)lib/")


def _cpus_with(features: Collection[str], cpus: Sequence[Cpu]) -> OnCpus:
    return OnCpus.certainly(
        index for index, cpu in enumerate(cpus) if cpu.features.issuperset(features)
    )


def by_glibc(path: str, cpus: Sequence[Cpu]) -> Loading | None:
    """The CPUs to which glibc can give a library, if that lies in a folder for one level."""
    if not (folder := HWCAPS_FOLDER.search(path)):
        return None
    able = _cpus_with(parse_level(folder[1]).features, cpus)
    return Loading(able, f"glibc loads it only on a CPU with {folder[1]}")


def _fused_loaders(sources: Mapping[str, bytes]) -> dict[str, list[embedded.LoadableBuild]]:
    """The builds that each loader of a fused wheel chooses among, by the loader's path."""
    loaders = {}
    for path, text in sources.items():
        if PurePosixPath(path).name.startswith(embedded.LOADER_PREFIX):
            choices = embedded.choices_of(text)
            if choices is not None:
                loaders[path] = choices
    return loaders


class PackageLoading:
    """How one package loads its binaries of one architecture.

    `cpus` should hold one of each level. Python is evaluated only when a question needs it, so ask
    only about the binaries that some CPU cannot run.
    """

    def __init__(
        self,
        sources: Mapping[str, bytes],
        binaries: Collection[str],
        cpus: Sequence[Cpu],
        binary_format: str,
        native_results: NativeResults,
    ) -> None:
        self._cpus = cpus
        self._fused_loaders = _fused_loaders(sources)
        # A fused wheel's loader is known by its text, and so is not evaluated.
        self._sources = {
            path: text for path, text in sources.items() if path not in self._fused_loaders
        }
        self._python = Loaders(self._sources, binaries, cpus, binary_format, native_results)

    def _could_be_loaded_otherwise(self, path: str) -> bool:
        """Whether an import can find a file of a fused wheel, or the package's Python names it."""
        name = PurePosixPath(path).name
        is_named = any(name.encode(errors="replace") in text for text in self._sources.values())
        return is_named or name.endswith((".so", ".pyd"))

    def by_the_fused_loader(self, path: str) -> Loading | None:
        """The CPUs that get a file of a fused wheel, if only its loader can open that file."""
        installed_path = _DATA_FOLDER.sub("", path)
        on_the_ladder = LADDERS[self._cpus[0].arch][-1].features
        given = OnCpus()
        is_of_a_build = False
        for loader, choices in self._fused_loaders.items():
            folder = posixpath.dirname(loader)
            for choice in choices:
                files = (posixpath.join(folder, file) for file in choice.replacements.values())
                if installed_path in map(posixpath.normpath, files):
                    is_of_a_build = True
                    given |= _cpus_with(on_the_ladder.intersection(choice.needs), self._cpus)
        if not is_of_a_build or self._could_be_loaded_otherwise(path):
            return None
        return Loading(given, "the wheel's loader chooses whether to load it")

    def by_python(self, path: str) -> Loading:
        """The CPUs on which the package's Python loads a binary. All, unless a file chooses."""
        return self._python.loading(path)

    def is_named_by_python(self, path: str) -> bool:
        """Whether any Python file spells a binary's name."""
        return bool(self._python.mentioning(path))

    def fallback(self, path: str) -> str:
        """Why a CPU that a module refuses may still use the package. Empty if it cannot."""
        user = self._python.falling_back(path)
        return user and f"{user} may do without it where it refuses the CPU"

    def steering(self, path: str, cpus: Collection[int], *, is_module: bool) -> str:
        """Why a binary may be called in one way on some of `cpus` and in another on others.

        Empty if nothing does so. Otherwise, what only a call can reach in it is merely a doubt.
        """
        user = self._python.steering(path, cpus, is_module)
        return user and f"{user} calls it in a way that depends on the CPU"
