"""Divides a tree of files among the packages that own them, by the records of their installers."""

import csv
import json
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from simdwheel.verify.audit.inputs.contents import from_files
from simdwheel.verify.audit.inputs.items import Item, Owner, Package, Unavailable

PACKAGE_FILE = re.compile(r"(?i)(.*/)?([^/]+\.(whl|conda)|[^/]+-\d[^/-]*-[^/-]+\.tar\.bz2)")
"""A wheel or a conda package that lies in the tree as a file."""
RECORDS = re.compile(
    r"(.*/)?([^/]+\.dist-info/(RECORD|INSTALLER|METADATA)|conda-meta/[^/]+\.json)"
    r"|var/lib/dpkg/(status|info/[^/]+\.list)|(usr/)?lib/apk/db/installed"
)
"""The files that say who owns what."""
_SITE = re.compile(r"(?i)^(.*/)?(site|dist)-packages/")


@dataclass(frozen=True)
class Tree:
    """Files by their paths from some root, with the place of each on this machine."""

    files: dict[str, Path]
    root: Path | None = None
    """Set if the tree is a folder. A record may then list files outside it, or through links."""

    def find(self, name: str) -> Path | None:
        """The file of that name, if there is one."""
        if name in self.files or not self.root:
            return self.files.get(name)
        return path if (path := self.root / name).is_file() else None

    def text(self, name: str) -> str:
        """A record, or nothing if it is absent."""
        return path.read_bytes().decode(errors="replace") if (path := self.find(name)) else ""


class _Listing(NamedTuple):
    owner: Owner
    files: dict[str, str]
    """By each file's name in the tree, its name within the package."""


def as_in_a_wheel(name: str) -> str:
    """A path from site-packages if it lies there, so that the analysis can follow imports."""
    return _SITE.sub("", name)


def _wheel(tree: Tree, record: str) -> Iterator[_Listing]:
    site, info = posixpath.split(posixpath.dirname(record))
    name, version, *_ = [*info.removesuffix(".dist-info").split("-"), ""]
    rows = csv.reader(tree.text(record).splitlines())
    files = {posixpath.normpath(posixpath.join(site, it[0])): it[0] for it in rows if it}
    installer = tree.text(posixpath.join(site, info, "INSTALLER")).strip()
    yield _Listing(Owner(name, version, installer or "pip"), files)


def _conda(tree: Tree, record: str) -> Iterator[_Listing]:
    prefix, found = record.rpartition("conda-meta/")[0], json.loads(tree.text(record))
    names = (it.replace("\\", "/") for it in found["files"])
    files = {prefix + it: as_in_a_wheel(it) for it in names}
    yield _Listing(Owner(str(found["name"]), str(found["version"]), "conda"), files)


def _of_the_system(tree: Tree, names: list[str]) -> dict[str, str]:
    """Where /lib is a link to /usr/lib, packages still list their files under the former."""
    found = (it if it in tree.files else f"usr/{it}" for it in names)
    return {it: as_in_a_wheel(it) for it in found}


def _dpkg(tree: Tree, record: str) -> Iterator[_Listing]:
    for stanza in tree.text(record).split("\n\n"):
        fields = dict(re.findall(r"(?m)^(Package|Version|Architecture): (.*)", stanza))
        stem = f"var/lib/dpkg/info/{(name := fields.get('Package', ''))}"
        listed = tree.text(f"{stem}:{fields.get('Architecture')}.list") or tree.text(f"{stem}.list")
        files = _of_the_system(tree, [it[1:] for it in listed.splitlines()])
        yield _Listing(Owner(name, fields.get("Version", ""), "dpkg"), files)


def _apk(tree: Tree, record: str) -> Iterator[_Listing]:
    for stanza in tree.text(record).split("\n\n"):
        fields, names = {"P": "", "V": "", "F": ""}, []
        for key, value in re.findall(r"(?m)^([PVFR]):(.*)", stanza):
            fields[key] = value
            names += [posixpath.join(fields["F"], value)] if key == "R" else []
        yield _Listing(Owner(fields["P"], fields["V"], "apk"), _of_the_system(tree, names))


_READERS: dict[str, Callable[[Tree, str], Iterator[_Listing]]] = {
    r"(.*/)?conda-meta/[^/]+\.json": _conda,
    r"var/lib/dpkg/status": _dpkg,
    r"(usr/)?lib/apk/db/installed": _apk,
    r"(.*/)?[^/]+\.dist-info/RECORD": _wheel,
}


def _listings(tree: Tree, problems: list[Item]) -> list[_Listing]:
    """A wheel that another package lists is a part of that one, and no package of its own."""
    records = sorted(filter(RECORDS.fullmatch, tree.files), key=lambda it: (it.count("/"), it))
    found: list[_Listing] = []
    listed: set[str] = set()
    for pattern, read in _READERS.items():
        for record in (it for it in records if re.fullmatch(pattern, it) and it not in listed):
            try:
                new = list(read(tree, record))
            except (OSError, ValueError, TypeError, KeyError, AttributeError, csv.Error) as error:
                problems.append(Unavailable(record, f"it cannot be read: {error}"))
            else:
                found += new
                listed.update(name for it in new for name in it.files)
    return found


def packages(tree: Tree, name: str, suffix: str = "") -> list[Item]:
    """Each package in a tree, with `suffix` after its name, and the other binaries as one."""
    # conda keeps what it has downloaded there, old versions too, and runs none of it.
    caches = {it.partition("conda-meta/")[0] + "pkgs/" for it in tree.files if "conda-meta/" in it}
    skipped = tuple(caches)
    tree = Tree({k: v for k, v in tree.files.items() if not k.startswith(skipped)}, tree.root)
    items: list[Item] = []
    listings = _listings(tree, items)
    # Where pip has written over the files of another installer, they are pip's.
    by_pip = {file for it in listings if it.owner.is_wheel for file in it.files}
    for owner, listed in listings:
        mine = (it for it in listed if owner.is_wheel or it not in by_pip)
        files = [(listed[it], tree.find(it)) for it in mine if not it.endswith(".pyc")]
        if (present := tuple((k, path) for k, path in files if path)) or owner.is_wheel:
            items.append(Package(f"{owner}{suffix}", present, owner))
    owned = {file for it in listings for file in it.files}
    rest = tuple(it for it in tree.files.items() if it[0] not in owned)
    items += [path for file, path in rest if PACKAGE_FILE.fullmatch(file)]
    loose, title = from_files(rest), f"other files in {name}" if listings else name
    return [*items, Package(title, rest)] if loose.binaries or loose.errors else items
