"""What PATH gives CMake's `find_package`, which searches the parent of each `bin` folder on it."""

import glob
import os
import re
from collections.abc import Iterable
from itertools import product

_CONFIG_FILE = re.compile(r"(.*)/([^/]+)Config\.cmake")
# The folders below a prefix, as "Config Mode Search Procedure" lists them in CMake's manual.
_LIBRARY_FOLDERS = ("lib*", "lib/*", "share")
_IN_A_LIBRARY_FOLDER = ("cmake/{name}*", "{name}*", "{name}*/[cC][mM]ake")
_SHARED = tuple(map("/".join, product(_LIBRARY_FOLDERS, _IN_A_LIBRARY_FOLDER)))
_FOLDERS = (
    *(".", "[cC][mM]ake", "{name}*", "{name}*/[cC][mM]ake", "{name}*/[cC][mM]ake/{name}*"),
    *_SHARED,
    *(f"{{name}}*/{folder}" for folder in _SHARED),
)


def _prefix(folder: str) -> str:
    return re.sub(r"/s?bin/?$", "", folder)


def sought(paths: Iterable[str], folders_on_path: Iterable[str]) -> set[str]:
    """The packages whose files a stage looked for in a prefix that PATH gave it."""
    prefixes = set(map(_prefix, folders_on_path))
    matches = (_CONFIG_FILE.fullmatch(path) for path in paths if path.endswith("Config.cmake"))
    return {match[2] for match in matches if match and match[1] in prefixes}


def find(name: str, search_path: str | None = None) -> str:
    """Each file that configures a package, in PATH's order. CMake may pass over an old version."""
    search_path = os.environ.get("PATH", os.defpath) if search_path is None else search_path
    in_any_case = "".join(f"[{letter.lower()}{letter.upper()}]" for letter in name)
    file_names = (glob.escape(f"{name}Config.cmake"), glob.escape(f"{name.lower()}-config.cmake"))
    found: list[str] = []
    for prefix in dict.fromkeys(map(_prefix, filter(os.path.isabs, search_path.split(os.pathsep)))):
        for folder, file_name in product(_FOLDERS, file_names):
            pattern = f"{glob.escape(prefix)}/{folder.format(name=in_any_case)}/{file_name}"
            found += map(os.path.realpath, sorted(glob.glob(pattern)))
    return os.pathsep.join(dict.fromkeys(found))
