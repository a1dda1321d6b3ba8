"""Follows the imports from a binary up to the top of its package, to tell which CPUs load it."""

import ast
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from simdwheel.cpus import Cpu
from simdwheel.verify.audit.python.facts import WORDS_OF_CPU_FACTS, names_a_feature
from simdwheel.verify.audit.python.modules import Evaluation, Modules, NativeResults
from simdwheel.verify.audit.python.optional_imports import is_optional_in
from simdwheel.verify.audit.python.plain_imports import PlainImports
from simdwheel.verify.audit.python.sources import UNPARSABLE, Sources, stem_of
from simdwheel.verify.audit.python.state import Observations, Use
from simdwheel.verify.audit.python.values import HOLES

# A file that more files name, or that lies deeper, is a common part and counts as always loaded.
_MOST_IMPORTERS = 24
# A search among the files that use another looks at no more than this many.
_MOST_FILES_TRIED = 24
_LONGEST_CHAIN = 4
_HOLE = re.compile(f"[{HOLES}]")


@dataclass(frozen=True)
class OnCpus:
    """The CPUs, by their indices, on which something may happen, and those on which it must."""

    may: frozenset[int] = frozenset()
    must: frozenset[int] = frozenset()

    @classmethod
    def certainly(cls, cpus: Iterable[int]) -> "OnCpus":
        """It happens on these CPUs, and on no others."""
        chosen = frozenset(cpus)
        return cls(chosen, chosen)

    def __or__(self, other: "OnCpus") -> "OnCpus":
        return OnCpus(self.may | other.may, self.must | other.must)

    def __and__(self, other: "OnCpus") -> "OnCpus":
        return OnCpus(self.may & other.may, self.must & other.must)

    def without(self, cpus: frozenset[int]) -> "OnCpus":
        """The same, but never on some CPUs."""
        return OnCpus(self.may - cpus, self.must - cpus)

    def covers(self, other: "OnCpus") -> bool:
        """Whether the other adds nothing to this."""
        return other.may <= self.may and other.must <= self.must


class Loading(NamedTuple):
    """Which CPUs load a binary."""

    cpus: OnCpus
    reason: str = ""
    """What keeps some CPUs from it, or may, as a clause for a report. Empty if nothing does."""


class _Import(NamedTuple):
    """What one file, the importer, does about another."""

    loads: OnCpus
    tries: OnCpus
    """It imports the other inside a `try`, and the other raises on these CPUs."""
    refuses: frozenset[int]
    """The importer itself raises on these CPUs."""
    needs: OnCpus
    """`loads`, and the refused CPUs too if the oldest accepted CPU loads the other. To refuse a CPU
    is no fallback: the package is of no use there, unless a file above catches the error."""
    regards_the_cpu: bool
    """Whether anything that it consults, or that may call it, can know about the CPU."""

    def with_doubt(self, cpus: frozenset[int]) -> "_Import":
        """The same, if it may also load the other on some CPUs."""
        return self._replace(loads=self.loads | OnCpus(cpus), needs=self.needs | OnCpus(cpus))

    def without_doubts(self) -> "_Import":
        """The same, if each condition that was not understood holds at times, on any CPU."""
        loads, needs = OnCpus.certainly(self.loads.may), OnCpus.certainly(self.needs.may)
        return self._replace(loads=loads, needs=needs)


class _Routes(NamedTuple):
    """All the chains of imports that lead to a file."""

    loading: Loading
    needs: OnCpus
    """The CPUs that have no fallback, should the file refuse them."""


def _may_name(text: str, stem: str) -> bool:
    """Whether a dotted name or a path may mean a stem such as `_core_avx2`.

    These match that stem, where ? is a hole: `x._core_avx2`, `lib/_core_avx2?` and `?avx2`.
    `_core_?` does not, as any message might begin so. `_fits` takes that where it is loaded.
    """
    for part in re.split(r"[./\\]", text):
        *before_a_hole, ending = _HOLE.split(part)
        ends_alike = before_a_hole and ending.strip("_") and stem.endswith(ending)
        if ends_alike or part.rstrip(HOLES) == stem:
            return True
    return False


def _certainties(names: Mapping[str, bool], stem: str) -> set[bool]:
    """For the names that may mean a stem, whether each is certain to be loaded."""
    return {is_certain for text, is_certain in names.items() if _may_name(text, stem)}


