"""Reads the code at an address of a live process, which is the only place that JIT code is."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

_LONGEST_INSTRUCTION = 15


@dataclass(frozen=True)
class Site:
    """An instruction that ran. `file` is None for code made at run time."""

    pid: int
    address: int
    code: bytes = b""
    """Empty where the process had gone before it could be read."""
    file: str | None = None
    offset: int = 0


class Sample(NamedTuple):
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
                with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
                    code = os.pread(memory.fileno(), _LONGEST_INSTRUCTION, address)
                offset = address - mapping.addresses.start + mapping.offset
                return Site(pid, address, code, mapping.file, offset)
        return Site(pid, address)

    def site(self, pid: int, address: int) -> Site:
        """What lies at `address`."""
        if (pid, address) not in self._sites:
            self._sites[pid, address] = self._read(pid, address)
        return self._sites[pid, address]
