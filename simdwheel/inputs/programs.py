"""What PATH gives for a name. A record holds these answers in place of PATH itself."""

import os
import shutil
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from simdwheel import process

PRINT_VERSION = (
    "import sys; is_free_threaded = 't' in getattr(sys, 'abiflags', '');"
    "print('%d.%d' % sys.version_info[:2] + 't' * is_free_threaded)"
)
_LAUNCHERS = ("ccache", "distcc")


def _is_a_script(path: str | Path) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(2) == b"#!"
    return False


def find_program(name: str, search_path: str | None = None) -> str:
    """The real path of a program on PATH. Empty if there is none.

    Any files of that name that come first and are not executable are listed before it, as the
    shell's `.` would take one of them. A script may run the next program of its name, so that one
    is listed after it. For a name such as `../share/kernels`, each such folder is listed.
    """
    found = []
    search_path = os.environ.get("PATH", os.defpath) if search_path is None else search_path
    for folder in search_path.split(os.pathsep):
        path = os.path.join(folder, name)
        # Nearly every prefix has a `../lib`, which says nothing of what lies in it.
        if name.startswith("../") and name.count("/") > 1 and os.path.isdir(path):
            found.append(os.path.realpath(path))
        if not os.path.isfile(path):
            continue
        real = os.path.realpath(path)
        # ccache and distcc pose as compilers through links, and run the next one on PATH.
        if real.endswith(_LAUNCHERS) and not name.endswith(_LAUNCHERS):
            continue
        found.append(real)
        # A script that is reached through a link may look for its files beside that link.
        if os.path.islink(path) and _is_a_script(real):
            found.append(os.path.join(os.path.realpath(folder), name))
        if os.access(real, os.X_OK) and not _is_a_script(real):
            break
    return os.pathsep.join(dict.fromkeys(found))


@dataclass(frozen=True)
class Search:
    """How the runs of a stage found their programs."""

    paths: tuple[str, ...]
    """The shell's PATH at each run."""
    front: str = ""
    """A folder that the runs put before PATH. Each name that PATH was asked for was absent here."""
    stand_ins: Collection[str] = ()
    """Programs that simdwheel put before PATH, each because of what PATH gave for its name."""
    front_prefix: str = ""
    """The parent of another folder that the runs put before PATH. Only PATH leads to it."""

    @cached_property
    def folders(self) -> set[str]:
        """The folders on PATH. One such as `.` is left out, as it holds more than programs."""
        folders = [folder for each in self.paths for folder in each.split(os.pathsep)]
        return {
            spelling(folder)
            for folder in filter(os.path.isabs, folders)
            for spelling in (os.path.abspath, os.path.realpath)
        }

    @cached_property
    def _first_folders(self) -> set[str]:
        """A program that lies in one of these is found with no failed try before it."""
        firsts = [next(filter(os.path.isdir, each.split(os.pathsep)), "") for each in self.paths]
        return {os.path.abspath(folder) for folder in firsts if folder}

    def was_asked_for(self, path: str, *, exists: bool, was_opened: bool) -> bool:
        """Whether a stage's use of a path shows that it looked up that name on PATH."""
        folder, name = os.path.split(path)
        if self.front:
            return path in self.stand_ins or (folder == self.front and not exists)
        if folder not in self.folders:
            return False
        if not exists or folder in self._first_folders:
            return True
        # simdwheel itself looks up qemu, for example, and then runs it by its full path.
        first = shutil.which(name, path=self.paths[-1]) if was_opened else None
        return first is not None and os.path.abspath(first) == path

    def names_beside(self, absent_paths: Iterable[str]) -> set[str]:
        """What a stage sought from each folder on PATH by way of its parent, as `../lib/foo.h`."""
        prefix = f"{self.front_prefix}/"
        return {
            f"../{path.removeprefix(prefix)}"
            for path in absent_paths
            if self.front_prefix
            and path.startswith(prefix)
            and not path.startswith(f"{prefix}bin/")
        }


def own_version() -> str:
    """This interpreter's version, such as `3.12`, or `3.13t` for a free-threaded one."""
    is_free_threaded = "t" in getattr(sys, "abiflags", "")
    return "{}.{}".format(*sys.version_info) + ("t" if is_free_threaded else "")


def python_for(version: str) -> Path | None:
    """An interpreter for a version such as `3.10`, or at a path."""
    if version == own_version():
        return Path(sys.executable)
    if os.sep in version and Path(version).is_file():
        return Path(version).absolute()
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv") / "versions"
    on_path = shutil.which(f"python{version}")
    in_pyenv = sorted(pyenv.glob(f"{version.rstrip('t')}.*/bin/python"))
    for candidate in filter(None, [on_path, *in_pyenv]):
        # A pyenv shim is on PATH even when its version is not selected.
        if process.capture([candidate, "-c", PRINT_VERSION]).stdout.strip() == version:
            return Path(candidate)
    return None


def real_interpreter(python: Path) -> str:
    """The real path of the program that a path runs. A script, such as a pyenv shim, is asked."""
    if _is_a_script(python):
        with suppress(OSError):
            answer = process.capture([python, "-c", "import sys; print(sys.executable)"]).stdout
            python = Path(answer.strip() or python)
    return os.path.realpath(python)


def real_python(version: str) -> str:
    """The same for the interpreter that `python_for` finds. Empty for none."""
    if os.sep in version:
        return real_interpreter(Path(version))
    shell = tuple(os.environ.get(name) for name in ("PATH", "PYENV_ROOT", "PYENV_VERSION"))
    return _real_python(version, shell)


@cache
def _real_python(version: str, _shell: object) -> str:
    """Each record of a project asks, and an answer takes starting an interpreter."""
    python = python_for(version)
    return real_interpreter(python) if python else ""
