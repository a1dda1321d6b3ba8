"""Reads Mach-O files, thin and universal."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from simdwheel.verify.binary.arrays import distinct, ints, joined
from simdwheel.verify.binary.formats import macho_spec as spec
from simdwheel.verify.binary.formats.image import (
    Blob,
    ForeignError,
    FormatError,
    Image,
    NotForCpuError,
    Section,
    Symbols,
    check_mapped,
)

_ARCHES = {0x01000007: "x86_64", 0x0100000C: "aarch64"}
_FOREIGN = {7: "32-bit macOS x86", 12: "arm", 18: "ppc", 0x01000012: "ppc64"}
_LIBRARIES = (spec.LC_LOAD_DYLIB, spec.LC_LOAD_WEAK_DYLIB, spec.LC_REEXPORT_DYLIB)
_ZERO_FILLED = (spec.S_ZEROFILL, spec.S_GB_ZEROFILL, spec.S_THREAD_LOCAL_ZEROFILL)
_SLOTS = (spec.S_NON_LAZY_SYMBOL_POINTERS, spec.S_LAZY_SYMBOL_POINTERS)
_CODE = spec.S_ATTR_PURE_INSTRUCTIONS | spec.S_ATTR_SOME_INSTRUCTIONS
_SYMBOL = np.dtype([("name", "<u4"), ("type", "u1"), ("rest", "V3"), ("value", "<i8")])


class _Header(NamedTuple):
    address: int
    size: int
    offset: int
    flags: int
    first_symbol: int
    writable: bool

    @property
    def kind(self) -> int:
        return self.flags & 0xFF


def slices(blob: Blob) -> list[Blob]:
    """The file itself if it is thin, or else one part for each architecture."""
    magic, count = blob.unpack(">II", 0)
    if magic >> 1 != 0xCAFEBABE >> 1:
        return [blob]
    if not count:
        raise FormatError("it is corrupt: it is universal, yet holds no architecture")
    layout, size = (">8xQQ", 32) if magic & 1 else (">8xII", 20)
    places = [blob.unpack(layout, 8 + size * index) for index in range(count)]
    return [Blob(blob.part(offset, length, "an architecture")) for offset, length in places]


class _MachO:
    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        if bytes(blob.part(0, 7, "a header")) == b"!<arch>":
            raise NotForCpuError("it is a static library")
        big_endian = blob.view[0] == 0xFE
        cpu, kind, count = blob.unpack(">4xI4xII" if big_endian else "4xI4xII", 0)
        if kind in (spec.MH_OBJECT, spec.MH_DSYM):
            raise NotForCpuError("it is not a linked library or program")
        if cpu not in _ARCHES:
            raise ForeignError(_FOREIGN.get(cpu, f"Mach-O CPU {cpu:#x}"))
        self.commands: dict[int, list[int]] = defaultdict(list)
        at = 32
        for _ in range(count):
            command, size = blob.unpack("II", at)
            if size < 8:
                raise FormatError("it is corrupt: a load command has no size")
            self.commands[command & 0x7FFFFFFF].append(at)
            at += size
        self.segments: list[int] = []
        self.loaded: list[Section] = []
        self.headers: list[_Header] = []
        self.start = 0
        for at in self.commands[spec.LC_SEGMENT_64]:
            self._read_segment(at)
        if not self.headers:
            raise FormatError("it is corrupt: it has nothing to load")
        sections = [
            Section(
                header.address,
                header.size,
                header.offset,
                0 if header.kind in _ZERO_FILLED else header.size,
                header.flags & _CODE > 0,
                header.writable,
                header.kind in _SLOTS,
            )
            for header in self.headers
        ]
        check_mapped(sections, self.loaded)
        self.image = Image("macho", _ARCHES[cpu], blob, sections, program=kind == spec.MH_EXECUTE)
        self.pointers: dict[int, int] = {}

    def _read_segment(self, at: int) -> None:
        address, offset, stored, protection, count = self.blob.unpack("24xq8xQQ4xII", at)
        self.blob.part(offset, stored, "a segment")
        self.segments.append(address)
        self.loaded.append(Section(address, stored, offset, stored, False, False))
        if stored and not offset:
            self.start = address
        for index in range(count):
            name, *fields = self.blob.unpack("8s24xQQI12xII", at + 72 + 80 * index)
            self.headers.append(
                _Header._make((*fields, protection & 2 > 0 and name != b"__const\0"))
            )

    def fields(self, command: int, layout: str) -> Iterator[tuple[int, ...]]:
        return (self.blob.unpack(layout, at + 8) for at in self.commands[command])

    def library_names(self, *commands: int) -> list[str]:
        places = [at for command in commands for at in self.commands[command]]
        return [self.blob.text(at + self.blob.unpack("8xI", at)[0]) for at in places]

    def name(self, offset: int) -> str:
        return self.blob.text(offset).removeprefix("_")

    def bind(self, slot: int, name: str) -> None:
        if name in self.image.exports:
            self.pointers[slot] = self.image.exports[name]
        else:
            self.pointers.pop(slot, None)
            self.image.imports[slot] = name

    def read_symbols(self) -> list[str]:
        """Returns the names of the table's external symbols, with blanks for the others."""
        offset, count, strings = next(self.fields(spec.LC_SYMTAB, "III"), (0, 0, 0))
        table = self.blob.array(_SYMBOL, offset, count)
        places = table["name"].astype(np.int64) + strings
        defined = table["type"] & 0xEE == 0x0E
        values = table["value"][defined]
        self.image.symbols = Symbols(values, np.zeros_like(values), places[defined])
        names = [""] * count
        for index in np.flatnonzero(table["type"] & 0xE1 == 1).tolist():
            names[index] = self.name(int(places[index]))
            if defined[index]:
                self.image.exports[names[index]] = int(table["value"][index])
        return names

    def _opcodes(self, at: int, size: int, binding: bool) -> Iterator[tuple[int, str]]:
        """The slots, and names, that a program of dyld's rebase or bind opcodes visits."""
        end, slot, name = at + size, 0, ""
        self.blob.part(at, size)
        # Opcodes by their number of operands; the others have none.
        one, two = ((2, 6, 7, 8, 10), 12) if binding else ((2, 3, 6, 7), 8)
        budget = len(self.blob) // 4
        while at < end:
            opcode, small = divmod(self.blob.view[at], 16)
            first, at = self.blob.leb128(at + 1) if opcode in (*one, two) else (0, at + 1)
            second, at = self.blob.leb128(at) if opcode == two else (0, at)
            if opcode == (7 if binding else 2):
                slot = self.segments[small] + first
                continue
            if binding and opcode == 4:
                name = self.name(at)
                at += len(self.blob.text(at).encode()) + 1
                continue
            # How many slots the opcode visits, and how far it moves after each or without any.
            if binding:
                moves = {8: (0, first), 9: (1, 8), 10: (1, first + 8), 11: (1, 8 * small + 8)}
            else:
                moves = {3: (0, first), 4: (0, 8 * small), 5: (small, 8), 6: (first, 8)}
                moves[7] = (1, first + 8)
            count, step = (first, second + 8) if opcode == two else moves.get(opcode, (0, 0))
            if (budget := budget - count) < 0:
                raise FormatError("it is corrupt: it has more pointers than bytes")
            yield from ((slot + step * index, name) for index in range(count))
            slot = (slot + step * max(count, 1)) % (1 << 64)

    def read_opcodes(self) -> None:
        for rebase, rebase_size, *binds in self.fields(spec.LC_DYLD_INFO, "6I"):
            slots = ints(slot for slot, _ in self._opcodes(rebase, rebase_size, binding=False))
            self.pointers |= zip(slots.tolist(), self.image.words_at(slots).tolist(), strict=True)
            for at, size in (binds[:2], binds[2:]):
                for slot, name in self._opcodes(at, size, binding=True):
                    self.bind(slot, name)

    def read_chains(self) -> None:
        for (at,) in self.fields(spec.LC_DYLD_CHAINED_FIXUPS, "I"):
            starts, imports, strings, count, style = self.blob.unpack("4x5I", at)
            width = {1: 1, 2: 2, 3: 4}[style]
            table = self.blob.array("<u4", at + imports, count * width).reshape(-1, width)
            offsets = table[:, 1] if style == 3 else table[:, 0] >> 9
            names = [self.name(at + strings + offset) for offset in offsets.tolist()]
            segments = self.blob.array(
                "<u4", at + starts + 4, self.blob.unpack("I", at + starts)[0]
            )
            for segment in filter(None, segments.tolist()):
                self._read_segment_chains(at + starts + segment, names)

    def _read_segment_chains(self, at: int, names: list[str]) -> None:
        page_size, style, offset, pages = self.blob.unpack("4xHHQ4xH", at)
        if style not in (spec.DYLD_CHAINED_PTR_64, spec.DYLD_CHAINED_PTR_64_OFFSET):
            raise FormatError(f"its pointers are chained in format {style}, which is not read")
        bias = self.start if style == spec.DYLD_CHAINED_PTR_64_OFFSET else 0
        for page, first in enumerate(self.blob.array("<u2", at + 22, pages).tolist()):
            slot, step = self.start + offset + page * page_size + first, first != 0xFFFF
            while step:
                (value,) = self.blob.unpack("Q", self.image.offset_of(slot))
                if value >> 63:
                    self.bind(slot, names[value & 0xFFFFFF])
                else:
                    self.pointers[slot] = bias + (value & 0xFFFFFFFFF)
                step = value >> 51 & 0xFFF
                slot += 4 * step

    def read_slots(self, names: list[str]) -> None:
        for offset, count in self.fields(spec.LC_DYSYMTAB, "48xII"):
            table = self.blob.array("<u4", offset, count)
            for header in self.headers:
                if header.kind in _SLOTS:
                    indexes = table[header.first_symbol :][: header.size // 8].tolist()
                    for at, index in enumerate(indexes):
                        if index < len(names) and names[index]:
                            self.bind(header.address + 8 * at, names[index])

    def read_functions(self) -> None:
        found = []
        for at, size in self.fields(spec.LC_FUNCTION_STARTS, "II"):
            address, end = self.start, at + size
            while at < end and self.blob.unpack("B", at)[0]:
                distance, at = self.blob.leb128(at)
                found.append(address := address + distance)
        code = [section for section in self.image.sections if section.code]
        starts = ints(found)
        starts = starts[self.image.inside(starts, code=True)]
        limits = distinct(joined([starts, ints(it.address + it.size for it in code)]))
        self.image.set_functions(starts, limits[np.searchsorted(limits, starts, "right")])
        for at, size in self.fields(spec.LC_DATA_IN_CODE, "II"):
            for offset, length, _ in self.blob.array("<u4,<u2,<u2", at, size // 8).tolist():
                self.image.tables.append((self.start + offset, self.start + offset + length))

    def read_entries(self) -> None:
        image = self.image
        for header in self.headers:
            if header.kind in (spec.S_MOD_INIT_FUNC_POINTERS, spec.S_MOD_TERM_FUNC_POINTERS):
                found = (
                    image.initialisers
                    if header.kind == spec.S_MOD_INIT_FUNC_POINTERS
                    else image.finalisers
                )
                found += image.pointers_in(header.address, header.address + header.size)
            elif header.kind == spec.S_INIT_FUNC_OFFSETS:
                offsets = self.blob.array("<u4", header.offset, header.size // 4).tolist()
                image.initialisers += [self.start + offset for offset in offsets]
        image.initialisers += [self.start + entry for (entry,) in self.fields(spec.LC_MAIN, "I")]


def read(blob: Blob, *, links_only: bool = False) -> Image:
    """The image of a thin Mach-O file. `links_only` stops after its imports and exports."""
    macho = _MachO(blob)
    image = macho.image
    image.needed = macho.library_names(*_LIBRARIES)
    image.search_path = macho.library_names(spec.LC_RPATH)
    image.soname = next(iter(macho.library_names(spec.LC_ID_DYLIB)), "")
    names = macho.read_symbols()
    if links_only:
        image.imports = dict(enumerate(set(names) - set(image.exports) - {""}))
        return image
    macho.read_opcodes()
    macho.read_chains()
    macho.read_slots(names)
    image.set_pointers(ints(macho.pointers), ints(macho.pointers.values()))
    macho.read_functions()
    macho.read_entries()
    return image
