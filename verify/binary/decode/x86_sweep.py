"""Sweeps all the x86 code of a binary."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from simdwheel.verify.binary.arrays import Bytes, Ints, ints
from simdwheel.verify.binary.decode import x86
from simdwheel.verify.binary.decode import x86_marks as marks
from simdwheel.verify.binary.decode.sweep import Collector, Ref, Sweep, anchored, known_starts
from simdwheel.verify.binary.decode.x86_marks import Mark
from simdwheel.verify.binary.features import IDLE
from simdwheel.verify.binary.formats.image import Blob, Image, Section
from simdwheel.verify.binary.formats.reader import release

_BATCH = 3 << 20
_PADDING = 32
_UNSEEN, _INVALID, _BASELINE = range(3)
_TRIES = 4


class _Classifier:
    """Asks iced-x86 once for each distinct opcode and form, not once for each instruction."""

    def __init__(self, bits: int) -> None:
        self.bits = bits
        self.masks = [0, 0, 0]
        self._by_key = np.zeros(1 << 25, np.uint8)

    def classify(self, code: Blob, starts: Ints, keys: Ints) -> Bytes:
        classes = self._by_key[keys]
        # One bad operand in data must not condemn its form, so others of that form get a try.
        for _ in range(_TRIES):
            unseen = np.flatnonzero(classes == _UNSEEN)
            new, first = np.unique(keys[unseen], return_index=True)
            verdicts = [self._class_at(code, at) for at in starts[unseen[first]].tolist()]
            self._by_key[new] = [_UNSEEN if it == _INVALID else it for it in verdicts]
            classes[unseen] = self._by_key[keys[unseen]]
            classes[unseen[first]] = verdicts
        for at in np.flatnonzero(classes == _UNSEEN).tolist():
            classes[at] = self._class_at(code, int(starts[at]))
        return classes

    def _class_at(self, code: Blob, at: int) -> int:
        instruction = x86.decode(bytes(code.view[at : at + x86.LONGEST]), self.bits)
        if instruction is None:
            return _INVALID
        if not (mask := x86.mask_of(instruction)):
            return _BASELINE
        mask |= IDLE * x86.is_idle(instruction)
        if mask not in self.masks:
            self.masks.append(mask)
        return self.masks.index(mask)


def _form(modrm: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """The parts of a ModRM byte that can change which instruction it is."""
    form: NDArray[np.uint32] = (modrm >> 3 & 7) | (modrm & 0xC0 == 0xC0) * np.uint32(8)
    return form


def _vex_keys(code: Blob, starts: Ints) -> Ints:
    every: NDArray[np.uint64] = np.ndarray(len(code) - 7, "<u8", code.view, 0, (1,))
    raw = every[starts]
    first = raw.astype(np.uint8)
    short, evex = first == 0xC5, first == 0x62
    head = (raw >> np.uint64(8)).astype(np.uint32)
    tail = (raw >> (np.uint8(24) - short * np.uint8(8) + evex * np.uint8(8))).astype(np.uint32)
    # The table, W, L and pp; then EVEX's length and broadcast; then which prefix it is.
    prefix = (head & 7) | (head >> 12 & 8) | (head >> 4 & 0x70)
    prefix = np.where(short, 1 | (head << 4 & 0x70), prefix)
    prefix |= evex * (0x400 | (head >> 13 & 0x380)) | (first == 0x8F) * np.uint32(0x800)
    # Only tables 1 to 3, or XOP's 8 to 10, exist: keep a stray one apart from them.
    prefix |= (~short & ~evex & (head & 0x18 != (first == 0x8F) * 8)) * np.uint32(0xC00)
    return np.asarray(prefix << 12 | (tail & 0xFF) << 4 | _form(tail >> 8), np.int64)


def _legacy(code: Blob, marked: Bytes, opcodes: Ints) -> tuple[Ints, Ints]:
    """The starts and keys of instructions, from the bytes that follow their 0F."""
    starts = np.maximum(opcodes - 1, 0)
    prefixes = np.zeros(len(starts), np.int64)
    bit = np.zeros(256, np.int64)
    bit[[0x66, 0xF2, 0xF3]], bit[0x48:0x50] = (1, 2, 4), 8
    for _ in range(4):
        longer = (starts > 0) & (marked[starts - 1] < marks.LAST)
        longer &= np.isin(
            code.bytes[starts - 1], (0x66, 0x67, 0xF0, 0xF2, 0xF3, *range(0x40, 0x50))
        )
        starts -= longer
        prefixes |= bit[code.bytes[starts]] * longer
    raw = code.gather("<u4", opcodes).astype(np.uint32)
    table = (raw & 0xFF == 0x38) + 2 * (raw & 0xFF == 0x3A)
    raw = np.where(table > 0, raw >> 8, raw)
    form = _form(np.asarray(raw >> 8, np.uint32))
    return starts, 1 << 24 | prefixes << 14 | table << 12 | (raw & 0xFF) << 4 | form


def _batches(section: Section, starts: Ints) -> Iterator[tuple[int, int]]:
    """Ranges of a section, cut at the start of a function wherever one is near."""
    end = section.address + section.stored
    edges = [section.address]
    while edges[-1] + 2 * _BATCH < end:
        at = starts.searchsorted(edges[-1] + _BATCH)
        edge = int(starts[at]) if at < len(starts) else end
        edges.append(edge if edge < min(end, edges[-1] + 8 * _BATCH) else edges[-1] + _BATCH)
    return pairwise([*edges, end])


def _sweep_batch(
    image: Image, start: int, end: int, starts: Ints, classifier: _Classifier, into: Collector
) -> None:
    code = Blob(memoryview(image.read(start, end - start) + bytes(_PADDING)))
    inner = starts[slice(*starts.searchsorted((start, end)))] - start
    fields = image.anchor is not None
    marked = marks.mark(code.bytes[:-_PADDING], inner, classifier.bits, fields=fields)
    places = np.flatnonzero(marked & (marks.LAST - 1) != 0)
    kinds = marked[places] & (marks.LAST - 1)

    def at(first: int, last: int | None = None) -> Ints:
        return places[kinds == first if last is None else (kinds >= first) & (kinds <= last)]

    calls = at(Mark.CALL)
    into.refer(Ref.CALL, calls + start, calls + start + 5 + code.gather("<i4", calls + 1))
    for jump, branch, size in (
        (Mark.JUMP_FAR, Mark.BRANCH_FAR, 4),
        (Mark.JUMP_NEAR, Mark.BRANCH_NEAR, 1),
    ):
        sites = places[(kinds == jump) | (kinds == branch)]
        distances = code.gather(f"<i{size}", sites + 1)
        into.jump(sites + start, sites + (start + 1 + size) + distances, image)
    for kind, sites in (
        (Ref.ADDRESS, at(Mark.LEA)),
        (Ref.THROUGH, at(Mark.THROUGH)),
        (Ref.ACCESS, at(Mark.ACCESS, Mark.ACCESS + 4)),
    ):
        after = 4 + (marked[sites] - Mark.ACCESS if kind == Ref.ACCESS else 0)
        into.refer(kind, sites + start, sites + start + after + code.gather("<i4", sites))
    if fields:
        indexed = [
            (Ref.ADDRESS, at(Mark.LEA_DISPLACEMENT)),
            (Ref.ACCESS, at(Mark.DISPLACEMENT)),
        ]
        for kind, sites in indexed + [(Ref.ADDRESS, at(Mark.IMMEDIATE))] * image.absolute:
            into.refer(kind, *anchored(image, sites + start, code.gather("<i4", sites)))

    vex = np.maximum(at(Mark.VEX) - 1, 0)
    legacy, legacy_keys = _legacy(code, marked, at(Mark.EXTENDED))
    extended = np.concatenate([vex, legacy])
    classes = classifier.classify(
        code, extended, np.concatenate([_vex_keys(code, vex), legacy_keys])
    )
    into.add("junk", extended[classes == _INVALID] + start)
    order = np.flatnonzero(classes > _BASELINE)
    order = order[np.argsort(extended[order], kind="stable")]
    into.add("extended", extended[order] + start)
    into.add("classes", classes[order])
    into.add("vector", at(Mark.VECTOR) + start)
    into.add("probes", at(Mark.PROBE) + start)
    into.add("junk", at(Mark.JUNK) + start)
    into.add("stops", np.concatenate([at(Mark.RETURN), at(Mark.JUMP_FAR, Mark.JUMP_NEAR)]) + start)


def sweep(image: Image, progress: Callable[[float], None] = lambda share: None) -> Sweep:
    """Everything of interest in the code of `image`."""
    classifier, into = _Classifier(8 * image.word), Collector()
    starts = known_starts(image)
    # Decoding also begins afresh after a function, and after a table that the file declares.
    after = np.concatenate([image.ends, ints(end for _, end in image.tables)])
    resets = np.sort(np.concatenate([starts, after]))
    code = [section for section in image.sections if section.code and section.stored]
    done, total = 0, sum(section.stored for section in code)
    for section in code:
        for start, end in _batches(section, starts):
            _sweep_batch(image, start, end, resets, classifier, into)
            release(image.blob)
            done += end - start
            progress(done / total)
    return into.finish(classifier.masks)
