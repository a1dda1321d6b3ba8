"""A package's Python files as text. Searching them is far cheaper than parsing them."""

import ast
import re
import string
import warnings
from collections.abc import Collection, Iterable, Mapping
from functools import cache, cached_property
from threading import Lock
from typing import NamedTuple

from simdwheel.verify.audit.python.facts import IMPORTERS, LIBRARY_OPENERS, ends_in_a_feature

# Tests and build scripts are shipped now and then, but the package does not import them.
_NEVER_IMPORTED = re.compile(r"(?i)(^|/)((self)?tests?/|test_[^/]*$|setup\.py$)")
_WORDS_OF_FOREIGN_CALLS = (b"ctypes", b"cffi", b"dlopen")
# Without `dlopen`, cffi calls only what a module's own table lists, and looks up no export.
_WORDS_OF_OPENING = (b"ctypes", b"dlopen")
# Packages are audited in threads, and CPython 3.11's parser fails if two use it at once.
_PARSING = Lock()
UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)
"""What `Sources.tree` may raise."""
_CALLED_NAME = re.compile(rb"\b(?<!def )(\w+)\(")
_METHOD = re.compile(rb"def (?<=[ \t]def )([^\s(]+)\(")
_COMPUTED_ATTRIBUTE = re.compile(rb"""getattr\([^,\n]+, *(?! |["']\w+["'] *[,)])""")
_UPDATE = (
    rb"\b%(name)s(\[[^\n]*\])?( *[|&+-]=|\.(add|append|extend|insert|update|setdefault|discard"
    rb"|remove|pop|clear|sort|reverse)\()|\b%(name)s\[[^\n]*\] *=(?!=)|del [\w.]*\b%(name)s\["
)
_SETS_A_VARIABLE = re.compile(
    rb"environ\[[^\]\n]*\] *\+?=(?!=)|(environ\.setdefault|putenv)\([^,)]*|environ\.update\([^)]*"
)
_QUOTED_WORD = re.compile(rb"""["'](\w+)["']""")
_KEYWORD = re.compile(rb"(\w+)=")
_LISTS_A_FOLDER = re.compile(rb"(iter_modules|walk(_packages)?|listdir|scandir|iterdir|glob)\(")
_LOADERS = "|".join((*IMPORTERS, *LIBRARY_OPENERS, "load_module", "module_from_spec")).encode()
_LOADS_BY_A_COMPUTED_NAME = re.compile(rb"""(%s)\((?!["'][\w.]+["'][,)])""" % _LOADERS)
_NAMES_ITS_OWN_FOLDER = re.compile(rb"__(file|path)__")
# As in `here.parent.parent`, `dirname(dirname(__file__))`, `"../lib"` and `package.__path__`.
_NAMES_ANOTHER_FOLDER = re.compile(
    rb"""\.parent\b(?s:.*)\.parent\b|\.parents\b|dirname\((?s:.*)dirname\(|pardir|["'/]\.\.["'/]"""
    rb"|\.__(file|path)__"
)
_WORD_CHARACTERS = (string.ascii_letters + string.digits + "_").encode()
_ALL_ELSE_TO_SPACES = bytes(byte if byte in _WORD_CHARACTERS else ord(" ") for byte in range(256))


def module_name(path: str) -> str:
    """`x.core` for x/core.py, x/core/__init__.py and x/core.cpython-311-darwin.so."""
    *folders, file_name = path.split("/")
    return ".".join([*folders, file_name.partition(".")[0]]).removesuffix(".__init__")


def package_name(path: str) -> str:
    """What a file has as `__package__`."""
    return path.rpartition("/")[0].replace("/", ".")


def absolute_module(module: str, dots: int, package: str) -> str:
    """The full name of the module in `from ..module import name`, in a file of some package."""
    if not dots:
        return module
    parents = package.split(".")
    return ".".join(filter(None, [*parents[: len(parents) - dots + 1], module]))


def stem_of(path: str) -> str:
    """The last part of a module's name, or a library's file name up to its first dot."""
    return module_name(path).rpartition(".")[2]


def words_in(text: bytes) -> set[str]:
    """The identifiers and numbers in a text."""
    return set(text.translate(_ALL_ELSE_TO_SPACES).decode().split())


class NativeUses(NamedTuple):
    """What a package's Python may do with its binaries, as far as its text shows."""

    foreign_names: frozenset[str]
    """The words of all files that use ctypes or cffi. An export of such a name may be called."""
    called_on_import: frozenset[str]
    """The names that an `__init__.py` calls."""
    computes_names: bool
    """Whether a file that uses ctypes or cffi looks up an attribute by a name that it works out."""


def native_uses(sources: Mapping[str, bytes]) -> NativeUses:
    """Read those off all the files of a package."""
    foreign: set[str] = set()
    called: set[bytes] = set()
    computes_names = False
    opens_libraries = any(word in text for text in sources.values() for word in _WORDS_OF_OPENING)
    for path, text in sources.items():
        if opens_libraries and any(word in text for word in _WORDS_OF_FOREIGN_CALLS):
            foreign |= words_in(text)
            computes_names |= _COMPUTED_ATTRIBUTE.search(text) is not None
        if path.endswith("__init__.py"):
            called.update(_CALLED_NAME.findall(text))
    return NativeUses(frozenset(foreign), frozenset(map(bytes.decode, called)), computes_names)


