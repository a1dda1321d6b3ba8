"""Which CPUs a package's Python loads each of its binaries on."""

import ast
import re
import warnings
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import PurePosixPath
from typing import Any

from simdwheel.verify.audit.evaluation.lanes import SURE, Lanes, both
from simdwheel.verify.audit.messages import Answer
from simdwheel.verify.audit.python.expressions import IMPORTERS, OPENERS, TooLongError
from simdwheel.verify.audit.python.interpreter import Interpreter
from simdwheel.verify.audit.python.state import Scope, Trace
from simdwheel.verify.audit.python.values import (
    GAP,
    OPAQUE_GAP,
    Unknown,
    either,
    facts,
    is_plain,
    named_feature,
)

_LONGEST_CHAIN, _MOST_LOADERS = 4, 24
_UNREADABLE = (SyntaxError, ValueError, RecursionError, MemoryError, TooLongError)
# Tests and build scripts are shipped now and then, but the package does not import them.
_UNUSED = re.compile(r"(?i)(^|/)((self)?tests?/|test_[^/]*$|setup\.py$)")


def _dotted(path: str) -> str:
    file = PurePosixPath(path)
    return ".".join([*file.parent.parts, file.name.partition(".")[0]]).removesuffix(".__init__")


def _stem(path: str) -> str:
    return _dotted(path).rpartition(".")[2]


def _fits(pattern: str, stem: str) -> bool:
    parts = pattern.replace(OPAQUE_GAP, GAP).split(GAP)
    return bool(re.fullmatch(".*".join(map(re.escape, parts)), stem))


def _names(text: str, stem: str) -> bool:
    """Whether a part of a dotted name or a path is a stem, or ends as it does after an unknown."""
    parts = re.split(r"[./\\]", text)
    endings = (it.rpartition(GAP)[2] for it in parts if GAP in it)
    return stem in parts or any(it.strip("_") and stem.endswith(it) for it in endings)


