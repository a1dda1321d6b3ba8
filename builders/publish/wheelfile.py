"""Reads a wheel's members under a new version, and writes members as a wheel."""

import base64
import csv
import hashlib
import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from simdwheel import store
from simdwheel.errors import BuildError, UnverifiableError

File = tuple[str, int, bytes]
"""A member's name, mode and content."""

_EPOCH = (1980, 1, 1, 0, 0, 0)  # A fixed date, so that equal content gives an equal hash.
_SIGNATURES = ("RECORD", "RECORD.jws", "RECORD.p7s")
_DATA_PREFIX = re.compile(r"^[^/]+\.data/(?:plat|pure)lib/")


def installed_path(name: str) -> PurePosixPath:
    """Where a member lies under site-packages."""
    return PurePosixPath(_DATA_PREFIX.sub("", name))


def renamed(wheel: Path, version: str) -> str:
    """The wheel's file name with another version."""
    distribution, _, tags = wheel.name.split("-", 2)
    return f"{distribution}-{version}-{tags}"


def read(wheel: Path, version: str) -> Iterator[File]:
    """The members, as those of another version, and less RECORD."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            for member in sorted(members, key=lambda m: (".dist-info/" in m.filename, m.filename)):
                name, data = member.filename, archive.read(member)
                if found := re.fullmatch(r"([^/]+)-[^/-]+\.(dist-info|data)/(.+)", name):
                    name = f"{found[1]}-{version}.{found[2]}/{found[3]}"
                    if found[2] == "dist-info" and found[3] in _SIGNATURES:
                        continue
                    if found.group(2, 3) == ("dist-info", "METADATA"):
                        line = f"Version: {version}".encode()
                        data = re.sub(rb"(?m)^Version:[^\r\n]*", line, data, count=1)
                yield name, member.external_attr >> 16, data
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UnverifiableError(f"{wheel} is not a readable wheel: {error}") from error


def info_folder(names: Iterable[str]) -> str:
    """The wheel's .dist-info folder."""
    found = [name for name in names if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
    if len(found) != 1:
        raise BuildError("It is not a valid wheel: it needs one METADATA file.")
    return found[0].partition("/")[0]


def _add(archive: zipfile.ZipFile, name: str, mode: int, data: bytes) -> tuple[str, str, int]:
    member = zipfile.ZipInfo(name, _EPOCH)
    member.external_attr = (0o100755 if mode & 0o100 else 0o100644) << 16
    archive.writestr(member, data, zipfile.ZIP_DEFLATED)
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return name, f"sha256={digest}", len(data)


def write(target: Path, files: Iterable[File]) -> Path:
    """Write a wheel, with its RECORD."""
    with store.replacing(target) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        rows = [_add(archive, *file) for file in files]
        record = f"{info_folder(name for name, *_ in rows)}/RECORD"
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows([*rows, (record, "", "")])
        _add(archive, record, 0, text.getvalue().encode())
    return target
