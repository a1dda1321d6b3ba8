"""The paths that are no inputs of any stage: the kernel's, credentials, and tools' caches."""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from simdwheel import process, store

# What changes by itself, and says only who the user is or how to reach the network. The loader's
# cache changes with every package, and each library that it leads to is recorded itself.
_NEVER_INPUTS = (
    r"/(proc|sys|run(?!/media/)|var/run|dev(?!/shm/))(/|$)"
    r"|/etc/(ld\.so\.cache|resolv\.conf|hosts|passwd|group|g?shadow|mtab|nsswitch\.conf|ssl/|pki/)"
    r"|.*/(__pycache__|pip\.conf|\.simdwheel-output)(/|$)"
)
# Elsewhere than in the user's home, a file of one of these names may be the data of a test.
_CREDENTIALS = (".ssh", ".netrc", ".git-credentials")
# A user may point these variables at a folder that holds other things too. So only the entries
# that the tool keeps there are ignored.
_CACHE_ENTRIES = {
    "CCACHE_DIR": r"[0-9a-f]|tmp|lock|stats.*|inode-cache.*|CACHEDIR\.TAG",
    "SCCACHE_DIR": r"[0-9a-f]|preprocessor|\.(sccache)?tmp.*",
    "DISTCC_DIR": r"lock|state|zeroconf",
    "PIP_CACHE_DIR": r"http(-v\d+)?|wheels(?=/[0-9a-f]{2}(/|$)|$)|selfcheck",
}
_SPELLINGS = (os.path.abspath, os.path.realpath)


def above(path: str) -> Iterator[str]:
    """The folders that hold a path, the nearest first, without the root."""
    while path := path.rpartition("/")[0]:
        yield path


def _own_folders_of_tools() -> list[store.AnyPath]:
    """Folders whose content is named after what it was made from, and which all builds share."""
    home, environ = Path.home(), os.environ
    shared = store.cache_home()
    cargo = Path(environ.get("CARGO_HOME") or home / ".cargo")
    return [
        *store.own_cache_folders(),
        *(shared / name for name in ("sccache", "pip", "uv", "go-build", "bazelisk")),
        *(home / name for name in (".distcc", "go/pkg")),
        *(cargo / name for name in ("registry", "git", ".global-cache", ".package-cache")),
    ]


def _credentials() -> list[store.AnyPath]:
    chosen = [os.environ["NETRC"]] if os.environ.get("NETRC") else []
    return [*(Path.home() / name for name in _CREDENTIALS), *chosen]


def _own_code() -> list[str]:
    """simdwheel's version is in each key. In a checkout, `verify` is a link out of the package."""
    package = os.path.dirname(store.__file__)
    return [package, f"{package}/verify/bench/guest", f"{package}/verify/emulate"]


def _chosen_caches(present: Collection[str]) -> list[tuple[str, str]]:
    """Each folder that the user has given to a tool, with an expression for that tool's entries."""
    found = [(os.environ.get(name, ""), entries) for name, entries in _CACHE_ENTRIES.items()]
    # ccache's usual folders may hold its settings too.
    for usual in (store.cache_home() / "ccache", Path.home() / ".ccache"):
        found.append((str(usual), _CACHE_ENTRIES["CCACHE_DIR"]))
    if shutil.which("ccache") and any(path.endswith("/ccache.conf") for path in present):
        folder = process.capture(["ccache", "--get-config=cache_dir"]).stdout.strip()
        found.append((folder, _CACHE_ENTRIES["CCACHE_DIR"]))
    return [(folder, entries) for folder, entries in found if folder]


class Ignored:
    """The paths to leave out of one trace."""

    def __init__(self, present: Collection[str], scratch: Collection[str]) -> None:
        """`present` has the paths that the stage found, and `scratch` more folders to ignore."""
        whole = [*_own_folders_of_tools(), *_own_code(), *_credentials(), *scratch]
        folders = {spelling(folder) for folder in whole for spelling in _SPELLINGS}
        self._prefixes = tuple(f"{folder}/" for folder in folders)
        expressions = [_NEVER_INPUTS]
        for chosen, entries in _chosen_caches(present):
            for folder in {spelling(chosen) for spelling in _SPELLINGS}:
                expressions.append(rf"{re.escape(folder)}($|/({entries})(/|$))")
                folders.add(folder)
        self._expression = re.compile("|".join(expressions))
        self._on_the_way = {parent for folder in folders for parent in above(folder)}

    def covers(self, path: str, *, was_listed: bool = False) -> bool:
        """Whether a path is ignored, or is a folder that was only passed on the way to one."""
        if f"{path}/".startswith(self._prefixes) or self._expression.match(path):
            return True
        return path in self._on_the_way and not was_listed
