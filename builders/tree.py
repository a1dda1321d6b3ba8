"""Makes a build's private copy of the source, and tells when that copy is out of date."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from simdwheel import process, store
from simdwheel.errors import BuildError, UsageError

OUTPUT_MARK = ".simdwheel-output"
"""A file that marks a folder of results, which is then never taken for source."""

_NEVER_SOURCE = re.compile(r"\.(nox|tox|\w+_cache)|__pycache__|\.DS_Store")
_BUILD_FOLDER_MARKS = ("CMakeCache.txt", "meson-private", "pyvenv.cfg", "CACHEDIR.TAG", OUTPUT_MARK)
_SETUPTOOLS_OUTPUT = re.compile(r"(lib|temp|bdist)\.\w+-.+|lib")
_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".f", ".f90", ".F90", ".s", ".S")
# These sit beside a project without being part of it: editing one must not force a rebuild.
_SETTINGS = ("matrix.yaml", "matrix.yml", "noxfile.py")


def _is_leftover(path: Path) -> bool:
    """Whether an earlier build made it. A build would reuse it, at whatever level it has."""
    if _NEVER_SOURCE.fullmatch(path.name) or path.name == "CMakeCache.txt":
        return True
    if path.suffix == ".o":
        return any(path.with_suffix(suffix).exists() for suffix in _SOURCE_SUFFIXES)
    if path.is_symlink() or not path.is_dir():
        return False
    if path.parent.name == "build" and _SETUPTOOLS_OUTPUT.fullmatch(path.name):
        return any(path.parent.glob("*.*-*"))
    marked = any((path / mark).exists() for mark in _BUILD_FOLDER_MARKS)
    is_in_source_build = (path / "CMakeLists.txt").exists()
    return (marked and not is_in_source_build) or path == store.cache_dir()


def _entries(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if not _is_leftover(path):
            yield path
            if path.is_dir() and not path.is_symlink() and path.name != ".git":
                yield from _entries(path)


def digest(source: Path) -> str:
    """A key that changes when the source does."""
    source = source.resolve()
    if source.is_relative_to(store.cache_dir("sources")):
        return str(source)  # Named after its content already.
    total = hashlib.sha256()
    for path in _entries(source):
        name = path.relative_to(source).as_posix()
        if path.name == ".git":
            # Versions are often derived from the commit and its tags.
            describe = ["git", "describe", "--tags", "--always", "--long"]
            content = (
                process.capture(describe, cwd=path.parent).stdout if shutil.which("git") else ""
            )
        elif name in _SETTINGS or not (path.is_file() or path.is_symlink()):
            continue
        else:
            content = store.sha256(path) if path.is_file() else str(path.readlink())
        total.update(os.fsencode(f"{name}\0{content}\0"))
    return total.hexdigest()


def _copy(source: Path, target: Path) -> None:
    source = source.resolve()
    target.mkdir(parents=True, exist_ok=True)
    for path in _entries(source):
        copy = target / path.relative_to(source)
        if path.is_symlink() and (path.resolve().is_relative_to(source) or not path.exists()):
            # An absolute link would lead the build back into the user's tree.
            link = path.readlink()
            copy.symlink_to(os.path.relpath(path.resolve(), path.parent) if path.exists() else link)
        elif path.is_dir() and (path.is_symlink() or path.name == ".git"):
            shutil.copytree(path, copy, symlinks=True, dirs_exist_ok=True)
        elif path.is_dir():
            copy.mkdir(exist_ok=True)
        elif path.is_file():
            shutil.copy2(path, copy)
            copy.chmod(copy.stat().st_mode | 0o200)


def patch_digests(patches: Sequence[Path]) -> list[str]:
    """The digest of each patch, which must exist."""
    if missing := [patch for patch in patches if not patch.is_file()]:
        raise UsageError(f"The patch {missing[0]} does not exist.")
    return [store.sha256(patch) for patch in patches]


def lay_out(tree: Path, sources: Mapping[str, Path], patches: Sequence[Path]) -> None:
    """Copy each source into its folder of `tree`, and apply the patches."""
    for place, source in sources.items():
        _copy(source, tree / place)
    for patch in patches:
        process.require("patch", "Install it to apply a project's patches.")
        command: list[str | Path] = ["patch", "-p1", "--batch", "--forward", "-i", patch]
        process.check(command, f"{patch} does not apply", error=BuildError, cwd=tree)
