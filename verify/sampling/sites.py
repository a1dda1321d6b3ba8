"""Reads the code at an address of a live process, which is the only place that JIT code is."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

_BYTES_BEFORE, _BYTES_AFTER = 96, 64


@dataclass(frozen=True)
class Site:
    """An instruction that ran. `file` is None for code made at run time."""

    pid: int
    address: int
    code: bytes = b""
    """Empty where the process had gone before it could be read."""
    file: str | None = None
    offset: int = 0
    before: bytes = b""


class TimedSite(NamedTuple):
    """Where a thread was, at a moment of `time.monotonic`."""

    time: float
    site: Site


class _Mapping(NamedTuple):
    addresses: range
    offset: int
    file: str | None


def _mappings(pid: int) -> list[_Mapping]:
    found = []
    for line in os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes()).split("\n")[:-1]:
        span, permissions, offset, _, _, *rest = line.split(None, 5)
        if "x" in permissions:
            start, end = (int(edge, 16) for edge in span.split("-"))
            name = rest[0] if rest else ""
            backed = name == "[vdso]" or (name[:1] == "/" and not name.startswith("/memfd:"))
            found.append(_Mapping(range(start, end), int(offset, 16), name if backed else None))
    return found


class CodeReader:
    """Finds sites, and remembers them."""

    def __init__(self) -> None:
        self._sites: dict[tuple[int, int], Site] = {}
        self._maps: dict[int, list[_Mapping]] = {}

    def _mapping(self, pid: int, address: int) -> _Mapping | None:
        return next((each for each in self._maps.get(pid, ()) if address in each.addresses), None)

    def _read(self, pid: int, address: int) -> Site:
        with suppress(OSError, OverflowError):
            if not self._mapping(pid, address):
                self._maps[pid] = _mappings(pid)
            if mapping := self._mapping(pid, address):
                inside = address - mapping.addresses.start
                back = min(inside, _BYTES_BEFORE)
                with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
                    data = os.pread(memory.fileno(), back + _BYTES_AFTER, address - back)
                offset = mapping.offset + inside
                return Site(pid, address, data[back:], mapping.file, offset, data[:back])
        return Site(pid, address)

    def site(self, pid: int, address: int) -> Site:
        """What lies at `address`."""
        if (pid, address) not in self._sites:
            self._sites[pid, address] = self._read(pid, address)
        return self._sites[pid, address]


class JitNames:
    """The names that oneDNN gives its generated code, which it lists where perf would look."""

    def __init__(self) -> None:
        self._files: dict[int, Path] = {}
        self._names: dict[int, list[tuple[range, str]]] = {}

    def expect(self, *pids: int) -> None:
        """These processes may write a list, which `close` will delete."""
        self._files |= {pid: Path(f"/tmp/perf-{pid}.map") for pid in pids}

    def name(self, site: Site) -> str | None:
        """The latest name for an address, as those of freed code are used again."""
        if site.pid not in self._names:
            known = self._names[site.pid] = []
            with suppress(OSError, ValueError):
                for line in self._files[site.pid].read_text("utf-8", "replace").splitlines():
                    start, size, name = line.split(None, 2)
                    addresses = range(int(start, 16), int(start, 16) + int(size, 16))
                    # Each kernel that one generator makes gets a serial number.
                    known.append((addresses, re.sub(r"\.\d+$", "", name)))
        return next((name for at, name in self._names[site.pid][::-1] if site.address in at), None)

    def close(self) -> None:
        """Delete the lists."""
        for file in self._files.values():
            with suppress(OSError):
                file.unlink()
