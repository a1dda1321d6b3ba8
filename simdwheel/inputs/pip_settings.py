"""The settings that decide what pip picks from this machine, such as a `--find-links` folder.

pip's files and variables also hold logins and the addresses of indexes, which differ between shells
and are no inputs. So they are read here, and the trace leaves them out.
"""

import configparser
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from simdwheel import store
from simdwheel.inputs import files

_PLACES = ("find-links", "index-url", "extra-index-url")
ANY_PACKAGE = "*"
ARCHIVES = (".whl", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz")
# pip installs into `site-packages`, or for `--target` into a temporary `lib/python`.
_INSTALLED = re.compile(r"(?:-packages|/lib/python)/([^/-]+)-([^/]+)\.dist-info$")
_TRUE = ("1", "true", "t", "yes", "y", "on")
_ACCESS = re.compile(
    r"trusted-host|(client-)?cert|proxy|(default-)?timeout|(resume-)?retries|keyring-provider"
    r"|(no-)?cache-dir|no-input|disable-pip-version-check|no-(color|warn-.*|python-version-warning)"
    r"|progress-bar|quiet|verbose|log|root-user-action|break-system-packages|require-virtualenv"
)
"""How to reach the network or a cache, and what to print. Any other setting may change a result."""


def _configuration_files() -> list[str]:
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    if chosen == os.devnull:
        return []
    home = Path.home()
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    folders = [*shared, os.environ.get("XDG_CONFIG_HOME") or f"{home}/.config"]
    usual = [f"{folder}/pip/pip.conf" for folder in folders]
    return ["/etc/pip.conf", f"{home}/.pip/pip.conf", *usual, chosen]


def _settings() -> Iterator[tuple[str, str]]:
    """Each word of each setting in pip's files, and of the variables that name places."""
    for file in _configuration_files():
        parser = configparser.RawConfigParser()
        with suppress(configparser.Error, UnicodeError):  # pip will say what is wrong.
            parser.read(file)
        for section in filter(parser.has_section, ("global", "install", "wheel", "download")):
            for name, value in parser.items(section):
                yield from ((name.replace("_", "-"), word) for word in value.split())
    for name in (*_PLACES, "no-index"):
        value = os.environ.get(f"PIP_{name.upper().replace('-', '_')}", "")
        yield from ((name, word) for word in value.split())


def _local_path(place: str) -> str | None:
    if place.startswith("file:"):
        return os.path.normpath(unquote(urlsplit(place).path))
    return None if "://" in place else os.path.normpath(os.path.expanduser(place))


def local_places() -> set[str]:
    """The folders of packages on this machine that pip is set to search."""
    settings = list(_settings())
    # The last value holds, as a variable overrides a file.
    has_no_index = dict(settings).get("no-index", "").lower() in _TRUE
    searched = ("find-links",) if has_no_index else _PLACES
    paths = (_local_path(word) for name, word in settings if name in searched)
    return set(filter(None, paths))


def key() -> str:
    """A key for those folders, and for the other settings in pip's files."""
    choices = [
        (name, word)
        for name, word in _settings()
        if not (name in (*_PLACES, "no-index") or _ACCESS.fullmatch(name))
    ]
    return store.fingerprint(sorted(local_places()), choices)


@contextmanager
def without_built_wheels() -> Iterator[dict[str, str]]:
    """The variable that gives pip the user's cache of downloads, but none of the wheels it built.

    pip knows such a wheel by the address of its sdist, and not by what went into it.
    """
    settings = dict(_settings())
    if "PIP_NO_CACHE_DIR" in os.environ or "no-cache-dir" in settings:
        yield {}
        return
    chosen = os.environ.get("PIP_CACHE_DIR") or settings.get("cache-dir")
    usual = Path(chosen).expanduser().absolute() if chosen else store.cache_home() / "pip"
    with store.scratch() as folder:
        for name in ("http", "http-v2"):
            with suppress(OSError):  # pip then downloads again.
                (usual / name).mkdir(parents=True, exist_ok=True)
                (folder / name).symlink_to(usual / name)
        yield {"PIP_CACHE_DIR": str(folder)}


def packages_at_stake(used: Iterable[str], opened: Iterable[str]) -> tuple[str, ...]:
    """The packages of which a new file could change what pip picks, given the paths of its run.

    Those are the ones that it installed. If it passed a version over, it may have missed any other.
    """
    matches = list(filter(None, map(_INSTALLED.search, used)))
    # The start of each file that pip may have taken. `demo-1.0` alone would also fit `demo-1.0.1`.
    taken = tuple(
        canonicalize_name(f"{match[1]}-{match[2]}-{after}")
        for match in matches
        for after in ("py", "cp", "pp", "tar", "zip")
    )
    places = tuple(os.path.join(os.path.abspath(place), "") for place in local_places())
    tried = (path for path in opened if path.startswith(places) and path.endswith(ARCHIVES))
    if not all(canonicalize_name(os.path.basename(path)).startswith(taken) for path in tried):
        return (ANY_PACKAGE,)
    return tuple(sorted({canonicalize_name(match[1]) for match in matches}))


def offers_of(names: Collection[str], packages: Collection[str]) -> list[str]:
    """Those of the names in a folder of packages that pip could take for some packages."""
    prefixes = tuple("" if package == ANY_PACKAGE else f"{package}-" for package in packages)
    return sorted(
        name
        for name in names
        if canonicalize_name(name).startswith(prefixes) or name.endswith((".html", ".htm"))
    )


def offers_digest(folder: Path, packages: Collection[str]) -> str:
    """What stands for the versions of some packages that a folder now offers."""
    try:
        return store.fingerprint(offers_of(os.listdir(folder), packages))
    except OSError:
        return files.ABSENT
