"""Lays out one wheel that holds several builds, and a loader that picks one at import.

The baseline's files keep their names, so a tool that knows no better gets a wheel that runs
anywhere. Another build's binaries lie beside them, so that `$ORIGIN` still holds.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from simdwheel import embedded, process
from simdwheel.builders.publish import tools
from simdwheel.builders.publish.builds import Build, file_name
from simdwheel.builders.publish.entries import entering, front_of
from simdwheel.builders.publish.wheelfile import File, info_folder, installed_path
from simdwheel.embedded import Choice


@dataclass
class Layout:
    """A fused wheel's members, and what became of the builds."""

    files: list[File]
    choices: list[Choice] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)
    """The members that differ between builds and stay at the baseline, with the reasons."""


def _differs(name: str, builds: Sequence[Build]) -> bool:
    base = builds[0]
    if name in base.binaries:
        return any(
            name not in it.binaries or it.identity(name) != base.identity(name) for it in builds
        )
    return any(it.files.get(name, (0, None))[1] != base.files[name][1] for it in builds)


def _pinned(builds: Sequence[Build]) -> dict[str, str]:
    """The binaries that must stay at the baseline, lest a process load one of them twice."""
    base, pinned = builds[0], dict[str, str]()
    differing = [it for it in base.binaries if _differs(it, builds)]
    for name in (it for it in differing if not base.binaries[it].is_program):
        clashes = name.lower().endswith(".dll") and any(name in it.binaries for it in builds[1:])
        if reason := base.why_not_redirected(name):
            pinned[name] = reason
        elif clashes:
            pinned[name] = (
                "a DLL cannot be renamed. delvewheel gives each build's a name of its own"
            )
    count = -1
    while count < (count := len(pinned)):
        for name in dict.fromkeys([*base.modules, *pinned]):
            loaded = [it for it in base.loaded_with([name]) if it in differing]
            if cause := next((it for it in loaded if it in pinned), None):
                reason = f"it is loaded together with {PurePosixPath(cause).name}"
                pinned |= {it: reason for it in loaded if it not in pinned}
    return pinned


def _patched(data: bytes, options: Sequence[Sequence[str]]) -> bytes:
    if not options:
        return data
    with tempfile.TemporaryDirectory(prefix="simdwheel-") as folder:
        (file := Path(folder, "binary")).write_bytes(data)
        for words in options:
            process.check([tools.patchelf(), *words, file], "patchelf could not rename a library")
        return file.read_bytes()


class _Store:
    """The binaries beside the baseline's. One that came out the same twice is stored once."""

    def __init__(self, base: Build) -> None:
        self.files: list[File] = []
        self._names = {base.identity(name): name for name in base.binaries}
        self._taken = {file_name(it) for it in base.binaries}
        self._taken |= {it.soname for it in base.binaries.values()}

    def add(self, build: Build, names: Sequence[str]) -> dict[str, str]:
        """Take in some binaries with all that they load, and return where each now lies."""
        new = [it for it in names if build.identity(it) not in self._names]
        for name in new:
            # No search for `_core*`, `lib*` or `*.so*` may find it. A DLL cannot be renamed.
            path = PurePosixPath(name)
            apart = path.with_name(f"{build.level}-{path.name.replace('.', '_')}.simd")
            is_dll = name not in build.modules and build.files[name][1].startswith(b"MZ")
            self._names[build.identity(name)] = (
                name if is_dll and file_name(name) not in self._taken else str(apart)
            )
        stored = {name: self._names[build.identity(name)] for name in names}
        self._taken |= {file_name(stored[name]) for name in new}
        for name in new:
            linking, (mode, data), options = build.binaries[name], build.files[name], []
            if linking.soname and stored[name] != name and data.startswith(b"\x7fELF"):
                options.append(["--set-soname", PurePosixPath(stored[name]).name])
            for needed in linking.needed:
                if found := [stored[it] for it in build.providers(needed) if stored[it] != it]:
                    options.append(["--replace-needed", needed, PurePosixPath(found[0]).name])
            self.files.append((stored[name], mode, _patched(data, options)))
        return stored


def _reason_to_keep(name: str, base: Build) -> str:
    if name not in base.binaries:
        return "it is not a linked binary"
    return (
        "it is a program" if base.binaries[name].is_program else "no extension module links to it"
    )


def _with_loader(files: list[File], base: Build, project: str, choices: list[Choice]) -> list[File]:
    name, chosen = embedded.loader_name(project), {it for each in choices for it in each.modules}
    members = {it: module for it, module in base.modules.items() if module in chosen}
    # One line keeps the line numbers. Without the loader, the baseline is imported as ever.
    statement = f'exec("try: import {name}\\nexcept ImportError: pass", {{}})'
    found = {it: (mode, data) for it, mode, data in entering(files, statement, members)}
    fronts = {front_of(it): module for it, module in members.items()}
    fronts = {it: module for it, module in fronts.items() if f"{it}/__init__.py" in found}
    for folder, module in fronts.items():
        found[f"{folder}/hook-{module}.py"] = 0, embedded.source("hook")
    if fronts:
        points = f"{info_folder(found)}/entry_points.txt"
        text, heading = found.get(points, (0, b""))[1], b"[pyinstaller40]"
        before, _, after = text.partition(heading)
        line = f"\nhook-dirs = {name}:hook_folders".encode()
        found[points] = (
            0,
            before + b"\n" + heading + line * (b"hook-dirs" not in after) + (after or b"\n"),
        )
    folders = [str(installed_path(it)) for it in fronts]
    found[f"{name}.py"] = 0, embedded.loader(base.level.name, choices, folders)
    return [(it, *found[it]) for it in found]


def lay_out(builds: Sequence[Build], project: str) -> Layout:
    """`builds` are alike, and go from the baseline up."""
    base, pinned = builds[0], _pinned(builds)
    roots, store, choices = (
        [it for it in base.modules if it not in pinned],
        _Store(base),
        list[Choice](),
    )
    for build in builds[1:]:
        stored = store.add(build, build.loaded_with(roots))
        modules = {
            base.modules[it]: str(installed_path(stored[it])) for it in roots if stored[it] != it
        }
        others = (it for name, it in stored.items() if name not in roots and it not in base.files)
        libraries = tuple(str(installed_path(it)) for it in others)
        if modules or choices:
            choices.append(
                Choice(build.level.name, tuple(sorted(build.level.features)), modules, libraries)
            )
    followed = set(base.loaded_with(roots))
    kept = {
        name: pinned.get(name) or _reason_to_keep(name, base)
        for name in base.files
        if name not in followed and ".dist-info/" not in name and _differs(name, builds)
    }
    files = [*((name, *it) for name, it in base.files.items()), *store.files]
    files = _with_loader(files, base, project, choices) if choices else files
    return Layout(sorted(files, key=lambda it: (".dist-info/" in it[0], it[0])), choices, kept)
