"""A linked binary, as the loader would see it, whatever its file format."""

import struct
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from simdwheel.verify.binary.arrays import Bools, Bytes, Ints, ints, within

_LONGEST_NAME = 8192


class FormatError(Exception):
    """The file breaks the rules of its format."""


class ForeignError(Exception):
    """The file is for a processor that cannot be audited. The message is its name."""


class NotForCpuError(Exception):
    """No CPU loads the file as it is: GPU code, an object file, or debugging data."""


class Blob:
    """A file's bytes. Every read is checked against its end."""

    def __init__(self, view: memoryview) -> None:
        self.view = view
        self.bytes: Bytes = np.frombuffer(view, np.uint8)

    def __len__(self) -> int:
        return len(self.view)

    def part(self, offset: int, size: int, what: str = "a table") -> memoryview:
        """`size` bytes, without a copy."""
        if offset < 0 or size < 0 or offset + size > len(self):
            raise FormatError(f"it is truncated or corrupt: {what} lies past the end of the file")
        return self.view[offset : offset + size]

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        """Little-endian fields, unless the layout says otherwise."""
        layout = layout if layout[0] == ">" else "<" + layout
        return struct.unpack(layout, self.part(offset, struct.calcsize(layout), "a header"))

    def array(self, kind: DTypeLike, offset: int, count: int) -> NDArray[Any]:
        """A table, without a copy."""
        return np.frombuffer(self.part(offset, count * np.dtype(kind).itemsize), kind)

    def gather(self, kind: str, offsets: Ints) -> Ints:
        """The integers at unaligned offsets."""
        size = np.dtype(kind).itemsize
        if len(offsets) and (offsets.min() < 0 or offsets.max() + size > len(self)):
            raise FormatError("it is truncated or corrupt: a table points outside the file")
        every: NDArray[Any] = np.ndarray(max(len(self) - size + 1, 0), kind, self.view, 0, (1,))
        return every[offsets].astype(np.int64)

    def text(self, offset: int) -> str:
        """A string that ends with a zero byte."""
        name, ended, _ = bytes(self.view[offset : offset + 128]).partition(b"\0")
        if not ended:
            name = bytes(self.view[offset : offset + _LONGEST_NAME]).partition(b"\0")[0]
        return name.decode(errors="replace")

    def leb128(self, offset: int) -> tuple[int, int]:
        """An unsigned number of variable length, and the offset after it."""
        value = 0
        for count, byte in enumerate(self.view[offset : offset + 10]):
            value |= (byte & 0x7F) << (7 * count)
            if byte < 0x80:
                return value, offset + count + 1
        raise FormatError("it is truncated or corrupt: a number has no end")


@dataclass(frozen=True, order=True)
class Section:
    """A range of memory. `stored` bytes of it come from the file, at `offset`."""

    address: int
    size: int
    offset: int
    stored: int
    code: bool = False
    writable: bool = False
    """Whether code can write there once the loader has finished."""
    slots: bool = False
    """Whether it is a table of unrelated pointers that the linker made, such as the GOT."""


@dataclass(frozen=True)
class Symbols:
    """Named addresses. Names stay in the file, at the offsets in `names`, until they are needed."""

    addresses: Ints = field(default_factory=ints)
    sizes: Ints = field(default_factory=ints)
    names: Ints = field(default_factory=ints)


