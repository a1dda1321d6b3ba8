"""Which sub-build a unit belongs to, and whether CFLAGS would have reached it there."""

import re
from functools import cache
from pathlib import Path

from simdwheel.builders.ledger.calls import Call

TRACE = "-DSIMDWHEEL_TRACE"
"""The marker that shim/trace.cmake sends through CFLAGS."""

_VENDORED = re.compile(
    r"(?:third[-_]?party|3rdparty|extern(?:als?)?|vendor(?:ed)?|_?deps|subprojects)/([^/]+)/",
    re.IGNORECASE,
)
_EXTERNAL_PROJECT = re.compile(r"([^/]+)-prefix/")
_FLAG_VARIABLES = {"c": "CFLAGS", "c++": "CXXFLAGS", "fortran": "FFLAGS"}


def language(source: str) -> str:
    """`c`, `c++`, `fortran`, `rust`, `assembly` or `header`, by the file's suffix."""
    suffix = Path(source).suffix
    kinds = {
        r"\.[cim]": "c",
        r"(?i)\.(f\d*|for|ftn|fpp)": "fortran",
        r"(?i)\.(s|sx|n?asm)": "assembly",
        r"\.(h|hh|hpp|hxx)": "header",
        r"\.rs": "rust",
    }
    return next((name for pattern, name in kinds.items() if re.fullmatch(pattern, suffix)), "c++")


class Origins:
    """Answers for the units of one build folder, reading each build file once."""

    def __init__(self, root: Path, tree: Path, project: str) -> None:
        self._root, self._tree, self._project = root, tree, project
        # A folder may have thousands of units, and a Makefile as many lines.
        self._text, self._nearest = cache(self._read), cache(self._read_nearest)
        self._takes, self._cmake_projects = cache(makefile_takes), cache(_cmake_projects)

    @staticmethod
    def _read(path: Path) -> str:
        return path.read_text(errors="replace") if path.is_file() else ""

    def _read_nearest(self, folder: Path, *names: str) -> str:
        inside = [f for f in (folder, *folder.parents) if f.is_relative_to(self._root)]
        return next((text for f in inside for name in names if (text := self._text(f / name))), "")

    def relative(self, path: Path) -> str:
        """A path as the project's authors know it."""
        for base in (self._tree, self._root):
            if path.is_relative_to(base):
                return path.relative_to(base).as_posix()
        return str(path)

    def subproject(self, call: Call, source: str) -> str:
        """The name of the library or sub-build that a source is part of."""
        if call.kind == "rust":
            return call.output
        # Bazel names a repository through a link, which may lead anywhere.
        path = source if _is_bazel(call) else self.relative(call.path(source))
        if vendored := _VENDORED.findall(path):
            return str(vendored[-1]).removesuffix("-src")
        place = self.relative(call.cwd)
        if external := _EXTERNAL_PROJECT.findall(place + "/"):
            return str(external[-1])
        if _is_cmake(call):
            return self._cmake_project(call) or self._project
        return call.cwd.name if place != "." and self._makefile(call) else self._project

    def _cmake_project(self, call: Call) -> str | None:
        """The innermost `project()`, which add_subdirectory may have brought in."""
        projects = self._cmake_projects(self._nearest(call.cwd, "CMakeCache.txt"))
        folders = call.path(call.output).parents
        return next((projects[folder] for folder in folders if folder in projects), None)

    def _makefile(self, call: Call) -> str:
        names = ("GNUmakefile", "makefile", "Makefile")
        return next((text for name in names if (text := self._text(call.cwd / name))), "")

    def takes_env_flags(self, call: Call, source: str) -> bool | None:
        """Whether its build system passes CFLAGS and the like on. None if there is no telling."""
        if _is_cmake(call):
            return TRACE in call.args
        if _is_bazel(call):
            return False
        # The object folders of setuptools and Meson, which always pass them on.
        if call.kind == "rust" or re.search(r"(^|/)temp\.\w+-|\.p/", call.output):
            return True
        variable = _FLAG_VARIABLES.get(language(source))
        if not (variable and (makefile := self._makefile(call))):
            return None
        if self._nearest(call.cwd, "config.status"):
            return True
        return self._takes(makefile, variable)


def _cmake_projects(settings: str) -> dict[Path, str]:
    """The name of each project in a CMakeCache.txt, by the folder that it is built in."""
    entries = re.findall(r"^(.+)_BINARY_DIR:STATIC=(.+)", settings, re.MULTILINE)
    return {Path(folder).resolve(): name for name, folder in entries}


def _is_cmake(call: Call) -> bool:
    return "CMakeFiles/" in call.output


def _is_bazel(call: Call) -> bool:
    return call.output.startswith("bazel-out/")


def makefile_takes(makefile: str, variable: str) -> bool | None:
    """Whether a Makefile lets the environment's value of `variable` through to the compiler."""
    use = rf"\$[({{]{variable}[)}}]"
    assignment = rf"^ *(?:(?:override|export) +)*{variable}\s*:*=(.*)"
    if any(not re.search(use, value) for value in re.findall(assignment, makefile, re.MULTILINE)):
        return False
    if re.search(r"^-?include\s", makefile, re.MULTILINE):
        return None
    has_own_rule = re.search(r"^\t.*\s-c\b", makefile, re.MULTILINE)
    return not has_own_rule or bool(re.search(rf"{use}|\$\(COMPILE\.", makefile))
