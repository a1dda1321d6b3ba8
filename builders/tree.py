"""Makes a build's private copy of the source, and tells when that copy is out of date."""

import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from simdwheel import process, store
from simdwheel.errors import BuildError, UsageError

OUTPUT_MARK = ".simdwheel-output"
"""A file that marks a folder of results, which is then never taken for source."""

FETCHED = "(download)"
"""The one name in the listing of a source that was fetched."""
DIGEST_LENGTH = 16

_CODE = re.compile(r"(?i)\.([ch](c|h|pp|xx)?|in[cl]|cuh?|f\d*|s|asm|rs|go|zig|py[xi]?|pxd|pxi)$")
_BUILD_FILE = re.compile(
    r"(^|/)((?i:(GNU)?make)[^/]*|CMakeLists\.txt|meson[._]\w+(\.txt)?|configure(\.\w+)?|build\.rs"
    r"|setup\.(py|cfg)|MANIFEST\.in|SCons\w+|\.bazelrc)$|\.(ma?k|c?make|am|m4|sh|toml|bzl)$"
    r"|^((_?build\w*|setup\w*|tools|scripts)/.*)?[^/]*\.py$"
)
_COMPILED_OR_PROSE = re.compile(r"(?i)\.([ch](c|h|pp|xx)?|cuh?|f\d*|s|md|rst|log)$")
_INCLUDE = re.compile(
    rb"""(?i)(?:include(?:_str|_bytes)?|embed|incbin)[\s!(\\]*["'<]([^"'>\\\n]+)"""
)
_LONGEST_SETTINGS = 1 << 16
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


def _is_followed(path: Path, source: Path) -> bool:
    """Whether a link is replaced by what it leads to, as that lies outside the source."""
    if not (path.is_symlink() and path.exists()):
        return False
    return not path.resolve().is_relative_to(source)


def _entries(folder: Path, source: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if not _is_leftover(path):
            yield path
            is_folder = path.is_dir() and (not path.is_symlink() or _is_followed(path, source))
            if is_folder and path.name != ".git" and (real := path.resolve()) not in above:
                yield from _entries(path, source, (*above, real))


def _is_input(path: Path, source: Path) -> bool:
    is_setting = path.parent == source and path.name in _SETTINGS
    return path.is_file() and path.suffix != ".log" and not is_setting


def file_digest(path: Path) -> str:
    """A short digest of a file, with `x` after it if it is executable. Empty if it is absent."""
    if not path.is_file():
        return ""
    return store.sha256(path)[:DIGEST_LENGTH] + "x" * bool(path.stat().st_mode & 0o100)


def names_digest(folder: Path) -> str:
    """A short digest of the names in a folder, less what builds and editors leave there."""
    paths = folder.iterdir() if folder.is_dir() else ()
    kept = (it for it in paths if it.name[0] != "." and it.suffix != ".log")
    return store.fingerprint(sorted(it.name for it in kept if not _is_leftover(it)))


def added(source: Path, known: Collection[str], *, extra: bool) -> list[str]:
    """The files that have joined a source since it held some, and that a build may take.

    Reports come and go beside a project, so what lies in a new folder counts only if it is code.
    """
    source, tops = source.resolve(), {it.partition("/")[0] for it in known}
    files = (it for it in _entries(source, source) if _is_input(it, source) and not it.is_symlink())
    names = (it.relative_to(source).as_posix() for it in files)
    new = essential(source, dict.fromkeys(names, ""), extra=extra).keys() - known
    return sorted(
        it for it in new if extra or is_code(it) or "/" not in it or it.partition("/")[0] in tops
    )


def is_fetched(source: Path) -> bool:
    """Whether a folder is a download or a clone, and so is named after its content."""
    return source.resolve().is_relative_to(store.cache_dir("sources"))


def listing(source: Path) -> dict[str, str]:
    """What stands for the content of each file, by its path."""
    source, found = source.resolve(), {}
    if is_fetched(source):
        return {FETCHED: source.relative_to(store.cache_dir("sources")).parts[1]}
    for path in _entries(source, source):
        name = path.relative_to(source).as_posix()
        if path.name == ".git":
            # Versions are often derived from the commit and its tags.
            describe = ["git", "describe", "--tags", "--always", "--long"]
            has_git = shutil.which("git")
            found[name] = process.capture(describe, cwd=path.parent).stdout if has_git else ""
        elif path.is_symlink() and not _is_followed(path, source):
            found[name] = f"-> {path.readlink()}"
        elif _is_input(path, source):
            found[name] = file_digest(path)
    return found


def digest(source: Path) -> str:
    """A key that changes when the source does."""
    return store.fingerprint(listing(source))


def is_code(name: str) -> bool:
    """Whether a file is source code or tells a build system what to do, by its name."""
    return bool(_CODE.search(name) or _BUILD_FILE.search(name))


def _may_be_included(path: Path) -> bool:
    """Whether a build file that names it may be taking settings from it."""
    return not _COMPILED_OR_PROSE.search(path.name) and path.stat().st_size < _LONGEST_SETTINGS


def words_of_build_files(source: Path) -> set[str]:
    """Each word in the build files and those that they include, and so each variable read."""
    source = source.resolve()

    def find() -> set[str]:
        files = {it for it in _entries(source, source) if it.is_file()}
        chosen = {it for it in files if _BUILD_FILE.search(it.relative_to(source).as_posix())}
        left = {it for it in files - chosen if _may_be_included(it)}
        words = set[str]()
        while chosen:
            found = {word for it in chosen for word in re.findall(rb"[\w.+-]+", it.read_bytes())}
            words |= set(map(bytes.decode, found))
            chosen = {it for it in left if it.name in words}
            left -= chosen
        return {part for word in words for part in re.findall(r"\w+", word)}

    if not is_fetched(source):
        return find()
    saved = store.cache_dir("sources", "words") / digest(source)
    if not saved.exists():
        store.write_text(saved, "\n".join(sorted(find())))
    return set(saved.read_text(errors="replace").split())


def included_by(path: Path) -> list[str]:
    """The names in a file's `#include` lines, and in their kin in assembly, Fortran and Rust."""
    return [os.fsdecode(it) for it in _INCLUDE.findall(path.read_bytes())]


def essential(source: Path, files: Mapping[str, str], *, extra: bool = False) -> dict[str, str]:
    """A listing, less git's state and the notes and reports that come and go beside a project.

    Such a file lies at the top, is no code, and is neither named by a build file there nor
    included by any code. An `extra` source has none.
    """
    tops = [source / name for name in files if "/" not in name and _BUILD_FILE.search(name)]
    named = b"\n".join(path.read_bytes() for path in tops if path.is_file())
    code = [] if extra else [source / name for name in files if _CODE.search(name)]
    named += os.fsencode(
        "\n".join(it for path in code if path.is_file() for it in included_by(path))
    )
    return {
        name: content
        for name, content in files.items()
        if name.rpartition("/")[2] != ".git" and not content.startswith("->")
        if extra or "/" in name or name == FETCHED or is_code(name) or os.fsencode(name) in named
    }


def _copy(source: Path, target: Path) -> None:
    source = source.resolve()
    target.mkdir(parents=True, exist_ok=True)
    for path in _entries(source, source):
        copy = target / path.relative_to(source)
        if path.is_symlink() and not _is_followed(path, source):
            # An absolute link would lead the build back into the user's tree.
            inside = path.exists() and path.resolve().is_relative_to(source)
            link = os.path.relpath(path.resolve(), path.parent) if inside else path.readlink()
            copy.symlink_to(link)
        elif path.is_dir() and path.name == ".git":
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