@dataclass
class Image:
    """Everything that the audit needs to know of one binary of one architecture."""

    format: str
    arch: str
    blob: Blob
    sections: list[Section]
    starts: Ints = field(default_factory=ints)
    ends: Ints = field(default_factory=ints)
    """With `starts`, the functions that the unwind table knows, in order."""
    symbols: Symbols = field(default_factory=Symbols)
    slots: Ints = field(default_factory=ints)
    targets: Ints = field(default_factory=ints)
    """With `slots`, each place that holds a pointer after loading, and where it points."""
    imports: dict[int, str] = field(default_factory=dict)
    """The slots that the loader fills from other libraries."""
    exports: dict[str, int] = field(default_factory=dict)
    preemptible: Symbols = field(default_factory=Symbols)
    """The slots that the loader fills with its own functions, unless it finds their names first."""
    initialisers: list[int] = field(default_factory=list)
    finalisers: list[int] = field(default_factory=list)
    resolvers: list[int] = field(default_factory=list)
    """The functions that the loader calls to choose among versions of another (ifunc)."""
    program: bool = False
    psabi_level: int = 1
    """The x86-64 level, from 1 to 4, below which the loader refuses it."""
    soname: str = ""
    needed: list[str] = field(default_factory=list)
    search_path: list[str] = field(default_factory=list)
    """The folders in which the loader looks for those."""
    anchor: int | None = None
    """The address to which code adds 32-bit displacements, where it is not relative to itself."""
    base: int = 0
    """What the file adds to the addresses that it stores."""
    absolute: bool = False
    """Whether code holds addresses as plain constants."""
    tables: list[tuple[int, int]] = field(default_factory=list)
    """Ranges of data within code, where the format records them."""

    def __post_init__(self) -> None:
        self.sections = sorted(section for section in self.sections if section.size)
        for section in self.sections:
            if section.stored:
                self.blob.part(section.offset, section.stored, "a section")
            if not 0 <= section.address < section.address + section.size < 1 << 62:
                raise FormatError("it is corrupt: a section has an impossible address")
        if sum(section.stored for section in self.sections if section.code) > len(self.blob):
            raise FormatError("it is corrupt: its sections of code overlap")
        self._addresses = [section.address for section in self.sections]

    @property
    def word(self) -> int:
        """The size of a pointer."""
        return 4 if self.arch == "i686" else 8

    def section_at(self, address: int) -> Section | None:
        """The section that holds an address."""
        at = bisect_right(self._addresses, address) - 1
        section = self.sections[at] if at >= 0 else None
        return section if section and address < section.address + section.size else None

    def offset_of(self, address: int) -> int:
        """Where an address that a header gave lies in the file."""
        section = self.section_at(address)
        if section is None or address >= section.address + section.stored:
            raise FormatError(f"it is corrupt: no section holds address {address:#x}")
        return section.offset + address - section.address

    def view(self, address: int, size: int) -> memoryview:
        """Up to `size` bytes: fewer at the end of a section, and none outside."""
        if (section := self.section_at(address)) is None:
            return self.blob.view[:0]
        start = address - section.address
        end = min(start + size, section.stored)
        return self.blob.view[section.offset + start : section.offset + end]

    def read(self, address: int, size: int) -> bytes:
        """A copy of `view`."""
        return bytes(self.view(address, size))

    def words_at(self, addresses: Ints, kind: str = "") -> Ints:
        """The pointer-sized values that the file holds at some addresses, or 0."""
        kind = kind or f"<u{self.word}"
        values = np.zeros(len(addresses), np.int64)
        for section in self.sections:
            last = section.address + section.stored - np.dtype(kind).itemsize
            here = np.flatnonzero((addresses >= section.address) & (addresses <= last))
            if len(here):
                offsets = addresses[here] + (section.offset - section.address)
                values[here] = self.blob.gather(kind, offsets)
        return values

    def inside(self, addresses: Ints, *, code: bool | None = None) -> Bools:
        """For each address, whether it lies in a section: any, of code, or of data."""
        chosen = [section for section in self.sections if code in (None, section.code)]
        starts = ints(section.address for section in chosen)
        return within(addresses, starts, starts + ints(section.size for section in chosen))

    def set_pointers(self, slots: Ints, targets: Ints) -> None:
        """Record the pointers that lead somewhere, in order."""
        keep = np.flatnonzero(self.inside(targets) & self.inside(slots))
        order = keep[np.argsort(slots[keep], kind="stable")]
        self.slots, self.targets = slots[order], targets[order]

    def preemptible_names(self) -> dict[int, str]:
        """The name for each of the `preemptible` slots."""
        places = self.preemptible.names.tolist()
        names = {it: self.blob.text(it) for it in set(places)}
        return dict(
            zip(self.preemptible.addresses.tolist(), map(names.__getitem__, places), strict=True)
        )

    def preempt(self, names: frozenset[str]) -> None:
        """Take some of its own functions from another binary."""
        taken = {slot: it for slot, it in self.preemptible_names().items() if it in names}
        keep = ~np.isin(self.slots, ints(taken))
        self.slots, self.targets = self.slots[keep], self.targets[keep]
        self.imports |= taken

    def set_functions(self, starts: Ints, ends: Ints) -> None:
        """Record the functions that lie in code, in order."""
        keep = np.flatnonzero(self.inside(starts, code=True) & (ends > starts))
        order = keep[np.argsort(starts[keep], kind="stable")]
        self.starts, self.ends = starts[order], ends[order]

    def pointers_in(self, start: int, end: int) -> list[int]:
        """Where the pointers stored in a range lead."""
        first, last = self.slots.searchsorted((start, end))
        found: list[int] = self.targets[first:last].tolist()
        return found

    @cached_property
    def _by_address(self) -> tuple[Ints, Ints]:
        order = np.argsort(self.symbols.addresses, kind="stable")
        return self.symbols.addresses[order], self.symbols.names[order]

    def name_at(self, address: int) -> str | None:
        """The symbol that starts at an address, as the linker spelt it."""
        addresses, names = self._by_address
        at = int(addresses.searchsorted(address))
        if at == len(addresses) or addresses[at] != address:
            return None
        name = self.blob.text(int(names[at]))
        return name.removeprefix("_") if self.format == "macho" else name


def check_mapped(sections: Iterable[Section], segments: Sequence[Section]) -> None:
    """Refuse sections that show other bytes than the loader, which reads only segments, maps."""
    for section in (it for it in sections if it.stored or (it.code and it.size)):
        if not any(
            it.address <= section.address <= it.address + it.stored - section.stored
            and it.address - it.offset == section.address - section.offset
            and section.stored == section.size
            for it in segments
        ):
            raise FormatError("it is corrupt: its sections and its segments disagree")
