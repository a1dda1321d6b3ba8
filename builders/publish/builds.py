"""The builds that go into a fused wheel: whether they match, and how their binaries link."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from simdwheel import wheels
from simdwheel.builders.publish.entries import front_of, module_of, packages_of
from simdwheel.builders.publish.wheelfile import installed_path
from simdwheel.errors import UsageError
from simdwheel.levels import Level
from simdwheel.text import some

_SHARED = re.compile(r".*\.(py[iw]?|pth)|[^/]+\.dist-info/(METADATA|entry_points\.txt)")
_OPENS_FILES = re.compile(rb"ctypes|cffi|dlopen|load_library|spec_from_file_location|FileLoader")


@dataclass(frozen=True)
class Linking:
    """How one binary is tied to others."""

    soname: str
    needed: tuple[str, ...]
    is_program: bool


def file_name(name: str) -> str:
    """As a loader compares it. Windows ignores the letter case."""
    base = PurePosixPath(name).name
    return base.lower() if base.lower().endswith((".dll", ".pyd")) else base


@dataclass(eq=False)
class Build:
    """One wheel's members, under the plain version and with no guard."""

    wheel: Path
    level: Level
    files: dict[str, tuple[int, bytes]]
    binaries: dict[str, Linking]

    @cached_property
    def modules(self) -> dict[str, str]:
        """The dotted name of each member that is an extension module."""
        found = ((name, module_of(name, self.files[name][1])) for name in self.binaries)
        return {name: module for name, module in found if module}

    @cached_property
    def _by_file_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.binaries:
            found.setdefault(file_name(name), []).append(name)
        # The loader also takes a library that is already loaded, by its soname.
        for name, linking in self.binaries.items():
            found.setdefault(linking.soname, [name])
        return found

    @cached_property
    def _digests(self) -> dict[str, str]:
        return {name: hashlib.sha256(self.files[name][1]).hexdigest() for name in self.binaries}

    def providers(self, needed: str) -> list[str]:
        """The members that a name among a binary's needs may mean."""
        return self._by_file_name.get(file_name(needed), [])

    def loaded_with(self, names: Iterable[str]) -> list[str]:
        """Some binaries, and all the members that they load."""
        found = list(dict.fromkeys(names))
        for name in found:
            for needed in self.binaries[name].needed:
                found += [it for it in self.providers(needed) if it not in found]
        return found

    def identity(self, name: str) -> tuple[str, frozenset[str]]:
        """Equal in two builds only if the member, and all that it loads, came out the same."""
        return name, frozenset(self._digests[it] for it in self.loaded_with([name]))

    def is_opened_by_path(self, name: str) -> bool:
        """Whether Python or native code of the wheel spells a binary's name, other than to link."""
        base = PurePosixPath(name).name
        stem = base if name in self.modules else re.sub(r"(-[0-9a-f]{8,})?\..*", "", base)
        patterns = [rf"(?<![\w-]){re.escape(stem)}(?![\w-])"]
        if name not in self.modules:
            # It may put the name together, or take what a folder holds.
            patterns += [f"[\"']{re.escape(stem.removeprefix('lib'))}[\"']", r"\*\.(so|dll)\b"]
        spelt = re.compile("|".join(patterns).encode())
        sources = (data for it, (_, data) in self.files.items() if it.endswith(".py"))
        if any(_OPENS_FILES.search(data) and spelt.search(data) for data in sources):
            return True
        return any(
            f"{base}\0".encode() in self.files[other][1] and b"dlopen" in self.files[other][1]
            for other, linking in self.binaries.items()
            # auditwheel renames a library, and leaves its old name in each binary that had it.
            if not any(
                re.sub(r"-[0-9a-f]{8}(?=\.)", "", it).startswith(base) or it == base
                for it in (linking.soname, PurePosixPath(other).name, *linking.needed)
            )
            if not linking.is_program
        )

    def why_not_redirected(self, name: str) -> str | None:
        """Why the baseline's copy of a binary is the one that a process will get."""
        if self.is_opened_by_path(name):
            return "the package opens it by its path"
        if self.modules.get(name, "").endswith("__init__"):
            return "it is a compiled __init__"
        if name in self.modules and installed_path(front_of(name)) in packages_of(self.files):
            return "a package of its name hides it"
        return None


def _refuse(what: str, a: Build, b: Build, detail: str) -> UsageError:
    return UsageError(f"{a.wheel.name} and {b.wheel.name} differ in {what}: {detail}.")


def check_alike(builds: Sequence[Build], *, platforms: bool = True) -> None:
    """Refuse builds that are not one release of one project, for the same Pythons and systems."""
    first, name = builds[0], wheels.parse_name(builds[0].wheel)
    for build in builds[1:]:
        other = wheels.parse_name(build.wheel)
        tags = [
            sorted({str(tag) if platforms else f"{tag.interpreter}-{tag.abi}" for tag in it.tags})
            for it in (name, other)
        ]
        for what, ours, theirs in (
            ("project", name.project, other.project),
            ("version", name.release, other.release),
            ("tags", *map(" ".join, tags)),
        ):
            if ours != theirs:
                raise _refuse(what, first, build, f"{ours} against {theirs}")
        changed = [
            it
            for it in sorted({*first.files, *build.files})
            if _SHARED.fullmatch(it)
            if first.files.get(it, (0, None))[1] != build.files.get(it, (0, None))[1]
        ]
        if changed:
            what = "metadata" if ".dist-info/" in changed[0] else "Python files"
            raise _refuse(what, first, build, some(changed))
        if changed := sorted(first.modules.keys() ^ build.modules.keys()):
            raise _refuse("their extension modules", first, build, some(changed))
