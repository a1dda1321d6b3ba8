"""Rewrites a built wheel so that it names its variant, as in `1.0+avx2`."""

import base64
import csv
import hashlib
import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from simdwheel import store, wheels
from simdwheel.builders.publish import guard
from simdwheel.errors import BuildError
from simdwheel.levels import Level

_EPOCH = (1980, 1, 1, 0, 0, 0)  # A fixed date, so that equal content gives an equal hash.
_SIGNATURES = ("RECORD", "RECORD.jws", "RECORD.p7s")


def stamped_version(version: str, variant: str) -> str:
    """The version with the variant as the last part of its local label."""
    parsed = Version(version)
    label = Version(f"0+{variant}").local
    if f".{parsed.local}".endswith(f".{label}"):
        return str(parsed)
    return f"{parsed}{'.' if parsed.local else '+'}{label}"


def _restamped(archive: zipfile.ZipFile, version: str) -> Iterator[tuple[str, int, bytes]]:
    """Each file's new name, mode and content, with the metadata last."""
    members = [member for member in archive.infolist() if not member.is_dir()]
    for member in sorted(members, key=lambda m: (".dist-info/" in m.filename, m.filename)):
        name, data = member.filename, archive.read(member)
        if found := re.fullmatch(r"([^/]+)-[^/-]+\.(dist-info|data)/(.+)", name):
            name = f"{found[1]}-{version}.{found[2]}/{found[3]}"
            if found[2] == "dist-info" and found[3] in _SIGNATURES:
                continue
            if found.group(2, 3) == ("dist-info", "METADATA"):
                data = re.sub(
                    rb"(?m)^Version:[^\r\n]*", f"Version: {version}".encode(), data, count=1
                )
        yield name, member.external_attr >> 16, data


def _add(archive: zipfile.ZipFile, name: str, mode: int, data: bytes) -> tuple[str, str, int]:
    member = zipfile.ZipInfo(name, _EPOCH)
    member.external_attr = (0o100755 if mode & 0o100 else 0o100644) << 16
    archive.writestr(member, data, zipfile.ZIP_DEFLATED)
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return name, f"sha256={digest}", len(data)


def stamp(wheel: Path, folder: Path, variant: str, guard_level: Level | None = None) -> Path:
    """Write the wheel into `folder`, with a local version, a new RECORD and perhaps a guard."""
    version = stamped_version(wheels.parse_name(wheel).version, variant)
    distribution, _, tags = wheel.name.split("-", 2)
    target = folder / f"{distribution}-{version}-{tags}"
    with (
        zipfile.ZipFile(wheel) as old,
        store.replacing(target) as scratch,
        zipfile.ZipFile(scratch, "w") as new,
    ):
        files = _restamped(old, version)
        if guard_level:
            files = guard.guarded(files, old.namelist(), distribution, guard_level)
        rows = [_add(new, *file) for file in files]
        metadata = [name for name, *_ in rows if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
        if len(metadata) != 1:
            raise BuildError(f"{wheel} is not a valid wheel: it needs one METADATA file.")
        record = metadata[0].replace("/METADATA", "/RECORD")
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows([*rows, (record, "", "")])
        _add(new, record, 0, text.getvalue().encode())
    return target
