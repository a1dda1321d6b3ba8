"""Evaluates a package's files on demand, and reuses each evaluation for as many CPUs as it fits.

An evaluation records every answer that it got and that might differ on another CPU. It holds for
any CPU that gives the same answers. Most files ask nothing, and so are evaluated once.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

from simdwheel.cpus import Cpu
from simdwheel.verify.audit.python import facts
from simdwheel.verify.audit.python.aliases import MUTABLE
from simdwheel.verify.audit.python.entry_points import EntryPoints
from simdwheel.verify.audit.python.evaluator import TooManyStepsError
from simdwheel.verify.audit.python.sources import (
    UNPARSABLE,
    Sources,
    module_name,
    package_name,
    stem_of,
)
from simdwheel.verify.audit.python.state import Definition, Globals, Observations
from simdwheel.verify.audit.python.statements import Interpreter
from simdwheel.verify.audit.python.values import (
    ImportedName,
    Unknown,
    Value,
    is_known,
    is_same,
    join,
    options,
    tainted,
)

NativeResults = Mapping[str, Mapping[str, Sequence[frozenset[int] | None]]]
"""For each binary that checks the CPU, by its path: what its methods or exports return.

A function has one entry for each CPU: the integers that it may return there, or None if they are
not known. So `{"x/_cpu.so": {"has_avx2": [frozenset({0}), frozenset({1})]}}` is for two CPUs.
"""

_UNREADABLE = (*UNPARSABLE, TooManyStepsError)


class _Question(NamedTuple):
    """What a name stands for, or else whether the module of that name refuses the CPU."""

    dotted: str
    is_about_refusal: bool = False


class _Answer(NamedTuple):
    value: Value
    may_vary: bool = False
    """Whether another CPU might get another value."""
    regards_the_cpu: bool = False
    """Whether it comes from a file that may know about the CPU."""


@dataclass(eq=False)
class Evaluation:
    """What one file does on some CPUs."""

    observations: Observations = field(default_factory=Observations)
    globals: Globals | None = None
    """None if the file could not be parsed, or took too many steps."""
    can_be_imported: bool = True
    relies_on: dict[_Question, Value] = field(default_factory=dict)
    regards_the_cpu: bool = False
    """Whether this file, or one from which it took a value, may know about the CPU. If none does,
    a condition that was not understood is about something else."""


def _by_call(native: NativeResults, sources: Sources) -> dict[str, Sequence[frozenset[int] | None]]:
    """The results under the names of their calls, such as `x._cpu.has_avx2()`.

    A library that ctypes opens is an unknown object. A call of `.has_avx2()` on such an object is
    taken for the native function, if nothing else in the package has a method of that name.
    """
    counts = Counter(name for functions in native.values() for name in functions)
    by_call = {}
    for path, functions in native.items():
        for name, results in functions.items():
            by_call[f"{module_name(path)}.{name}()"] = results
            if counts[name] == 1 and not sources.has_a_method(name):
                by_call[f".{name}()"] = results
    return by_call


class Modules:
    """The Python files of one package. A CPU is given by its index in `cpus`."""

    def __init__(
        self, sources: Sources, cpus: Sequence[Cpu], binary_format: str, native: NativeResults
    ) -> None:
        self.sources, self._cpus = sources, cpus
        self._most_capable = max(range(len(cpus)), key=lambda cpu: len(cpus[cpu].features))
        self._platform_facts = facts.platform_facts(sources.arch, binary_format)
        self._native_results = _by_call(native, sources)
        self._evaluations: dict[tuple[str, str], list[Evaluation]] = defaultdict(list)
        self._by_cpu: dict[tuple[str, str, int], Evaluation] = {}
        self._being_imported: list[str] = []
        self._checking_binaries = list(native)
        self.regards_the_cpu = cache(self._regards_the_cpu)

    @cached_property
    def _environ(self) -> facts.Environ:
        return facts.Environ(dict.fromkeys(self.sources.variables_set(), Unknown.TAINTED))

    def _regards_the_cpu(self, path: str) -> bool:
        """Whether a file has a word about CPUs, or names a binary that checks the CPU."""
        text = self.sources.texts[path]
        stems = (stem_of(binary).encode(errors="replace") for binary in self._checking_binaries)
        return any(stem in text for stem in stems) or facts.speaks_of_cpus(text)

    def evaluation(self, path: str, cpu: int, toward: str = "") -> Evaluation:
        """What a file does on import. With a stem, also in the functions that may lead to that."""
        if (path, toward, cpu) not in self._by_cpu:
            self._being_imported.append(path)
            try:
                self._by_cpu[path, toward, cpu] = self._reuse_or_evaluate(path, cpu, toward)
            finally:
                self._being_imported.pop()
        return self._by_cpu[path, toward, cpu]

    def _reuse_or_evaluate(self, path: str, cpu: int, toward: str) -> Evaluation:
        earlier = self._evaluations[path, toward]
        for evaluation in earlier:
            answers = evaluation.relies_on.items()
            if all(is_same(self.answer(question, cpu).value, value) for question, value in answers):
                return evaluation
        evaluation = Evaluation(regards_the_cpu=self.regards_the_cpu(path))
        interpreter = Interpreter(_SeenFromOneCpu(self, path, cpu, evaluation))
        try:
            tree = self.sources.tree(path)
            module, works = interpreter.import_module(tree, module_name(path), package_name(path))
            if works and toward:
                _call_entry_points(interpreter, EntryPoints(self.sources, path, toward, module))
        except _UNREADABLE:
            pass
        else:
            evaluation.observations = interpreter.observations
            evaluation.globals, evaluation.can_be_imported = module, works
        earlier.append(evaluation)
        return evaluation

    def answer(self, question: _Question, cpu: int) -> _Answer:
        """What an evaluation learns of the world outside its own file."""
        dotted = question.dotted
        if question.is_about_refusal:
            return self._refusal(dotted, cpu)
        if dotted in self._platform_facts:
            return _Answer(self._platform_facts[dotted])
        if dotted == "os.environ":
            return _Answer(self._environ)
        if dotted in self._native_results:
            results = self._native_results[dotted][cpu]
            return _Answer(join(*sorted(results)) if results else Unknown.TAINTED, may_vary=True)
        if (fact := facts.cpu_fact(dotted, self._cpus[cpu])) is not None:
            return _Answer(fact, may_vary=True)
        if unknown := facts.system_value(dotted):
            return _Answer(unknown)
        return self._global_of_a_module(dotted, cpu)

    def _path_to_evaluate(self, module: str) -> str | None:
        """A module's file. None if the package has no such file, or if the import is circular."""
        path = self.sources.paths_by_module.get(module)
        return None if path in self._being_imported else path

    def _refusal(self, module: str, cpu: int) -> _Answer:
        if not (path := self._path_to_evaluate(module)):
            return _Answer(False)
        here, at_best = self.evaluation(path, cpu), self.evaluation(path, self._most_capable)
        return _Answer(at_best.can_be_imported and not here.can_be_imported, bool(here.relies_on))

    def _may_come_from_cpu_aware_file(self, dotted: str) -> bool:
        """Whether a name that cannot be followed may come from a file that regards the CPU."""
        while dotted and dotted not in self.sources.paths_by_module:
            dotted = dotted.rpartition(".")[0]
        if not (path := self.sources.paths_by_module.get(dotted)):
            return False
        return self.regards_the_cpu(path) or b"import *" in self.sources.texts[path]

    def _global_of_a_module(self, dotted: str, cpu: int) -> _Answer:
        module, _, name = dotted.rpartition(".")
        path = self._path_to_evaluate(module)
        is_a_submodule = dotted in self.sources.paths_by_module
        # A file that does not spell the name cannot define it, and need not be parsed.
        if not path or is_a_submodule or name.encode() not in self.sources.texts[path]:
            return _Answer(
                ImportedName(dotted), regards_the_cpu=self._may_come_from_cpu_aware_file(dotted)
            )
        evaluation = self.evaluation(path, cpu)
        may_vary, regards_the_cpu = bool(evaluation.relies_on), evaluation.regards_the_cpu
        if evaluation.globals is None or name not in evaluation.globals.variables:
            return _Answer(ImportedName(dotted), may_vary, regards_the_cpu)
        value = evaluation.globals.current(name, evaluation.globals.variables[name])
        if self.is_changed_elsewhere(module, name, value):
            return _Answer(tainted(value), may_vary, regards_the_cpu=True)
        return _Answer(value, may_vary, regards_the_cpu)

    def is_changed_elsewhere(self, module: str, variable: str, value: Value) -> bool:
        """Whether another file may set a module's global, or change the container that it holds."""
        path, submodule = self.sources.paths_by_module.get(module), f"{module}.{variable}"
        if submodule in self.sources.paths_by_module:  # Importing that sets the variable.
            origin = value.dotted if isinstance(value, ImportedName) else ""
            return origin != variable and not f"{origin}.".startswith(f"{submodule}.")
        if not path or variable.startswith("__") or not any(map(is_known, options(value))):
            return False
        is_mutable = any(isinstance(option, MUTABLE) for option in options(value))
        if is_mutable and self.sources.is_updated_elsewhere(path, variable):
            return True
        return variable in self.sources.assigned_elsewhere(path)