class Sources:
    """The Python files that a package may import, by their paths within it."""

    def __init__(self, texts: Mapping[str, bytes], binaries: Collection[str], arch: str) -> None:
        self.texts = {
            path: text for path, text in texts.items() if not _NEVER_IMPORTED.search(path)
        }
        self.arch = arch
        self.paths_by_module = {module_name(path): path for path in self.texts}
        shipped = [*texts, *binaries]
        self.folders = {folder for path in shipped for folder in path.split("/")[:-1]}
        self.stems = self.folders.union(map(stem_of, shipped))
        """The name of each file and folder that the package ships."""
        self.tree = cache(self._tree)
        self.mentioning = cache(self._mentioning)
        self.assigned_elsewhere = cache(self._assigned_elsewhere)
        self.is_updated_elsewhere = cache(self._is_updated_elsewhere)

    def _tree(self, path: str) -> ast.Module:
        with _PARSING, warnings.catch_warnings(action="ignore"):
            return ast.parse(self.texts[path])

    def hold_any(self, words: Iterable[bytes]) -> bool:
        """Whether any file holds any of some lower-case words, in any case."""
        return any(word in text for text in map(bytes.lower, self.texts.values()) for word in words)

    def has_a_method(self, name: str) -> bool:
        """Whether any class may have a method of some name."""
        return name.encode(errors="replace") in self._methods

    @cached_property
    def _methods(self) -> set[bytes]:
        return {name for text in self.texts.values() for name in _METHOD.findall(text)}

    def _mentioning(self, path: str) -> list[str]:
        """The files that name a module or a library."""
        stem = stem_of(path).encode(errors="replace")
        # A pattern that begins with literal text is searched for many times faster.
        pattern = rb"%s(?<!\w%s)(?!\w)" % (re.escape(stem), re.escape(stem))
        required_text = stem
        # The name of a build for one level is often put together, as in "_core_" + "avx2".
        if ends_in_a_feature(self.arch, stem_of(path)):
            endings = [re.escape(stem[cut.end() :]) for cut in re.finditer(b"(?<=.)_", stem)]
            pattern += rb"|[\"'}]_?(%s)[\"'.]" % b"|".join(endings)
            required_text = stem.rpartition(b"_")[2]
        search = re.compile(pattern).search
        return [
            other
            for other, text in self.texts.items()
            if other != path and required_text in text and search(text)
        ]

    def replacing(self, path: str) -> list[str]:
        """The files that may put another module in one's place, as `sys.modules["x._core"] = y`."""
        stem = re.escape(stem_of(path).encode(errors="replace"))
        name = rb"[^\n\]]{0,200}\b%s[\"']" % stem
        store = re.compile(rb"sys\.modules(\[%s\] *=(?!=)|\.setdefault\(%s)" % (name, name))
        return [other for other in self._using_sys_modules if store.search(self.texts[other])]

    @cached_property
    def _using_sys_modules(self) -> list[str]:
        return [path for path, text in self.texts.items() if b"sys.modules" in text]

    def _assigned_elsewhere(self, path: str) -> set[str]:
        """The globals of a module that another file may set, as in `config.FAST = True`."""
        stem = re.escape(stem_of(path).encode(errors="replace"))
        assignment = re.compile(rb"""%s(?:\.(\w+) *[|&+]?=(?!=)|, *["'](\w+)["'] *,)""" % stem)
        matches = (assignment.findall(self.texts[other]) for other in self.mentioning(path))
        return {b"".join(groups).decode() for found in matches for groups in found}

    def _is_updated_elsewhere(self, path: str, variable: str) -> bool:
        """Whether another file may change a module's container, as in `BUILDS.insert(0, name)`."""
        name = variable.encode()
        update = re.compile(_UPDATE % {b"name": re.escape(name)})
        return any(
            other != path and name in text and update.search(text) and _may_import(text, name)
            for other, text in self.texts.items()
        )

    def variables_set(self) -> set[str]:
        """The environment variables that the package may set.

        Where a file works out a variable's name, it is taken to be one that the file spells.
        """
        names = set()
        for text in self.texts.values():
            if b"environ" in text or b"putenv" in text:
                for match in _SETS_A_VARIABLE.finditer(text):
                    names.update(_QUOTED_WORD.findall(match[0]) or _QUOTED_WORD.findall(text))
                    names.update(_KEYWORD.findall(match[0]))
        return set(map(bytes.decode, names))

    def scanners_that_may_load(self, path: str) -> list[str]:
        """The files that may load a binary without naming it, as they may list its folder."""
        return [
            scanner
            for scanner in self._folder_scanners
            if path.startswith(self._reach_of(scanner)) and scanner not in self.mentioning(path)
        ]

    @cached_property
    def _folder_scanners(self) -> list[str]:
        """The files that both list a folder and load by a computed name, as plug-in hosts do."""
        listing = (path for path, text in self.texts.items() if _LISTS_A_FOLDER.search(text))
        return [path for path in listing if _LOADS_BY_A_COMPUTED_NAME.search(self.texts[path])]

    def _reach_of(self, scanner: str) -> str:
        """The folder within which a scanner lists files, with its slash. Empty for any folder."""
        text = self.texts[scanner]
        if _NAMES_ITS_OWN_FOLDER.search(text) and not _NAMES_ANOTHER_FOLDER.search(text):
            return scanner[: scanner.rfind("/") + 1]
        return ""


def _may_import(text: bytes, name: bytes) -> bool:
    """Whether a file may get a name from another module, as in `x.NAME` or `import a, NAME`."""
    imports = rb"\.%s\b|import (\*|(\([^)]*|[^\n]*)\b%s\b)" % (re.escape(name), re.escape(name))
    return re.search(imports, text) is not None
