"""Finds wheels, installed packages and loose binaries on disk. No interpreter is started, as
starting one runs the .pth files of its packages."""

import os
import re
import site
import sys
from collections.abc import Iterator
from importlib.metadata import Distribution, PathDistribution
from pathlib import Path

from simdwheel.errors import UsageError
from simdwheel.text import read_text
from simdwheel.verify.audit.inputs.contents import from_files
from simdwheel.verify.audit.inputs.items import Item, Package, Unavailable

_SITES = ("lib/*/site-packages", "lib64/*/site-packages", "Lib/site-packages")
_SITES_OF_DEBIAN = ("lib/python3*/dist-packages", "local/lib/python3*/dist-packages")


def _walk(root: Path, problems: list[Item]) -> Iterator[Path]:
    def note(error: OSError) -> None:
        problems.append(Unavailable(str(error.filename), error.strerror or "it cannot be read"))

    seen = set()
    for folder, folders, files in os.walk(root, onerror=note, followlinks=True):
        is_new = (real := os.path.realpath(folder)) not in seen
        seen.add(real)
        folders[:] = sorted(set(folders) - {".git", "__pycache__"}) if is_new else []
        yield from (Path(folder, name) for name in sorted(files) if is_new)


def _installed(root: Path, package: Distribution, record: Path) -> Item:
    name = " ".join(record.name.removesuffix(".dist-info").split("-")[:2])
    if re.search(r'"editable":\s*true', package.read_text("direct_url.json") or ""):
        return Unavailable(name, "it is an editable install. Audit its project's folder or wheel")
    files = (root / file for file in package.files or () if file.suffix != ".pyc")
    return Package(name, root, tuple(file for file in files if file.exists()))


def _contents(root: Path) -> list[Item]:
    items: list[Item] = []
    for record in sorted(root.glob("*.dist-info")):
        try:
            items.append(_installed(root, PathDistribution(record), record))
        except (OSError, ValueError, TypeError) as error:
            items.append(Unavailable(record.name, f"its RECORD cannot be read: {error}"))
    owned = {file for item in items if isinstance(item, Package) for file in item.files}
    name = f"other files in {root}" if items else str(root)
    rest = [file for file in _walk(root, items) if file not in owned]
    items += [file for file in rest if file.suffix.lower() == ".whl"]
    loose = from_files(root, rest)
    return [*items, Package(name, root, tuple(rest))] if loose.binaries or loose.errors else items


def _sites(prefix: Path) -> list[Path]:
    found = [it for pattern in (*_SITES, *_SITES_OF_DEBIAN) for it in sorted(prefix.glob(pattern))]
    settings = read_text(file) if (file := prefix / "pyvenv.cfg").is_file() else ""
    home = re.search(r"(?m)^home\s*=\s*(.+)", settings)
    if home and re.search(r"(?im)^include-system-site-packages\s*=\s*true", settings):
        found += _sites(Path(home[1])) or _sites(Path(home[1]).parent)
    return found


def environment(place: Path | None) -> list[Item]:
    """The packages of an environment, by its folder or interpreter. None is the active one."""
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if place is None and not active:
        folders = [
            *site.getsitepackages(),
            *[site.getusersitepackages()] * bool(site.ENABLE_USER_SITE),
        ]
        sites = [Path(folder) for folder in folders if Path(folder).is_dir()]
    elif not (place := place or Path(active or "")).exists():
        raise UsageError(f"{place}: No such file or directory")
    elif place.is_dir():
        sites = _sites(place) or [place] * any(place.glob("*.dist-info"))
    else:
        sites = _sites(place.absolute().parent) or _sites(place.absolute().parent.parent)
    if not sites:
        raise UsageError(f"{place or sys.prefix} is not an environment: it has no site-packages.")
    return [item for root in dict.fromkeys(map(Path.resolve, sites)) for item in _contents(root)]


def folder(root: Path) -> list[Item]:
    """Each wheel and installed package under a folder, and its other binaries as one."""
    is_environment = (root / "pyvenv.cfg").is_file() or (root / "conda-meta").is_dir()
    return environment(root) if is_environment else _contents(root)
