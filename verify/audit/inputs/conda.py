"""Reads a conda package, in either of its formats."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from simdwheel.errors import UnverifiableError
from simdwheel.verify.audit.inputs import archive, tars
from simdwheel.verify.audit.inputs.contents import LARGEST_SOURCE, Contents
from simdwheel.verify.audit.inputs.owners import as_in_a_wheel


def _members(path: Path, scratch: Path) -> Iterator[tars.Member]:
    """A .conda file is a zip of two tars, one with `info/` and one with the rest."""
    with path.open("rb") as file:
        if path.suffix.lower() != ".conda":
            yield from tars.members(file, path.stat().st_size)
            return
        outer, listed = archive.open_zip(file)
        for member in (it for it in listed if re.fullmatch(r".*\.tar(\.\w+)?", it.filename)):
            with (scratch / "tar").open("w+b") as inner:
                try:
                    inner.writelines(archive.chunks_of(outer, file, member))
                except archive.DAMAGE as error:
                    raise UnverifiableError(f"{member.filename} is corrupt: {error}") from error
                inner.seek(0)
                yield from tars.members(inner, member.compress_size)


def _listed(info: dict[str, bytes]) -> set[str]:
    if "info/paths.json" not in info:
        return set(info.get("info/files", b"").decode(errors="replace").splitlines())
    try:
        return {str(it["_path"]) for it in json.loads(info["info/paths.json"])["paths"]}
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise UnverifiableError("its info/paths.json is damaged") from error


def unpack(path: Path, scratch: Path, progress: Callable[[str], None]) -> Contents:
    """Write its binaries to `scratch`, under numbers and never their own names."""
    contents, seen, info = Contents(), set(), {}
    for number, (name, header, chunks) in enumerate(_members(path, scratch)):
        progress(f"unpacking {name}")
        seen.add(name)
        if name in ("info/paths.json", "info/files") and header.size <= 16 * LARGEST_SOURCE:
            info[name] = b"".join(chunks)
        elif header.isreg() and not name.startswith("info/"):
            archive.take(as_in_a_wheel(name), chunks, scratch / str(number), contents)
    if "info/index.json" not in seen:
        raise UnverifiableError("it is not a conda package: it has no info/index.json")
    if missing := sorted(_listed(info) - seen):
        raise UnverifiableError(f"it is truncated or corrupt: {missing[0]} is listed, but missing")
    contents.binaries = dict(sorted(contents.binaries.items()))
    return contents
