"""Reads ELF files. Big tables are read as arrays, as torch has a million rows in them."""

from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simdwheel.verify.binary.arrays import Ints, ints, joined
from simdwheel.verify.binary.formats import elf_spec as spec
from simdwheel.verify.binary.formats.ehframe import function_ranges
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

_ARCHES = {(62, 2): "x86_64", (3, 1): "i686", (183, 2): "aarch64"}
_FOREIGN = {8: "mips", 20: "ppc", 21: "ppc64", 22: "s390x", 40: "arm", 243: "riscv"}
_ACCELERATORS = {190: "CUDA", 205: "Intel GPU", 224: "AMD GPU", 247: "BPF"}
# Relocation types: relative, ifunc, and those that name a symbol.
_RELOCATIONS = {
    "x86_64": (
        spec.R_X86_64_RELATIVE,
        spec.R_X86_64_IRELATIVE,
        (spec.R_X86_64_64, spec.R_X86_64_GLOB_DAT, spec.R_X86_64_JUMP_SLOT),
    ),
    "i686": (
        spec.R_386_RELATIVE,
        spec.R_386_IRELATIVE,
        (spec.R_386_32, spec.R_386_GLOB_DAT, spec.R_386_JMP_SLOT),
    ),
    "aarch64": (
        spec.R_AARCH64_RELATIVE,
        spec.R_AARCH64_IRELATIVE,
        (spec.R_AARCH64_ABS64, spec.R_AARCH64_GLOB_DAT, spec.R_AARCH64_JUMP_SLOT),
    ),
}
_SYMBOL = {
    8: np.dtype("<u4,u1,u1,<u2,<i8,<i8"),
    4: np.dtype("<u4,<u4,<u4,u1,u1,<u2"),
}
_SYMBOL_FIELDS = {
    8: ("name", "info", "other", "section", "value", "size"),
    4: ("name", "value", "size", "info", "other", "section"),
}


class _Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    stored: int
    size: int


