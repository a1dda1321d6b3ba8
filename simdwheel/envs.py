"""Virtual environments that each hold one wheel, kept in the cache between runs."""

import os
import pkgutil
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

from packaging.utils import canonicalize_name

from simdwheel import process, store, wheels
from simdwheel.errors import InstallError, SimdwheelError, UnverifiableError
from simdwheel.inputs import pip_settings, programs, requirements, variables, watching
from simdwheel.inputs.record import Inputs, Workspace
from simdwheel.inputs.staleness import why_stale
from simdwheel.inputs.trace import traced_pip
from simdwheel.progress import say

_PIP_SCRIPT = '#!/bin/sh\nexec "$(dirname "$0")/python" -m pip "$@"\n'
_PRINT_PATH = "import sys; print('\\n'.join(filter(None, sys.path)))"
_ORIGIN = "inputs.json"
_OWN_FILES = (_ORIGIN, "ready")
_renewals: list[set[Path]] = []
"""For each open `renewed` block, the environments that it has made."""


@dataclass(frozen=True)
class _Origin:
    """Saved in an environment that was made under the tracer."""

    inputs: Inputs
    schema: int = 1


def own_version() -> str:
    """This interpreter's version, such as `3.12`, or `3.13t` for a free-threaded one."""
    return programs.own_version()


def find_python(version: str | None) -> Path:
    """An interpreter for a version such as `3.10`, or at a path. None means this one."""
    if python := programs.python_for(version or own_version()):
        return python
    raise UnverifiableError(f"Python {version} was not found on PATH or in pyenv.")


def python_version(python: Path) -> tuple[int, int]:
    """The major and minor version of an interpreter."""
    failure = f"{python} does not run as a Python interpreter"
    answer = process.check([python, "-c", programs.PRINT_VERSION], failure, env=isolated_environ())
    if not (match := re.search(r"^(\d+)\.(\d+)t?$", answer, re.MULTILINE)):
        raise UnverifiableError(f"{failure}.")
    return int(match[1]), int(match[2])


def import_path(python: Path) -> list[str]:
    """An interpreter's `sys.path`."""
    failure = f"{python} does not run as a Python interpreter"
    return process.check([python, "-c", _PRINT_PATH], failure, env=isolated_environ()).splitlines()


def packages(python: Path) -> dict[str, str]:
    """The version of each package that an interpreter has. It need not have pip."""
    found = [each.metadata for each in distributions(path=import_path(python))]
    return {canonicalize_name(m["Name"]): m["Version"] for m in reversed(found) if "Name" in m}


def top_modules(python: Path) -> set[str]:
    """The top-level modules that are installed for an interpreter."""
    sites = [it for it in import_path(python) if it.endswith("-packages")]
    return {module.name for module in pkgutil.iter_modules(sites)}


def isolated_environ() -> dict[str, str]:
    """This process's variables, less those that would put other packages on a child's path."""
    return variables.isolated()


def _key(arguments: Sequence[str | Path]) -> object:
    """What stands for one run of `pip install`. A wheel is known by its content, wherever it is."""
    digests = [store.sha256(argument) for argument in arguments if isinstance(argument, Path)]
    return digests, requirements.key(word for word in arguments if isinstance(word, str))


def _real(python: Path) -> Path:
    """The program behind an interpreter's path, which may be a link or a pyenv shim."""
    return Path(programs.real_interpreter(python))


def _venv(python: Path, *args: str | Path) -> None:
    failure = "Could not make an environment"
    process.check([python, "-m", "venv", *args], failure, env=isolated_environ())


def _seed(python: Path) -> Path:
    """An environment with pip alone. Installing that takes seconds, so it is done once."""
    real = _real(python)
    seed = store.cache_dir("envs") / store.fingerprint("seed", real, real.stat().st_mtime_ns)
    with store.locked(seed):
        store.mark_in_use(seed)
        if not ((seed / "ready").exists() and any(seed.glob("lib/*/site-packages/pip"))):
            shutil.rmtree(seed, ignore_errors=True)
            _venv(python, seed)
            (seed / "ready").touch()
    return seed


def _link(original: str, duplicate: str) -> None:
    try:
        os.link(original, duplicate)
    except OSError:
        shutil.copy2(original, duplicate)