def _fits(computed_stem: str, stem: str) -> bool:
    """Whether some text in the holes of a computed stem, such as `_core_?`, gives another stem."""
    return bool(re.fullmatch(".*".join(map(re.escape, _HOLE.split(computed_stem))), stem))


def _on(cpus: Iterable[int], certainties: set[bool]) -> OnCpus:
    chosen = frozenset(cpus if certainties else ())
    return OnCpus(chosen, chosen if True in certainties else frozenset())


def _is_top_package(path: str) -> bool:
    return path.endswith("/__init__.py") and path.count("/") == 1


def _nearest_the_top(path: str) -> tuple[int, bool, str]:
    """The order in which to try importers, as the package's own import mostly settles it."""
    return path.count("/"), not path.endswith("__init__.py"), path


class Loaders:
    """The Python of one package, as it loads the binaries of one architecture.

    `cpus` should hold one of each level, as a file that refuses a CPU is compared with itself on
    the others. Nothing is parsed until a question needs it.
    """

    def __init__(
        self,
        sources: Mapping[str, bytes],
        binaries: Collection[str],
        cpus: Sequence[Cpu],
        binary_format: str,
        native_results: NativeResults,
    ) -> None:
        self._sources = Sources(sources, binaries, cpus[0].arch)
        self._modules = Modules(self._sources, cpus, binary_format, native_results)
        self._cpus, self._native_results = cpus, native_results
        self._everyone = OnCpus.certainly(range(len(cpus)))
        self._always = _Routes(Loading(self._everyone), self._everyone)
        self._import = cache(self._import_of)

    def mentioning(self, path: str) -> list[str]:
        """The Python files that name a binary."""
        return self._sources.mentioning(path)

    @cached_property
    def _mentions_cpus(self) -> bool:
        """Whether any file has a word about CPUs, or names a binary that checks the CPU."""
        return any(map(self._modules.regards_the_cpu, self._sources.texts))

    @cached_property
    def _has_a_modelled_check(self) -> bool:
        """Whether the package may ask about the CPU in a way whose answer the evaluation knows."""
        return any(self._native_results.values()) or self._sources.hold_any(WORDS_OF_CPU_FACTS)

    def loading(self, path: str) -> Loading:
        """Which CPUs load a binary. All do, unless a file is found that chooses."""
        if not self._mentions_cpus:
            return self._always.loading
        loading = self._routes_to(path, ()).loading
        if replacers := self._sources.replacing(path):
            reason = f"{replacers[0]} may put another module in its place"
            return Loading(OnCpus(may=loading.cpus.may), reason)
        if loading.cpus.may == self._everyone.may:
            return loading
        if scanners := self._sources.scanners_that_may_load(path):
            reason = f"{scanners[0]} may load whatever it finds in a folder"
            return Loading(OnCpus(self._everyone.may, loading.cpus.must), reason)
        return loading

    @cached_property
    def _plain_imports(self) -> PlainImports:
        return PlainImports(self._sources.texts)

    def _is_imported_plainly(self, path: str) -> bool:
        """Whether unconditional imports lead to a file from one that counts as always loaded.

        That is a top-level `__init__.py`, or a file that very many others mention.
        """
        importers = sorted(self._plain_imports.leading_to(path), key=_nearest_the_top)
        for importer in importers[:_MOST_FILES_TRIED]:
            if _is_top_package(importer) or len(self.mentioning(importer)) > _MOST_IMPORTERS:
                return True
        return False

    def _evaluations(
        self, path: str, cpus: Iterable[int], toward: str
    ) -> dict[Evaluation, set[int]]:
        """The distinct evaluations of a file, each with the CPUs that it holds for."""
        groups: dict[Evaluation, set[int]] = {}
        for cpu in sorted(cpus):
            groups.setdefault(self._modules.evaluation(path, cpu, toward), set()).add(cpu)
        return groups

    def _is_named_with_regard(self, path: str) -> bool:
        return any(map(self._modules.regards_the_cpu, self.mentioning(path)))

    def _import_of(self, importer: str, stem: str, toward: str) -> _Import | None:
        """What a file does about a stem, or None if it cannot be evaluated."""
        loads = tries = OnCpus()
        refused: set[int] = set()
        # A function may get an answer as an argument, from any file that uses this one.
        regards_the_cpu = bool(toward) and self._is_named_with_regard(importer)
        for evaluation, cpus in self._evaluations(importer, self._everyone.may, toward).items():
            if evaluation.globals is None:
                return None
            seen = evaluation.observations
            regards_the_cpu |= evaluation.regards_the_cpu
            loads |= _on(cpus, _certainties(seen.loaded_names, stem))
            tries |= _on(cpus, _certainties(seen.refused_imports, stem))
            if any(_fits(computed, stem) for computed in seen.computed_stems):
                loads |= OnCpus(may=frozenset(cpus))
            if not evaluation.can_be_imported:
                refused |= cpus
        needs = loads
        if accepted := sorted(self._everyone.may - refused):
            oldest = min(accepted, key=lambda cpu: len(self._cpus[cpu].features))
            if oldest in loads.may:
                needs |= _on(refused, {oldest in loads.must})
        return _Import(loads, tries, frozenset(refused), needs, regards_the_cpu)

    def _routes_to(self, path: str, chain: tuple[str, ...]) -> _Routes:
        """The ways to a file that do not pass through `chain`, the files that it leads to."""
        if _is_top_package(path) or len(chain) > _LONGEST_CHAIN or self._is_imported_plainly(path):
            return self._always
        importers = [other for other in self.mentioning(path) if other not in chain]
        if len(importers) > _MOST_IMPORTERS:
            return self._always
        stem, loads, needs, reason = stem_of(path), OnCpus(), OnCpus(), ""
        for importer in sorted(importers, key=_nearest_the_top):
            found = self._import(importer, stem, "")
            if found and found.needs != self._everyone:
                # If its functions cannot be evaluated, any of them may load it.
                found = self._import(importer, stem, stem) or found.with_doubt(self._everyone.may)
            if not found:
                return self._always
            # Beside a file that may guard it, a name that another merely lists stays a doubt.
            if not (found.regards_the_cpu or self._is_named_with_regard(path)):
                found = found.without_doubts()
            if needs.covers(found.needs) and loads.covers(found.tries):
                continue
            above = self._routes_to(importer, (*chain, path))
            entering = above.loading.cpus
            needs |= (found.needs & above.needs) | (found.loads & entering.without(found.refuses))
            loads |= needs | ((found.loads | found.tries) & entering)
            if needs == self._everyone:
                return self._always
            reason = reason or above.loading.reason or f"{importer} chooses whether to load it"
        # If no file was seen to load it, something that was not seen does.
        return _Routes(Loading(loads, reason), needs) if loads.may else self._always

    def falling_back(self, path: str) -> str:
        """A file that goes on without a module, if all the files that name the module do."""
        users = self.mentioning(path)
        with suppress(*UNPARSABLE):
            trees = map(self._sources.tree, users)
            if users and all(is_optional_in(tree, stem_of(path)) for tree in trees):
                return users[0]
        return ""

    def steering(self, path: str, cpus: Iterable[int], is_module: bool) -> str:
        """A file that uses a binary in one way on some of `cpus` and in another on others, if any.

        An example is `lib.set_level(2 if features["AVX2"] else 1)`.
        """
        stem, compared = stem_of(path), list(cpus)

        def is_of_the_binary(use: Use) -> bool:
            # A library that ctypes opens has no dotted name, so any object may stand for it.
            return stem in use.dotted.split(".") or (use.dotted.startswith(".") and not is_module)

        for user in self.mentioning(path)[:_MOST_FILES_TRIED]:
            if not (self._has_a_modelled_check or self._names_a_feature(self._sources.texts[user])):
                continue
            ways = set()
            for evaluation in self._evaluations(user, compared, stem):
                if evaluation.globals and evaluation.can_be_imported:
                    seen = evaluation.observations
                    uses = frozenset(filter(is_of_the_binary, seen.uses))
                    ways.add(uses)
                    has_uncertain_use = not all(seen.uses[use] for use in uses)
                    if has_uncertain_use and self._has_an_untraced_check(seen):
                        return user
            if len(ways) > 1:
                return user
        return ""

    def _has_an_untraced_check(self, seen: Observations) -> bool:
        """Whether a file branches on something like `"avx2" in output_of_lscpu`."""
        conditions = (ast.unparse(node).encode() for node in seen.tainted_conditions)
        return any(map(self._names_a_feature, conditions))

    def _names_a_feature(self, text: bytes) -> bool:
        return names_a_feature(self._sources.arch, text)