class Loaders:
    """The Python files of one package. `answers` are those of its modules' methods, by path.

    With `guesses`, a native function that is given the name of a feature answers for it.
    """

    def __init__(
        self,
        sources: Mapping[str, bytes],
        binaries: Collection[str],
        answers: Mapping[str, Mapping[str, Answer]],
        lanes: Lanes,
        binary_format: str,
        *,
        guesses: bool,
    ) -> None:
        self._sources = {name: text for name, text in sources.items() if not _UNUSED.search(name)}
        self._files = {_dotted(name): name for name in self._sources}
        self._shipped = {_stem(it): False for it in (*sources, *binaries)} | {
            folder: True for it in (*sources, *binaries) for folder in it.split("/")[:-1]
        }
        self._answers = {
            f"{_dotted(path)}.{name}()": it[None][1]
            for path, named in answers.items()
            for name, it in named.items()
            if None in it
        }
        self._lanes, self._guesses = lanes, guesses
        self._tree, self._evaluated = cache(self._parse), cache(self._evaluate)
        self._facts = [facts(cpu, binary_format) for cpu in lanes.cpus]
        self._has_asked = False
        """Whether any Python so far got an answer that depends on the CPU."""
        self._modules: list[dict[str, Scope]] = [{} for _ in lanes.cpus]
        self._is_set = cache(self._is_set_elsewhere)
        self._roots, self.mentioning = cache(self._find_roots), cache(self._mentioning)

    def _parse(self, name: str) -> ast.Module:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(self._sources[name])

    def _find_roots(self, name: str, stem: str) -> set[ast.FunctionDef]:
        """The functions of a file that may lead to a binary, and that it never calls."""
        tree, lines = self._tree(name), self._sources[name].splitlines()
        nodes = list(ast.walk(tree))
        called = {
            it.func.id for it in nodes if isinstance(it, ast.Call) and isinstance(it.func, ast.Name)
        }
        texts = {
            it: b"\n".join(lines[it.lineno - 1 : it.end_lineno])
            for it in nodes
            if isinstance(it, ast.FunctionDef)
        }
        outer = [it for it in texts if it in tree.body]
        ending = stem.rpartition("_")[2]
        # The name of a build for one level is often put together.
        loading = IMPORTERS + OPENERS if named_feature(self._lanes.masks.arch, [stem]) else ()

        def leading(words: list[str], among: Iterable[ast.FunctionDef]) -> set[ast.FunctionDef]:
            found = {it for it in outer if it.name in words}
            for word in words:
                fresh = [it for it in among if it not in found and word.encode() in texts[it]]
                words += [it.name for it in fresh if it in outer or it.name in called]
                found.update(fresh)
            return found

        roots = leading([ending, *loading], texts)
        # A name at the top of the file may be meant for any of them.
        inside = sum(texts[it].count(ending.encode()) for it in outer)
        if inside != self._sources[name].count(ending.encode()):
            roots |= leading([it.name for it in outer[:_MOST_LOADERS]], outer)
        return {it for it in roots if it.name not in called}

    def _import(self, interpreter: Interpreter, name: str) -> bool:
        package = (
            _dotted(name) if name.endswith("__init__.py") else _dotted(name).rpartition(".")[0]
        )
        interpreter.modules[name] = {}
        interpreter.modules[name], works = interpreter.module(self._tree(name), package)
        return works

    def _member(self, cpu: int, interpreter: Interpreter, dotted: str) -> Any:
        if found := self._answers.get(dotted):
            self._has_asked = True
            mine = self._lanes.of(1 << cpu) & ~self._lanes.early
            return either(
                *(
                    Unknown.OPAQUE if unknown else bits
                    for lanes, bits, unknown in found
                    if lanes & mine
                )
            )
        module, _, member = dotted.rpartition(".")
        if (name := self._files.get(module)) is None or dotted in self._files:
            return None
        if name not in interpreter.modules:
            # What another file loads is found from that file, with its own loaders.
            trace, interpreter.trace = interpreter.trace, Trace()
            self._import(interpreter, name)
            interpreter.trace = trace
        value = interpreter.modules[name].get(member)
        is_setting = member in interpreter.modules[name] and is_plain(value)
        return either(value, Unknown.OPAQUE) if is_setting and self._is_set(name, member) else value

    def _is_set_elsewhere(self, name: str, member: str) -> bool:
        """Whether another file may assign to a global of a module."""
        target = re.escape(f"{_stem(name)}.{member}".encode(errors="replace"))
        pattern = re.compile(target + rb"\s*[|&]?=(?!=)")
        return any(pattern.search(self._sources[it]) for it in self.mentioning(name))

    def _guess(self, at: int, words: list[str]) -> bool | None:
        cpu = self._lanes.cpus[at]
        feature = named_feature(cpu.arch, words) if self._guesses else None
        self._has_asked |= feature is not None
        return None if feature is None else feature in cpu.features

    def _trace(self, name: str, stem: str, cpu: int) -> Trace | None:
        """What a file does on one CPU, on import and in its roots for a stem. None if it fails."""
        first = None if self._has_asked else self._evaluated(name, stem, 0)
        return self._evaluated(name, stem, cpu) if self._has_asked else first

    def _evaluate(self, name: str, stem: str, cpu: int) -> Trace | None:
        known = self._facts[cpu]
        member, guess = partial(self._member, cpu), partial(self._guess, cpu)
        interpreter = Interpreter(known, member, guess, self._shipped)
        interpreter.modules = self._modules[cpu]
        try:
            return self._run(interpreter, name, stem)
        finally:
            asked = interpreter.consulted
            self._has_asked |= any(it[key] != known[key] for it in self._facts for key in asked)

    def _run(self, interpreter: Interpreter, name: str, stem: str) -> Trace | None:
        if not self._import(interpreter, name):
            return None
        roots, top = set(self._roots(name, stem) if stem else ()), self._tree(name).body
        for function in interpreter.trace.functions:
            if function.tree in roots:
                roots.remove(function.tree)
                interpreter.enter(function, public=function.tree in top)
        return interpreter.trace

    def _mentioning(self, path: str) -> list[str]:
        """The files that name a module or a library, or hold the ending of its name."""
        stem = _stem(path).encode(errors="replace")
        endings = [re.escape(stem[it.end() :]) for it in re.finditer(b"(?<=.)_", stem)]
        # A pattern that begins with its text is found many times faster.
        pattern = rb"%s(?<!\w%s)(?!\w)" % (re.escape(stem), re.escape(stem))
        needed = stem
        if named_feature(self._lanes.masks.arch, [_stem(path)]):
            pattern += rb"|[\"'}]_?(%s)[\"'.]" % b"|".join(endings)
            needed = stem.rpartition(b"_")[2]
        return [
            name
            for name, text in self._sources.items()
            if name != path and needed in text and re.search(pattern, text)
        ]

    def _loaded_by(self, name: str, path: str, *, roots: bool) -> int:
        found, refused, stem = 0, [], _stem(path)
        for cpu in self._lanes.members(self._lanes.judged):
            if (trace := self._trace(name, stem * roots, cpu)) is None:
                refused.append(cpu)
                continue
            for text, sure in trace.loads.items():
                found |= (both(1 << cpu) if sure else 1 << cpu) * _names(text, stem)
            found |= any(_fits(it, stem) for it in trace.patterns) << cpu
        # To refuse a CPU is no fallback. Such a one needs what the oldest that is accepted loads.
        oldest = min(set(range(self._lanes.newest + 1)) - set(refused), default=0)
        return found | sum(1 << cpu for cpu in refused) * (found >> oldest & (1 | 1 << SURE))

    def cpus(self, path: str, chain: tuple[str, ...] = ()) -> tuple[int, str]:
        """The mask of the CPUs that load a file, and a file that chooses. All, if none is found."""
        everyone, found, where = both(self._lanes.all), 0, ""
        names = [it for it in self.mentioning(path) if it not in chain]
        top = path.endswith("__init__.py") and path.count("/") == 1
        if top or len(chain) > _LONGEST_CHAIN or len(names) > _MOST_LOADERS:
            return everyone, ""
        # A package's own import mostly settles it.
        for name in sorted(names, key=lambda it: (it.count("/"), not it.endswith("__init__.py"))):
            try:
                loaded = self._loaded_by(name, path, roots=False)
                if loaded != both(self._lanes.judged):
                    loaded = self._loaded_by(name, path, roots=True)
            except _UNREADABLE:
                return everyone, ""
            above, chooser = self.cpus(name, (*chain, path)) if loaded & ~found else (0, "")
            if loaded & above == both(self._lanes.judged):
                return everyone, ""
            found, where = found | loaded & above, where or chooser or name * bool(loaded)
        return (found, where) if found else (everyone, "")

    def steering(self, path: str, cpus: int, is_module: bool) -> str:
        """A file that uses a binary otherwise on one of some CPUs than on another, if any does.

        A library that ctypes opens has no dotted name, so there any object may stand for it.
        """
        stem, members = _stem(path), self._lanes.members(cpus & self._lanes.judged)
        for name in self.mentioning(path)[:_MOST_LOADERS]:
            with suppress(*_UNREADABLE):
                traces = filter(None, (self._trace(name, _stem(path), it) for it in members))
                uses = {
                    frozenset(
                        it
                        for it in trace.uses
                        if stem in it[0].split(".") or (it[0].startswith(".") and not is_module)
                    )
                    for trace in traces
                }
                if len(uses) > 1:
                    return name
        return ""
