"""Analyses the binaries of one package, each after the libraries that it links to."""

import re
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from simdwheel.verify.inputs.contents import Contents
from simdwheel.verify.jobs import Analysis, Failure, Job, Links
from simdwheel.verify.workers import Workers

_FOREIGN_CALLS = (b"ctypes", b"cffi", b"dlopen")


@dataclass(eq=False)
class Unit:
    """One architecture of one binary, and its place among the others."""

    name: str
    path: Path
    links: Links
    libraries: list["Unit"] = field(default_factory=list)
    """Those of the package that it loads, directly or through one another."""
    importers: list["Unit"] = field(default_factory=list)
    analysis: Analysis | None = None


def _file_name(path: str) -> str:
    return PurePosixPath(path).name.lower()


def _connect(units: list[Unit]) -> None:
    by_name: dict[tuple[str, str], list[Unit]] = {}
    for unit in units:
        for name in {_file_name(unit.name), _file_name(unit.links.soname)}:
            by_name.setdefault((unit.links.arch, name), []).append(unit)
    for unit in units:
        loaded = [unit]
        for member in loaded:
            for name in member.links.needed:
                found = by_name.get((unit.links.arch, _file_name(name)), [])
                loaded += [library for library in found if library not in loaded]
        unit.libraries = loaded[1:]
        for library in unit.libraries:
            library.importers.append(unit)


def _words_near_foreign_calls(sources: Mapping[str, bytes]) -> frozenset[str]:
    texts = (text for text in sources.values() if any(word in text for word in _FOREIGN_CALLS))
    words = {word for text in texts for word in re.findall(rb"[A-Za-z_]\w{2,}", text)}
    return frozenset(word.decode() for word in words)


def _job(unit: Unit, named: frozenset[str]) -> Job:
    done = [library.analysis for library in unit.libraries if library.analysis]
    wanted = unit.links.imports
    needs = {name: mask for it in done for name, mask in it.export_needs.items() if name in wanted}
    checks = frozenset(name for it in done for name in it.export_checks & wanted)
    imported = frozenset().union(*(importer.links.imports for importer in unit.importers))
    return Job(
        unit.path, unit.links.part, imported if unit.importers else None, named, needs, checks
    )


def analyse_all(
    contents: Contents, workers: Workers, progress: Callable[[str], None]
) -> tuple[list[Unit], list[tuple[str, Failure]]]:
    """The units that were analysed, and the names of those that were not, with the reasons."""
    units: list[Unit] = []
    failures: list[tuple[str, Failure]] = []

    def analyse(unit: Unit) -> None:
        progress(unit.name)
        result = workers.analyse(_job(unit, named), lambda step: progress(f"{unit.name}, {step}"))
        if isinstance(result, Failure):
            failures.append((unit.name, result))
        else:
            unit.analysis = result

    with ThreadPoolExecutor(workers.size) as pool:
        try:
            replies = pool.map(workers.links, contents.binaries.values())
            named = (
                _words_near_foreign_calls(contents.sources) if contents.binaries else frozenset()
            )
            for (name, path), reply in zip(contents.binaries.items(), replies, strict=True):
                units += [Unit(name, path, it) for it in reply if isinstance(it, Links)]
                failures += [(name, it) for it in reply if isinstance(it, Failure)]
            _connect(units)
            # What many others wait for goes first, and then what takes longest.
            waiting = sorted(units, key=lambda it: (-len(it.importers), -it.path.stat().st_size))
            running: dict[Future[None], Unit] = {}
            while waiting or running:
                unfinished = {*waiting, *running.values()}
                ready = [unit for unit in waiting if unfinished.isdisjoint(unit.libraries)]
                # Libraries that need one another have no order.
                for unit in (ready or ([] if running else waiting[:1]))[
                    : workers.size - len(running)
                ]:
                    waiting.remove(unit)
                    running[pool.submit(analyse, unit)] = unit
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    future.result()
                    del running[future]
        except BaseException:
            workers.close()
            raise
    return [unit for unit in units if unit.analysis], sorted(failures, key=lambda it: it[0])