def make(python: Path, folder: Path, packages: Sequence[str] = ()) -> None:
    """A fresh environment with pip and some packages, less their scripts.

    The files are hard links where that is possible. pip replaces a file, and never edits one.
    """
    original = environment(python, [packages]).parents[1] if packages else _seed(python)
    _venv(python, "--clear", "--without-pip", folder)
    shutil.copytree(original / "lib", folder / "lib", dirs_exist_ok=True, copy_function=_link)
    for name in ("pip", "pip3"):
        (script := folder / "bin" / name).write_text(_PIP_SCRIPT)
        script.chmod(0o755)


def _installed(folder: Path) -> str:
    """A key for the files of an environment or an overlay. A test may install or copy in more."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for name in set(names).difference(_OWN_FILES if parent == str(folder) else ()):
            status = os.lstat(path := f"{parent}/{name}")
            found.append((path.removeprefix(str(folder)), status.st_size, status.st_mtime_ns))
    return store.fingerprint(sorted(found))


def _is_current(folder: Path) -> bool:
    """Whether pip has filled a folder, from inputs that still hold. The open stage gets those."""
    if not (ready := folder / "ready").exists() or ready.read_text() != _installed(folder):
        return False
    try:
        inputs = store.load(folder / _ORIGIN, _Origin).inputs
    except UnverifiableError:
        return not watching.is_tracing()
    had_other_variables = bool(inputs.passes) and inputs.passes != watching.passes_to_pip()
    if (had_other_variables and watching.is_tracing()) or why_stale(inputs, Workspace(), action=""):
        return False
    watching.uses(inputs)
    return True


def _fill(
    folder: Path,
    pip: process.Command,
    installs: Sequence[Sequence[str | Path]],
    error: type[SimdwheelError] = InstallError,
) -> None:
    """Run a pip command with each list of arguments, under the tracer if a stage is open."""
    is_traced = watching.is_tracing()
    with store.scratch() as logs:
        for args in installs:
            names = " ".join(arg.name if isinstance(arg, Path) else arg for arg in args)
            say(f"Installing {names}")
            command: process.Command = [*pip, *args]
            command = traced_pip(command, logs) if is_traced else command
            failure = f"pip could not install {names}"
            with (
                pip_settings.without_built_wheels() as cache,
                requirements.leaving_no_build_folders(map(str, args)),
            ):
                process.check(command, failure, error=error, env=watching.pip_environ() | cache)
        if is_traced:
            arguments = [arg for args in installs for arg in args]
            inputs = requirements.observed(logs, arguments, watching.passes_to_pip())
            store.save(folder / _ORIGIN, _Origin(inputs))
            watching.uses(inputs)
    (folder / "ready").write_text(_installed(folder))


def environment(python: Path, installs: Sequence[Sequence[str | Path]]) -> Path:
    """The interpreter of an environment made by running `pip install` with each list in turn.

    Give a wheel as a Path: it is then known by its content, so a rebuilt wheel gets a new
    environment.
    """
    contents = [_key(args) for args in installs]
    folder = store.cache_dir("envs") / store.fingerprint(_real(python), contents)
    interpreter = folder / "bin" / "python"
    with store.locked(folder):
        store.mark_in_use(folder)
        is_due = any(folder not in renewed for renewed in _renewals)
        if is_due or not (interpreter.exists() and _is_current(folder)):
            (folder / "ready").unlink(missing_ok=True)
            make(python, folder)
            # Without -I, Python would list the current folder, and so make its names an input.
            _fill(folder, [interpreter, "-I", "-m", "pip", "install"], installs)
            for done in _renewals:
                done.add(folder)
    return interpreter


@contextmanager
def renewed() -> Iterator[None]:
    """Make each environment again at its first use, with the versions that pip picks today."""
    _renewals.append(set())
    try:
        yield
    finally:
        _renewals.pop()


def overlay(python: Path, requirement: str) -> Path:
    """A folder that holds one package and none of its dependencies, to add to `python`'s path."""
    version = "{}.{}".format(*python_version(python))
    folder = store.cache_dir("envs") / store.fingerprint("overlay", version, _key([requirement]))
    with store.locked(folder):
        store.mark_in_use(folder)
        if not _is_current(folder):
            shutil.rmtree(folder, ignore_errors=True)
            options = ["--no-deps", "--only-binary=:all:", f"--python-version={version}"]
            pip: process.Command = wheels.PIP
            if watching.is_tracing():  # simdwheel's own packages must not become inputs.
                pip = [_seed(Path(sys.executable)) / "bin" / "python", "-I", "-m", "pip"]
            command: process.Command = [*pip, "install", *options, f"--target={folder}"]
            _fill(folder, command, [[requirement]], UnverifiableError)
    return folder
