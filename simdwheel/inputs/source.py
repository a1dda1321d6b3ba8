"""A source is one list of files. That list is what a build gets a copy of, and what is hashed."""

import os
import re
import shutil
import stat
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from simdwheel import store
from simdwheel.inputs import files, git
from simdwheel.inputs.files import FOLDER, LINK
from simdwheel.inputs.git import GIT
from simdwheel.inputs.patterns import matcher

OUTPUT_MARK = ".simdwheel-output"
"""A file that marks a folder of results, which is then never taken for source."""

_RESULTS = {"gate.json", "report.html", "report.md", "junit.xml", "index", "publish"}
_RESULTS |= {".index.lock", ".publish.lock", ".release.lock"}

_EDITORS_BACKUPS = (".*.sw?", "*~", ".#*")
BESIDE_A_PROJECT = (
    *("/matrix.yaml", "/matrix.yml", "/noxfile.py"),
    *("/*.log", "/nohup.out", "/report.html", "/report.md", "/junit.xml", "/coverage.xml"),
    *_EDITORS_BACKUPS,
)
"""Settings, reports and editors' backups. They are left out of a folder of the user's."""

_PROJECT_MARKS = {"matrix.yaml", "matrix.yml", "pyproject.toml", "setup.py"}
_TOOL_CACHE = re.compile(r"\.(nox|tox|\w+_cache)|__pycache__|\.DS_Store|CMakeCache\.txt")
_BUILD_FOLDER_MARKS = {"CMakeCache.txt", "meson-private", "pyvenv.cfg", "CACHEDIR.TAG", OUTPUT_MARK}
_EVIDENCE_MARKS = {"manifest.json", "audit.json"}
_SETUPTOOLS_OUTPUT = re.compile(r"(lib|temp|bdist)\.\w+-.+|lib")
_MODULE_SUFFIXES = (".py", ".pyc", ".so")
_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".f", ".f90", ".F90", ".s", ".S")

Listing = dict[str, str]
"""Each entry of a source by its relative name, with a digest, `FOLDER`, or `LINK` and a target."""


@dataclass(frozen=True)
class Source:
    """A folder of the user's, as a build got it."""

    folder: str
    exclude: tuple[str, ...]
    """Patterns for what was left out."""
    files: Listing = field(default_factory=dict)
    used: tuple[str, ...] | None = None
    """The names that the build opened or looked for. None if it may have used any."""
    listed: tuple[str, ...] = ()
    """The folders that it listed. The top one is the empty name."""
    untracked: tuple[str, ...] = ()
    """The entries that git did not track, which another checkout is not expected to have."""
    revisions: dict[str, str] = field(default_factory=dict)
    """The commit of each name, such as `origin/main`, that the build had git look up."""
    git_files: dict[str, str] = field(default_factory=dict)
    """The content of each other file of `.git` that git read or looked for, such as `shallow`."""
    all_refs: str | None = None
    """A key for every branch, if the build listed the branches."""
    head: dict[str, str] = field(default_factory=dict)
    """The commit, as `HEAD`, its branch and each tag in its history. Other checkouts must agree."""

    def in_git(self, name: str) -> str:
        """How a message names a ref, or another part of this source's checkout."""
        name = name.removeprefix("refs/remotes/")
        return f"{name} in git" if self.folder == "." else f"{name} in {self.folder}"

    def differences(self, now: Listing, *, is_same_checkout: bool = True) -> list[str]:
        """The names in which a listing differs from this one, where the build could tell."""
        before, used, listed = self.files, set(self.used or ()), set(self.listed)
        if not is_same_checkout:
            before, now = _portable(before), _portable(now)
            now = {name: before[name] for name in self.untracked if name in before} | now
        found = []
        for name in sorted(before.keys() | now.keys()):
            if before.get(name) == now.get(name):
                continue
            is_added_or_removed = name not in before or name not in now
            is_seen_in_a_listing = name.rpartition("/")[0] in listed
            if self.used is None or name in used or (is_added_or_removed and is_seen_in_a_listing):
                found.append(name)
        return found


def _portable(listing: Listing) -> Listing:
    """Without what differs between two checkouts of the same files."""
    return {
        name: files.without_mode(state)
        for name, state in listing.items()
        if name.rpartition("/")[2] != GIT
    }