class _Header(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


def _arch(blob: Blob) -> str:
    bits, order = blob.unpack("BB", 4)
    kind, machine = blob.unpack(">HH" if order == 2 else "HH", 16)
    if machine in _ACCELERATORS:
        raise NotForCpuError(f"it holds {_ACCELERATORS[machine]} code")
    if kind in (spec.ET_REL, spec.ET_CORE):
        raise NotForCpuError("it is not a linked library or program")
    if kind not in (spec.ET_EXEC, spec.ET_DYN) or bits not in (1, 2) or order not in (1, 2):
        raise FormatError("it is corrupt: its ELF header is not valid")
    if order == 2 or (machine, bits) not in _ARCHES:
        raise ForeignError(_FOREIGN.get(machine, f"ELF machine {machine}"))
    return _ARCHES[machine, bits]


class _Elf:
    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        arch = _arch(blob)
        self.word = 4 if arch == "i686" else 8
        layout = "HHIQQQIHHHHHH" if self.word == 8 else "HHIIIIIHHHHHH"
        kind, _, _, self.entry, segments, headers, _, _, *counts = blob.unpack(layout, 16)
        self.segments = [self._segment(segments + at * counts[0]) for at in range(counts[1])]
        layout = "IIQQQQI" if self.word == 8 else "IIIIIII"
        self.headers = [
            _Header(*blob.unpack(layout, headers + at * counts[2])) for at in range(counts[3])
        ]
        names = self.headers[counts[4]].offset if counts[4] < len(self.headers) else len(blob)
        self.named = {blob.text(names + header.name): header for header in self.headers}
        if (text := self.named.get(".text")) and text.kind == spec.SHT_NOBITS:
            raise NotForCpuError("it holds only debugging data")
        self.loaded = Image("elf", arch, blob, self._segments_as_sections())
        self.image = Image("elf", arch, blob, self._sections(), absolute=kind == spec.ET_EXEC)
        self.tags = self._dynamic_tags()

    def _segment(self, at: int) -> _Segment:
        if self.word == 8:
            return _Segment(*self.blob.unpack("IIQQ8xQQ", at))
        kind, offset, address, stored, size, flags = self.blob.unpack("III4xIII", at)
        return _Segment(kind, flags, offset, address, stored, size)

    def _segments_as_sections(self) -> list[Section]:
        loads = [segment for segment in self.segments if segment.kind == spec.PT_LOAD]
        if not loads:
            raise FormatError("it is corrupt: it has nothing to load")
        return [
            Section(
                s.address,
                s.size,
                s.offset,
                min(s.stored, s.size),
                s.flags & spec.PF_X > 0,
                s.flags & spec.PF_W > 0,
            )
            for s in loads
        ]

    def _sections(self) -> list[Section]:
        slots = [self.named.get(name) for name in (".got", ".got.plt")]
        relro = [
            (s.address, s.address + s.size) for s in self.segments if s.kind == spec.PT_GNU_RELRO
        ]
        fixed = [self.named.get(".data.rel.ro")]
        fixed += [it for it in self.headers if any(a <= it.address < b for a, b in relro)]
        sections = [
            Section(
                header.address,
                header.size,
                header.offset,
                0 if header.kind == spec.SHT_NOBITS else header.size,
                header.flags & spec.SHF_EXECINSTR > 0,
                header.flags & spec.SHF_WRITE > 0 and header not in fixed,
                header in slots,
            )
            for header in self.headers
            if header.flags & spec.SHF_ALLOC and not header.flags & spec.SHF_TLS
        ]
        if not any(section.code for section in sections):
            return self.loaded.sections
        check_mapped(sections, self.loaded.sections)
        return sections

    def _dynamic_tags(self) -> dict[int, list[int]]:
        tags = defaultdict(list)
        for segment in self.segments:
            if segment.kind == spec.PT_DYNAMIC:
                count = segment.stored // (2 * self.word) * 2
                table = self.blob.array(f"<i{self.word}", segment.offset, count)
                for tag, value in table.reshape(-1, 2).tolist():
                    if not tag:
                        break
                    tags[tag].append(value)
        if spec.DT_ANDROID_REL in tags or spec.DT_ANDROID_RELA in tags:
            raise FormatError("its relocations are packed in Android's format, which is not read")
        return dict(tags)

    def psabi_level(self) -> int:
        """The level in the "x86 ISA needed" property, which glibc enforces from 2.33."""
        for segment in (it for it in self.segments if it.kind == spec.PT_GNU_PROPERTY):
            at = segment.offset + 16  # Past the note's header and its name, "GNU".
            while at + 12 <= segment.offset + segment.stored and self.image.arch != "aarch64":
                kind, size, levels = self.blob.unpack("III", at)
                if kind == spec.GNU_PROPERTY_X86_ISA_1_NEEDED:
                    return max(1, (levels & 15).bit_length())
                at += 8 + size + -size % self.word
        return 1

    def tag(self, tag: int) -> int:
        return self.tags.get(tag, [0])[0]

    def table(self, tag: int, size_tag: int, columns: int) -> NDArray[Any]:
        count = self.tag(size_tag) // (columns * self.word) * columns
        offset = self.loaded.offset_of(self.tag(tag)) if count else 0
        return self.blob.array(f"<u{self.word}", offset, count).reshape(-1, columns)

    def symbol_table(self, offset: int, count: int) -> NDArray[Any]:
        kind = np.dtype(_SYMBOL[self.word].descr)
        kind.names = _SYMBOL_FIELDS[self.word]
        return self.blob.array(kind, offset, count)

    def _dynamic_symbol_count(self) -> int:
        for header in self.headers:
            if header.kind == spec.SHT_DYNSYM:
                return header.size // _SYMBOL[self.word].itemsize
        if spec.DT_HASH in self.tags:
            return int(self.blob.unpack("II", self.loaded.offset_of(self.tag(spec.DT_HASH)))[1])
        at = self.loaded.offset_of(self.tag(spec.DT_GNU_HASH))
        buckets, first, bloom, _ = self.blob.unpack("IIII", at)
        at += 16 + bloom * self.word
        last = int(self.blob.array("<u4", at, buckets).max(initial=0))
        while last >= first and not self.blob.unpack("I", at + 4 * (buckets + last - first))[0] & 1:
            last += 1
        return int(max(last + 1, first))

    def dynamic_symbols(self) -> tuple[NDArray[Any], int]:
        if spec.DT_SYMTAB not in self.tags:
            return self.symbol_table(0, 0), 0
        offset = self.loaded.offset_of(self.tag(spec.DT_SYMTAB))
        table = self.symbol_table(offset, self._dynamic_symbol_count())
        return table, self.loaded.offset_of(self.tag(spec.DT_STRTAB))

    @cached_property
    def relocations(self) -> tuple[Ints, Ints, Ints, Ints]:
        """The slot, type, symbol and addend of each."""
        plt = (
            spec.DT_JMPREL,
            spec.DT_PLTRELSZ,
            3 if self.tag(spec.DT_PLTREL) == spec.DT_RELA else 2,
        )
        tables = [
            self.table(*it)
            for it in ((spec.DT_RELA, spec.DT_RELASZ, 3), (spec.DT_REL, spec.DT_RELSZ, 2), plt)
        ]
        slots, info = (joined(table[:, column] for table in tables) for column in (0, 1))
        shift = 32 if self.word == 8 else 8
        kinds, symbols = info & ((1 << shift) - 1), info >> shift & 0xFFFFFFFF
        addends = joined(
            table[:, 2] if table.shape[1] == 3 else self.image.words_at(joined([table[:, 0]]))
            for table in tables
        )
        if self.word == 4:
            # A lazy slot holds the address of its stub, which is no addend.
            addends[kinds == spec.R_386_JMP_SLOT] = 0
        return slots, kinds, symbols, addends

    def packed_slots(self) -> Ints:
        slots, at, bits = [], 0, self.word * 8 - 1
        for entry in self.table(spec.DT_RELR, spec.DT_RELRSZ, 1).ravel().tolist():
            if entry & 1:
                slots += [at + bit * self.word for bit in range(bits) if entry >> (bit + 1) & 1]
                at += bits * self.word
            else:
                slots.append(entry)
                at = entry + self.word
        return ints(slots)

    def unwind_table(self) -> tuple[int, int, int] | None:
        if header := self.named.get(".eh_frame"):
            return header.address, header.offset, header.size
        for segment in self.segments:
            if segment.kind == spec.PT_GNU_EH_FRAME:
                encoding, distance = self.blob.unpack("xBxxi", segment.offset)
                address = segment.address + 4 + distance
                if encoding == 0x1B and (home := self.loaded.section_at(address)):
                    size = home.address + home.stored - address
                    return address, self.loaded.offset_of(address), size
        return None


def _defined(table: NDArray[Any]) -> NDArray[Any]:
    kind = table["info"] & 0xF
    placed = (
        (table["section"] != 0) & (table["section"] < spec.SHN_LORESERVE) & (table["name"] != 0)
    )
    found: NDArray[Any] = table[placed & ((kind <= spec.STT_FUNC) | (kind == spec.STT_GNU_IFUNC))]
    return found


def _read_links(elf: _Elf, dynamic: NDArray[Any], strings: int) -> None:
    image, exported = elf.image, _defined(dynamic)

    def texts(tag: int) -> list[str]:
        return [elf.blob.text(strings + name) for name in elf.tags.get(tag, [])]

    image.needed, image.soname = texts(spec.DT_NEEDED), "".join(texts(spec.DT_SONAME)[:1])
    image.search_path = ":".join(texts(spec.DT_RUNPATH) or texts(spec.DT_RPATH)).split(":")
    pairs = zip(exported["name"].tolist(), exported["value"].tolist(), strict=True)
    image.exports = {elf.blob.text(strings + name): value for name, value in pairs}
    slots, kinds, indexes, _ = elf.relocations
    named = np.isin(kinds, _RELOCATIONS[image.arch][2])
    if named.any() and indexes[named].max() >= len(dynamic):
        raise FormatError("it is corrupt: a relocation names a symbol that does not exist")
    symbols = dynamic[indexes[named]]
    own = (symbols["section"] != 0) & (symbols["info"] & 0xF == spec.STT_FUNC)
    image.preemptible = Symbols(
        slots[named][own], names=symbols["name"][own].astype(np.int64) + strings
    )


def _read_symbols(elf: _Elf, dynamic: NDArray[Any], strings: int) -> None:
    exported = _defined(dynamic)
    tables = [(exported, strings)]
    for header in elf.headers:
        if header.kind == spec.SHT_SYMTAB and header.link < len(elf.headers):
            count = header.size // _SYMBOL[elf.word].itemsize
            table = _defined(elf.symbol_table(header.offset, count))
            # Local symbols without a type are labels within a function, or Arm's $x and $d.
            tables.append((table[table["info"] != 0], elf.headers[header.link].offset))
    elf.image.symbols = Symbols(
        joined(table["value"] for table, _ in tables),
        joined(table["size"] for table, _ in tables),
        joined(table["name"].astype(np.int64) + base for table, base in tables),
    )
    elf.image.resolvers = exported["value"][exported["info"] & 0xF == spec.STT_GNU_IFUNC].tolist()


def _read_pointers(elf: _Elf, dynamic: NDArray[Any], strings: int) -> None:
    image = elf.image
    relative, ifunc, symbolic = _RELOCATIONS[image.arch]
    slots, kinds, indexes, addends = elf.relocations
    plain = (kinds == relative) | (kinds == ifunc)
    image.resolvers += addends[kinds == ifunc].tolist()
    named = np.flatnonzero(np.isin(kinds, symbolic))
    symbols = dynamic[indexes[named]]
    own = symbols["section"] != 0
    foreign = symbols["name"][~own].tolist()
    names = {name: elf.blob.text(strings + name) for name in set(foreign)}
    image.imports = dict(
        zip(slots[named[~own]].tolist(), map(names.__getitem__, foreign), strict=True)
    )
    implicit = [elf.packed_slots()]
    if image.absolute:
        # A program at a fixed address has no relocations: any word may be a pointer.
        for section in image.sections:
            if not section.code and not section.slots:
                words = np.arange(section.address, section.address + section.stored, elf.word)
                implicit.append(words)
    image.set_pointers(
        joined([slots[plain], slots[named[own]], *implicit]),
        joined(
            [
                addends[plain],
                symbols["value"][own] + addends[named[own]],
                image.words_at(joined(implicit)),
            ]
        ),
    )


def _listed(elf: _Elf, single: int, array: int, size: int) -> list[int]:
    start = elf.tag(array)
    return elf.tags.get(single, []) + elf.image.pointers_in(start, start + elf.tag(size))


def _check_code_is_listed(elf: _Elf, dynamic: NDArray[Any], unwound: Ints) -> None:
    """The loader ignores sections, so it would run a function that they leave out."""
    image, functions = elf.image, _defined(dynamic)
    exported = functions["value"][functions["info"] & 0xF == spec.STT_FUNC].astype(np.int64)
    text = elf.named.get(".text")
    # Assembly may mark a table in another section as a function.
    places = joined([unwound, ints(image.initialisers), exported])
    places = places[~image.inside(places) | bool(text and not text.flags & spec.SHF_EXECINSTR)]
    if (elf.loaded.inside(places, code=True) & ~image.inside(places, code=True)).any():
        raise FormatError("it is corrupt: its sections leave out code that its segments load")


def read(blob: Blob, *, links_only: bool = False) -> Image:
    """The image of an ELF file. `links_only` stops after its imports and exports."""
    elf = _Elf(blob)
    image = elf.image
    dynamic, strings = elf.dynamic_symbols()
    _read_links(elf, dynamic, strings)
    interpreted = any(segment.kind == spec.PT_INTERP for segment in elf.segments)
    static = not image.needed and not image.soname and len(_defined(dynamic)) == 0
    image.program = elf.entry != 0 and (image.absolute or interpreted or static)
    if links_only:
        names = dynamic["name"][dynamic["section"] == 0].tolist()
        image.imports = {at: blob.text(strings + name) for at, name in enumerate(names)}
        return image
    image.psabi_level = elf.psabi_level()
    _read_symbols(elf, dynamic, strings)
    _read_pointers(elf, dynamic, strings)
    table = elf.unwind_table()
    starts, ends = function_ranges(blob, *table, elf.word) if table else (ints(), ints())
    image.set_functions(starts, ends)
    image.initialisers = (
        _listed(elf, spec.DT_INIT, spec.DT_INIT_ARRAY, spec.DT_INIT_ARRAYSZ)
        + [elf.entry] * image.program
    )
    image.finalisers = _listed(elf, spec.DT_FINI, spec.DT_FINI_ARRAY, spec.DT_FINI_ARRAYSZ)
    _check_code_is_listed(elf, dynamic, joined([starts[ends > starts], ends[ends > starts] - 1]))
    if image.absolute:
        image.anchor = 0
    elif image.arch == "i686":
        got = elf.named.get(".got")
        image.anchor = elf.tag(spec.DT_PLTGOT) or (got.address + got.size if got else None)
    return image