class _SeenFromOneCpu:
    """The `Surroundings` of one evaluation, which record what that evaluation relies on."""

    def __init__(self, modules: Modules, path: str, cpu: int, evaluation: Evaluation) -> None:
        self._text = modules.sources.texts[path]
        self._modules, self._cpu, self._evaluation = modules, cpu, evaluation

    def _ask(self, question: _Question) -> Value:
        answer = self._modules.answer(question, self._cpu)
        if answer.may_vary:
            self._evaluation.relies_on[question] = answer.value
        if answer.may_vary or answer.regards_the_cpu:
            self._evaluation.regards_the_cpu = True
        return answer.value

    def resolve(self, dotted: str) -> Value:
        value = self._ask(_Question(dotted))
        return Unknown.TAINTED if facts.asks_beyond_the_model(dotted, self._text) else value

    def is_changed_elsewhere(self, module: str, variable: str, value: Value) -> bool:
        is_changed = self._modules.is_changed_elsewhere(module, variable, value)
        self._evaluation.regards_the_cpu |= is_changed
        return is_changed

    def imports_on_demand(self, module: str) -> bool:
        sources = self._modules.sources
        path = sources.paths_by_module.get(module)
        return path is not None and b"__getattr__" in sources.texts[path]

    def refuses_this_cpu(self, module: str) -> bool:
        return bool(self._ask(_Question(module, is_about_refusal=True)))

    def is_python(self, module: str) -> bool:
        return module in self._modules.sources.paths_by_module

    def ships(self, stem: str) -> bool:
        return stem in self._modules.sources.stems

    def ships_folder(self, name: str) -> bool:
        return name in self._modules.sources.folders


def _call_entry_points(interpreter: Interpreter, entry_points: EntryPoints) -> None:
    """Call, once each, the functions that may lead to the binary and that others may call."""
    observations = interpreter.observations
    done: set[Definition] = set()
    is_growing = True
    # A call may define more functions, or let more of them escape.
    while is_growing:
        is_growing = False
        for function in list(observations.defined_functions):
            definition = function.definition
            if definition in done or not entry_points.may_lead_to_the_binary(definition):
                continue
            has_escaped = definition in observations.escaped_functions
            if has_escaped or entry_points.may_have_outside_callers(definition):
                done.add(definition)
                is_growing = True
                is_public = entry_points.is_for_users(definition)
                interpreter.call_from_outside(function, is_public=is_public)