def _is_the_cache(folder: str) -> bool:
    try:
        return os.path.samefile(folder, store.cache_root())
    except OSError:
        return False


def _is_our_lock(folder: store.AnyPath, name: str) -> bool:
    """Whether it is the lock that lies beside a folder of results, as `.site.lock` for `site/`."""
    is_a_lock = name.startswith(".") and name.endswith(".lock")
    return is_a_lock and os.path.exists(Path(folder, name[1:].removesuffix(".lock"), OUTPUT_MARK))


def _is_our_result(folder: store.AnyPath, name: str) -> bool:
    """Whether a release writes it to its folder of results, after the stages that may list that."""
    return name in _RESULTS and os.path.exists(Path(folder, OUTPUT_MARK))


def is_leftover(path: store.AnyPath) -> bool:
    """Whether an earlier build made it. A build would reuse it, at whatever level it has."""
    path = os.fspath(path)
    parent, name = os.path.split(path)
    if _TOOL_CACHE.fullmatch(name) or _is_our_lock(parent, name):
        return True
    if name.endswith(".o"):
        return any(os.path.exists(path.removesuffix(".o") + end) for end in _SOURCE_SUFFIXES)
    if not os.path.isdir(path) or os.path.islink(path):
        return False
    if os.path.basename(parent) == "build" and _SETUPTOOLS_OUTPUT.fullmatch(name):
        return any(Path(parent).glob("*.*-*"))
    names = set(os.listdir(path)) if os.access(path, os.R_OK) else set()
    # An artifact of a CI job may have lost its hidden files, and so its mark.
    is_evidence = names >= _EVIDENCE_MARKS and any(inner.endswith(".whl") for inner in names)
    is_build_folder = bool(names & _BUILD_FOLDER_MARKS) and "CMakeLists.txt" not in names
    return is_evidence or is_build_folder or _is_the_cache(path)


_FILE = "file"


class _Walk:
    """Finds the entries of one source."""

    def __init__(self, top: Path, exclude: tuple[str, ...]) -> None:
        self._top, self._is_excluded = top, matcher(exclude).fullmatch

    def _link_target(self, path: Path, above: Mapping[Path, Path]) -> str | None:
        """What a link's copy leads to. None if what it leads to is copied in its place."""
        if not path.exists():
            return os.readlink(path)
        real = path.resolve()
        # An absolute link would lead the build back into the user's tree.
        if real.is_relative_to(self._top):
            return os.path.relpath(real, path.parent)
        return os.path.relpath(above[real], path.parent) if real in above else None

    def _has_leftovers(self, folder: Path) -> bool:
        return any(
            is_leftover(path)
            or (path.is_dir() and not path.is_symlink() and self._has_leftovers(path))
            for path in folder.iterdir()
        )

    def entries(self, folder: Path, above: Mapping[Path, Path]) -> Iterator[tuple[str, str]]:
        """`above` has the folders on the way here, by their real paths, so that loops end."""
        above = {**above, folder.resolve(): folder}
        prefix = "" if folder == self._top else f"{folder.relative_to(self._top).as_posix()}/"
        for path in sorted(folder.iterdir()):
            name = prefix + path.name
            if self._is_excluded(name) or is_leftover(path):
                continue
            if path.is_symlink() and (target := self._link_target(path, above)):
                yield name, LINK + target
            elif path.name == GIT or path.is_file():
                yield name, _FILE
            elif path.is_dir():
                inside = list(self.entries(path, above))
                # A folder of nothing but leftovers is one itself.
                if inside or not self._has_leftovers(path):
                    yield name, FOLDER
                    yield from inside


def outline(folder: Path, exclude: tuple[str, ...] = ()) -> Listing:
    """A listing without digests. That is enough to copy a source which never changes."""
    top = folder.resolve()
    return dict(_Walk(top, exclude).entries(top, {}))


def listing(folder: Path, exclude: tuple[str, ...] = ()) -> Listing:
    """The entries of a source as it is now."""
    found = outline(folder, exclude)
    for name in [name for name, kind in found.items() if kind == _FILE]:
        path = folder / name
        found[name] = git.state(path.parent) if path.name == GIT else files.content(path)
    return found


