"""What pip takes from this machine when it installs the packages that a workload or test needs.

The local wheels, folders and requirements files that its arguments name are known beforehand, and
are in the key of an environment. The trace of its run gives the rest.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from simdwheel import store
from simdwheel.inputs import files, pip_settings, source, variables
from simdwheel.inputs.patterns import matcher
from simdwheel.inputs.programs import Search
from simdwheel.inputs.record import Inputs, Offers
from simdwheel.inputs.source import Source
from simdwheel.inputs.trace import FileTrace
from simdwheel.text import read_text

# What may stand around a path: `--requirement=PATH`, `-ePATH`, `name @ file://PATH`, `PATH[extra]`.
_ARGUMENT = re.compile(r"(--[\w-]+=|-\w)?(?P<url>(.*@\s*)?file:(//)?)?(?P<path>.*?)(\[.*\])?")
_BUILT_IN_PLACE = ("/dist", "*.egg-info")
_LEFT_BY_PIP = ("/build", *_BUILT_IN_PLACE, ".*", *source.BESIDE_A_PROJECT)
"""pip builds a folder in place. These, and what tools leave there, are no part of the package."""


def _local_paths(arguments: Iterable[str], base: Path, visited: set[Path]) -> Iterator[Path]:
    """The files and folders that some arguments name, and those that a list among them names."""
    for argument in arguments:
        if not (match := _ARGUMENT.fullmatch(argument)) or not match["path"]:
            continue
        text = unquote(match["path"]) if match["url"] else match["path"]
        # To pip, a bare word is a package's name, even where a folder has that name.
        may_be_a_folder = os.sep in text or text.startswith(".")
        # In a list, another list is found from there, and a package from the current folder.
        for path in (Path(os.path.abspath(folder / text)) for folder in (base, Path())):
            is_local = os.path.isfile(path) or (may_be_a_folder and os.path.isdir(path))
            if is_local and path not in visited:
                visited.add(path)
                yield path
                if path.suffix not in pip_settings.ARCHIVES and path.is_file():
                    words = re.sub(r"(?m)(^|\s)#.*", "", read_text(path)).split()
                    yield from _local_paths(words, path.parent, visited)


@contextmanager
def leaving_no_build_folders(arguments: Iterable[str]) -> Iterator[None]:
    """Remove each `build` folder that pip makes in a local package during this block.

    setuptools would pack its old modules into the next wheel, even those that have been deleted.
    """
    folders = (path / "build" for path in _local_paths(arguments, Path(), set()) if path.is_dir())
    absent = [folder for folder in folders if not os.path.lexists(folder)]
    try:
        yield
    finally:
        for folder in absent:
            shutil.rmtree(folder, ignore_errors=True)


def inputs_of(arguments: Iterable[str]) -> Inputs:
    """What `pip install` with some arguments would now take from this machine."""
    constraints = " ".join(variables.chosen(("PIP_*CONSTRAINT",)).values()).split()
    paths = list(_local_paths([*arguments, *constraints], Path(), set()))
    folders = tuple(
        Source(str(path), _LEFT_BY_PIP, source.listing(path, _LEFT_BY_PIP))
        for path in paths
        if path.is_dir()
    )
    shell = Inputs(variables=variables.digests(variables.FOR_PIP))
    return replace(shell, sources=folders).with_files(path for path in paths if path.is_file())


def local_supply(requirement: str) -> Inputs:
    """What pip's folders on this machine now offer for a requirement that simdwheel downloads.

    Unlike a release on an index, a file in such a folder may be made again under the same name.
    """
    package = canonicalize_name(re.split(r"[^\w.-]", requirement.strip())[0])
    offers, paths = [], []
    for place in sorted(map(Path, map(os.path.abspath, pip_settings.local_places()))):
        # A place is a folder of files, a page that links to them, or an index of such folders.
        for folder in (place.parent,) if place.is_file() else (place, place / package):
            digest = pip_settings.offers_digest(folder, [package])
            offers.append(Offers(str(folder), (package,), digest))
            names = os.listdir(folder) if folder.is_dir() else []
            paths += [folder / name for name in pip_settings.offers_of(names, [package])]
    return Inputs(offers=tuple(offers), pip_settings=pip_settings.key()).with_files(paths)


def _has_built_a_package(trace: FileTrace) -> bool:
    """Each version of pip looks for pyproject.toml in a source tree that it is about to build."""
    sought = (path for path in trace.paths if path.endswith("/pyproject.toml"))
    return any("/site-packages/" not in path for path in sought)


def observed(logs: Path, arguments: Sequence[str | Path], passes: variables.Patterns) -> Inputs:
    """What else some traced runs of pip took. A `Path` is a wheel that is known by its content.

    `passes` are the variables that pip got. They count only if it ran a package's own build.
    """
    trace = FileTrace(logs)
    traced = trace.added_to(Inputs(), Search((os.environ.get("PATH", ""),)))
    passes = passes if _has_built_a_package(trace) else ()
    words = [word for word in arguments if isinstance(word, str)]
    named = [*_local_paths(words, Path(), set())]
    named += [wheel.absolute() for wheel in arguments if isinstance(wheel, Path)]
    named += [path.resolve() for path in named]
    is_built_in_place = matcher(_BUILT_IN_PLACE).fullmatch

    def is_known(name: str) -> bool:
        """Whether the key covers a path, or else pip made it while it built a folder."""
        for place in named:
            if name == str(place):
                return True
            if name.startswith(f"{place}/"):
                inside = Path(name).relative_to(place)
                return any(is_built_in_place(str(part)) for part in (inside, *inside.parents))
        return False

    # pip asks about each folder above a wheel, and the next run may have that wheel elsewhere.
    used = {
        name for name, state in traced.files.items() if state != files.FOLDER and not is_known(name)
    }
    # A `build` folder that outlasts pip is the user's, and setuptools packs what it finds there.
    kept = [place / "build" for place in named]
    listed = {
        name
        for name in traced.listings
        if any(map(Path(name).is_relative_to, kept))
        or not any(map(Path(name).is_relative_to, named))
    }
    shell = Inputs(
        passes=passes, variables=variables.digests(passes), pip_settings=pip_settings.key()
    )
    return shell.including(traced.narrowed(used, listed))


def key(arguments: Iterable[str]) -> str:
    """A key for some arguments of `pip install`, which changes with each of their local inputs."""
    words = list(arguments)
    inputs = inputs_of(words)
    listings = [(local.folder, local.files) for local in inputs.sources]
    return store.fingerprint(words, inputs.variables, inputs.files, listings)
