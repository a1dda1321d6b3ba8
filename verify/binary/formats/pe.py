"""Reads Windows DLLs and programs. Addresses are relative to the image base."""

import numpy as np

from simdwheel.verify.binary.arrays import Ints, ints, joined
from simdwheel.verify.binary.formats import pe_spec as spec
from simdwheel.verify.binary.formats.image import (
    Blob,
    ForeignError,
    FormatError,
    Image,
    Section,
    Symbols,
)

_ARCHES = {0x8664: "x86_64", 0x14C: "i686", 0xAA64: "aarch64"}
_FOREIGN = {0x1C0: "arm", 0x1C4: "arm", 0x200: "ia64"}
_POINTERS = (spec.IMAGE_REL_BASED_HIGHLOW, spec.IMAGE_REL_BASED_DIR64)
_MOST_IMPORTS = 1 << 20


class _Pe:
    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        header = blob.unpack("I", 0x3C)[0] + 4
        machine, count, optional_size, flags = blob.unpack("HH12xHH", header)
        if machine not in _ARCHES:
            raise ForeignError(_FOREIGN.get(machine, f"PE machine {machine:#x}"))
        optional = header + 20
        magic, self.entry = blob.unpack("H14xI", optional)
        wide = machine != spec.IMAGE_FILE_MACHINE_I386
        if magic != (
            spec.IMAGE_NT_OPTIONAL_HDR64_MAGIC if wide else spec.IMAGE_NT_OPTIONAL_HDR32_MAGIC
        ):
            raise FormatError("it is corrupt: its PE header is not valid")
        self.base: int = blob.unpack("q" if wide else "4xI", optional + 24)[0]
        at = optional + (108 if wide else 92)
        listed = min(blob.unpack("I", at)[0], 16)
        self.directories = [blob.unpack("II", at + 4 + 8 * index) for index in range(listed)]
        self.directories += [(0, 0)] * (16 - listed)
        sections = [self._section(optional + optional_size + 40 * index) for index in range(count)]
        self.image = Image(
            "pe", _ARCHES[machine], blob, sections, program=not flags & spec.IMAGE_FILE_DLL
        )

    def _section(self, at: int) -> Section:
        size, address, stored, offset, flags = self.blob.unpack("8xIIII12xI", at)
        size = size or stored
        return Section(
            address,
            size,
            offset,
            min(stored, size),
            flags & spec.IMAGE_SCN_MEM_EXECUTE > 0,
            flags & spec.IMAGE_SCN_MEM_WRITE > 0,
        )

    def words(self, kind: str, address: int, count: int) -> Ints:
        offset = self.image.offset_of(address) if count else 0
        return self.blob.array(kind, offset, count).astype(np.int64)

    def text(self, address: int) -> str:
        return self.blob.text(self.image.offset_of(address))

    def read_imports(self) -> None:
        # Each kind of descriptor: its size, and the fields with the name, the names and the slots.
        for directory, size, fields in (
            (spec.IMAGE_DIRECTORY_ENTRY_IMPORT, 5, (3, 0, 4)),
            (spec.IMAGE_DIRECTORY_ENTRY_DELAY_IMPORT, 8, (1, 4, 3)),
        ):
            at = self.directories[directory][0]
            while at and (descriptor := self.words("<u4", at, size).tolist())[fields[0]]:
                library, names, slots = (descriptor[field] for field in fields)
                self.image.needed.append(self.text(library))
                self._read_names(names or slots, slots)
                at += 4 * size

    def _read_names(self, names: int, slots: int) -> None:
        word = self.image.word
        while entry := self.blob.unpack("q" if word == 8 else "i", self.image.offset_of(names))[0]:
            self.image.imports[slots] = self.text(entry + 2) if entry > 0 else f"#{entry & 0xFFFF}"
            names, slots = names + word, slots + word
            if len(self.image.imports) > _MOST_IMPORTS:
                raise FormatError("it is corrupt: its table of imports has no end")

    def read_exports(self) -> None:
        at, size = self.directories[spec.IMAGE_DIRECTORY_ENTRY_EXPORT]
        if not at:
            return
        first, count, named, table, names, indexes = self.words("<u4", at + 16, 6).tolist()
        addresses = self.words("<u4", table, count)
        order = self.words("<u2", indexes, named)
        offsets = [self.image.offset_of(name) for name in self.words("<u4", names, named).tolist()]
        labels = dict(zip(order.tolist(), map(self.blob.text, offsets), strict=True))
        for index, address in enumerate(addresses.tolist()):
            forwarded = at <= address < at + size
            if address and not forwarded:
                self.image.exports[labels.get(index, f"#{first + index}")] = address
        aliases = zip(map(self.blob.text, offsets), addresses[order].tolist(), strict=True)
        self.image.exports |= {name: to for name, to in aliases if not at <= to < at + size}
        self.image.symbols = Symbols(addresses[order], np.zeros_like(order), ints(offsets))

    def read_pointers(self) -> None:
        at, size = self.directories[spec.IMAGE_DIRECTORY_ENTRY_BASERELOC]
        end, blocks = at + size, []
        while at + 8 <= end:
            page, length = self.words("<u4", at, 2).tolist()
            if length < 8:
                break
            entries = self.words("<u2", at + 8, (length - 8) // 2)
            blocks.append(page + (entries[np.isin(entries >> 12, _POINTERS)] & 0xFFF))
            at += length
        slots = joined(blocks)
        self.image.set_pointers(slots, self.image.words_at(slots) - self.base)

    def read_functions(self) -> None:
        at, size = self.directories[spec.IMAGE_DIRECTORY_ENTRY_EXCEPTION]
        if self.image.arch == "x86_64":
            starts, ends, details = self.words("<u4", at, size // 12 * 3).reshape(-1, 3).T
            # A chained entry that follows on from another is a part of the same function.
            chained = self.image.words_at(details, "u1") >> 3 & spec.UNW_FLAG_CHAININFO > 0
            first = np.flatnonzero(~chained | (starts != np.roll(ends, 1)))
            self.image.set_functions(starts[first], ends[np.roll(first, -1) - 1])
        elif self.image.arch == "aarch64":
            starts, details = self.words("<u4", at, size // 8 * 2).reshape(-1, 2).T
            unpacked = self.image.words_at(details, "<u4") & 0x3FFFF
            lengths = np.where(details & 3, details >> 2 & 0x7FF, unpacked)
            self.image.set_functions(starts, starts + 4 * lengths)

    def callbacks(self) -> list[int]:
        """The functions that the loader calls for thread-local storage."""
        at, word = self.directories[spec.IMAGE_DIRECTORY_ENTRY_TLS][0], self.image.word
        found: list[int] = []
        for table in self.image.pointers_in(at + 3 * word, at + 4 * word) if at else ():
            while more := self.image.pointers_in(table, table + word):
                found += more
                table += word
        return found


def read(blob: Blob, *, links_only: bool = False) -> Image:
    """The image of a PE file. `links_only` stops after its imports and exports."""
    pe = _Pe(blob)
    image = pe.image
    pe.read_imports()
    pe.read_exports()
    if links_only:
        return image
    pe.read_pointers()
    pe.read_functions()
    image.initialisers = [pe.entry] * (pe.entry != 0) + pe.callbacks()
    image.base = pe.base
    # MSVC indexes arrays from the image base. In 32-bit code, relocations mark every address.
    image.anchor = 0 if image.arch == "x86_64" else None
    return image
