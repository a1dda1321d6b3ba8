"""Stores the binaries of the higher builds under new names, and links them to each other again.

Another package may link one of the wheel's libraries, as torchvision links torch's. That package
must get the copy that is already loaded, and the two C libraries recognise it in different ways:

- glibc knows a loaded library by its soname. So `pkg/libk.so` is stored as `pkg/avx2-libk_so.simd`,
  with the soname of the baseline's library.
- musl knows it by its file name. So the library keeps that name and moves to a folder of its own,
  as `pkg/avx2.simd/libk.so`.
"""

import posixpath
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from simdwheel import process
from simdwheel.builders.publish import tools
from simdwheel.builders.publish.fusing.builds import BinaryKey, Build, comparable_name
from simdwheel.builders.publish.wheelfile import WheelFile, installed_path
from simdwheel.errors import UsageError

StoredNames = Mapping[str, str]
"""For each binary of one build, its name in the fused wheel. A binary that is identical to the
baseline's has the baseline's name."""
PatchelfCall = list[str]
"""The options for one run of patchelf, such as `["--set-soname", "libk.so.1"]`."""

_ORIGIN = re.compile(r"^\$(ORIGIN|\{ORIGIN\})")


def _patched(binary: bytes, calls: Sequence[PatchelfCall]) -> bytes:
    if not calls:
        return binary
    with tempfile.TemporaryDirectory(prefix="simdwheel-") as folder:
        file = Path(folder, "binary")
        file.write_bytes(binary)
        for options in calls:
            process.check([tools.patchelf(), *options, file], "patchelf could not relink a binary")
        return file.read_bytes()


def _linked_libraries(binary: str, build: Build) -> dict[str, str]:
    """Each DT_NEEDED entry of a binary that the build itself satisfies, with that library."""
    libraries = {}
    for needed in build.binaries[binary].needed:
        if providers := build.providers(needed):
            libraries[needed] = providers[0]
    return libraries


def _changed_folder(name: str, stored: StoredNames) -> bool:
    return posixpath.dirname(stored[name]) != posixpath.dirname(name)


def _needed_calls(binary: str, build: Build, stored: StoredNames) -> list[PatchelfCall]:
    """The patchelf calls that make a binary ask for its libraries by their new file names."""
    calls = []
    for needed, library in _linked_libraries(binary, build).items():
        new_file_name = posixpath.basename(stored[library])
        if new_file_name != posixpath.basename(library):
            calls.append(["--replace-needed", needed, new_file_name])
    return calls


def _rpath_calls(binary: str, build: Build, stored: StoredNames) -> list[PatchelfCall]:
    """The patchelf call that lets a binary find its libraries, if it or one of them has moved."""
    own_folder = str(installed_path(stored[binary]).parent)
    rpath = []
    for library in _linked_libraries(binary, build).values():
        if _changed_folder(library, stored):
            folder = str(installed_path(stored[library]).parent)
            rpath.append(f"$ORIGIN/{posixpath.relpath(folder, own_folder)}")
    has_moved = _changed_folder(binary, stored)
    if not rpath and not has_moved:
        return []
    # A binary that has moved lies one folder deeper than its old search path expects.
    old_origin = "$ORIGIN/.." if has_moved else "$ORIGIN"
    rpath += [_ORIGIN.sub(old_origin, folder) for folder in build.binaries[binary].search_path]
    return [["--force-rpath", "--set-rpath", ":".join(dict.fromkeys(rpath))]]


def _soname_calls(binary: str, build: Build, baseline: Build) -> list[PatchelfCall]:
    """The patchelf call that gives a library the soname of the baseline's, if it needs one."""
    soname = build.binaries[binary].soname
    original = baseline.counterpart(binary)
    is_only_imported = binary in build.modules and not soname
    if original is None or is_only_imported or soname == baseline.link_name(original):
        return []
    return [["--set-soname", baseline.link_name(original)]]


class BinaryStore:
    """Collects the binaries of the higher builds. One that came out the same is stored once."""

    def __init__(self, baseline: Build) -> None:
        self.files: list[WheelFile] = []
        """The files to add to the baseline's."""
        self._baseline = baseline
        self._stored_names: dict[BinaryKey, str] = {
            baseline.key(name): name for name in baseline.binaries
        }

    def add(self, build: Build, binaries: Sequence[str]) -> StoredNames:
        """Store some binaries of a build, and all the libraries that they load."""
        names = build.with_dependencies(binaries)
        linked = {library for name in names for library in build.dependencies(name)}
        new = [name for name in names if build.key(name) not in self._stored_names]
        # All the names have to be known before any binary can be linked to the others.
        for name in new:
            stored_name = self._new_name(name, build, is_linked=name in linked)
            self._stored_names[build.key(name)] = stored_name
        stored = {name: self._stored_names[build.key(name)] for name in names}
        for name in new:
            self.files.append(self._relinked(name, build, stored))
        return stored

    def _new_name(self, binary: str, build: Build, *, is_linked: bool) -> str:
        """A binary's name in the fused wheel. `is_linked` says whether another binary links it."""
        path = PurePosixPath(binary)
        if is_linked and not build.is_elf(binary):
            taken = {comparable_name(name) for name in self._stored_names.values()}
            if comparable_name(binary) in taken:
                raise UsageError(
                    f"{binary} differs between two builds, and a DLL cannot be renamed."
                )
            return binary
        if is_linked and build.is_for_musl and binary in self._baseline.binaries:
            if b"dladdr\0" in build.files[binary].data:
                raise UsageError(
                    f"These builds cannot be fused. On musl, {binary} has to lie in another "
                    "folder, and it calls dladdr, with which it may look for files beside itself."
                )
            return str(path.parent / f"{build.level}.simd" / path.name)
        # It stays in its folder, so that $ORIGIN keeps its meaning. The name is one that a
        # project's own search for `_core*`, `lib*` or `*.so*` does not find.
        return str(path.with_name(f"{build.level}-{path.name.replace('.', '_')}.simd"))

    def _relinked(self, binary: str, build: Build, stored: StoredNames) -> WheelFile:
        file = build.files[binary]
        calls = []
        if build.is_elf(binary):
            calls += _needed_calls(binary, build, stored)
            calls += _rpath_calls(binary, build, stored)
            calls += _soname_calls(binary, build, self._baseline)
        return replace(file, name=stored[binary], data=_patched(file.data, calls))