def copy(folder: Path, entries: Listing, target: Path) -> None:
    """Copy some entries of a source. An `ABSENT` one is removed from the copy.

    Of a file's mode, only whether it is executable is recorded, so only that is copied.
    """
    target.mkdir(parents=True, exist_ok=True)
    for name, state in entries.items():
        path, duplicate = folder / name, target / name
        if state != FOLDER and duplicate.is_dir() and not duplicate.is_symlink():
            shutil.rmtree(duplicate)
        elif not duplicate.is_dir() or duplicate.is_symlink():
            with suppress(FileNotFoundError, NotADirectoryError):
                duplicate.unlink()
        if state.startswith(LINK):
            duplicate.symlink_to(state.removeprefix(LINK))
        elif state == FOLDER:
            duplicate.mkdir(exist_ok=True)
            duplicate.chmod(0o755)
        elif state and path.is_dir():
            shutil.copytree(path, duplicate, symlinks=True)
        elif state:
            shutil.copy2(path, duplicate)
            duplicate.chmod(0o755 if duplicate.stat().st_mode & stat.S_IXUSR else 0o644)
    # git looks into each submodule of a checkout, so those come first.
    for name, state in sorted(entries.items(), key=lambda entry: -entry[0].count("/")):
        if state and name.rpartition("/")[2] == GIT:
            git.overlook_missing_files((folder / name).parent, (target / name).parent)


def _is_importable(folder: Path, name: str) -> bool:
    if name.endswith((*_MODULE_SUFFIXES, ".dist-info", ".egg-info")):
        return True
    path = f"{folder}/{name}"
    return os.path.exists(f"{path}/__init__.py") or (name.isidentifier() and _holds_a_module(path))


def _holds_a_module(package: str) -> bool:
    """Whether a folder with no `__init__.py` is of use as a namespace package."""
    for _, folders, names in os.walk(package):
        if any(name.endswith(_MODULE_SUFFIXES) for name in names):
            return True
        folders[:] = [name for name in folders if name.isidentifier() and name != "__pycache__"]
    return False


def _comes_and_goes(folder: Path) -> Callable[[str], object]:
    """A test for the names that tools leave in a folder: reports, hidden files and backups."""
    is_a_project = any((folder / mark).exists() for mark in _PROJECT_MARKS)
    is_busy = is_a_project or folder.resolve() == Path.home().resolve()
    return matcher((".*", *BESIDE_A_PROJECT) if is_busy else _EDITORS_BACKUPS).fullmatch


def telling_names(folder: Path, names: Collection[str], *, for_imports: bool) -> list[str]:
    """Those of the names in a listed folder that its digest covers. For imports, only modules."""
    comes_and_goes = _comes_and_goes(folder)
    if for_imports:
        names = [name for name in names if _is_importable(folder, name)]
    names = [name for name in names if not _is_our_result(folder, name)]
    return sorted(
        name for name in names if not (comes_and_goes(name) or is_leftover(f"{folder}/{name}"))
    )


def incidental_names(folder: Path, names: Collection[str]) -> tuple[str, ...]:
    """The other names that count, such as `run.log`. Only tools' own folders do not.

    These are recorded one by one, because a later stage or another CI job may add some.
    """
    comes_and_goes, found = _comes_and_goes(folder), []
    for name in sorted(names):
        path = f"{folder}/{name}"
        if is_leftover(path):
            if not (os.path.isdir(path) or _is_our_lock(folder, name)):
                found.append(name)
        elif comes_and_goes(name) and not _is_our_result(folder, name):
            found.append(name)
    return tuple(found)


def names_digest(folder: Path, *, for_imports: bool, without: Collection[str] = ()) -> str:
    """What stands for the names in a folder outside the source."""
    try:
        names = [name for name in os.listdir(folder) if name not in without]
    except OSError:
        return files.ABSENT
    telling = telling_names(folder, names, for_imports=for_imports)
    return store.fingerprint([name + _type_mark(f"{folder}/{name}") for name in telling])


def _type_mark(path: str) -> str:
    """As `ls -F` has it. A listing tells each entry's type, and `find -type f` asks no more."""
    return "/" * os.path.isdir(path) + "@" * os.path.islink(path)
