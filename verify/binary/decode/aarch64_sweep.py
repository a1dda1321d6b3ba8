"""Sweeps all the AArch64 code of a binary."""

from collections.abc import Callable

import numpy as np

from simdwheel.verify.binary.arrays import Ints, among, ints, joined
from simdwheel.verify.binary.decode import aarch64
from simdwheel.verify.binary.decode import sweep as found
from simdwheel.verify.binary.decode.sweep import Collector, Ref, Sweep
from simdwheel.verify.binary.formats.image import Image
from simdwheel.verify.binary.formats.reader import release

_BATCH = 4 << 20
# How far back, in instructions, the adrp that begins an address may lie.
_REACH = 1 << 12
# Branches make the nearest adrp of a register only the likeliest, so earlier ones are tried too.
_EARLIER_PAGES = 3
# b, b.cond, cbz and tbz: their fixed bits, and where each holds its distance.
_BRANCHES = (
    (0xFC000000, 0x14000000, 0, 26),
    (0xFF000000, 0x54000000, 5, 19),
    (0x7E000000, 0x34000000, 5, 19),
    (0x7E000000, 0x36000000, 5, 14),
)


def _signed(words: Ints, low: int, width: int) -> Ints:
    sign = 1 << (width - 1)
    return ((words >> low & (2 * sign - 1)) ^ sign) - sign


def _matching(words: Ints, mask: int, value: int) -> Ints:
    return np.flatnonzero(words & mask == value)


def _wide_offset(words: Ints) -> Ints:
    """The offset of adr or adrp."""
    return _signed(words, 5, 19) << 2 | words >> 29 & 3


def _branches(words: Ints) -> tuple[Ints, Ints]:
    """For each instruction, how many branches lie up to it, and how many targets of branches."""
    branches, joins = np.zeros((2, len(words)), bool)
    for mask, value, low, width in _BRANCHES:
        branches[at := _matching(words, mask, value)] = True
        targets = at + _signed(words[at], low, width)
        joins[targets[(targets >= 0) & (targets < len(words))]] = True
    # What follows an indirect jump or a return is reached from a table.
    branches[at := _matching(words, 0xFEBF0000, 0xD61F0000)] = True
    joins[at[at + 1 < len(words)] + 1] = True
    return branches.cumsum(), joins.cumsum()


def _paired(image: Image, words: Ints, start: int, first: int, into: Collector) -> None:
    """References made of an adrp and a later add, load or store, from index `first` on."""
    pages = _matching(words, 0x9F000000, 0x90000000)
    if not len(pages):
        return
    is_add = words & 0xFFC00000 == 0x91000000
    users = np.flatnonzero(is_add | (words & 0x3B000000 == 0x39000000))
    users = users[users >= first]
    wanted = (words[users] >> 5 & 31) << 32 | users
    writers = np.flatnonzero(
        (words & 0x1C000000 == 0x10000000)
        | (words & 0x0E000000 == 0x0A000000)
        | (words & 0x0E400000 == 0x08400000)
    )
    written = np.sort(joined([(words[writers] & 31) << 32 | writers, ints([-1, 1 << 40])]))
    last = written[np.searchsorted(written, wanted) - 1]
    branches, joins = _branches(words)
    # With no way in between, a register holds just what was last written to it.
    straight = (
        joins[users]
        == joins[np.where(wanted - last < _REACH, last & 0xFFFFFFFF, 0).clip(max=len(words) - 1)]
    )
    keys = np.sort((words[pages] & 31) << 32 | pages)
    following = np.minimum(written[np.searchsorted(written, keys, "right")] - keys, _REACH)
    ends = np.minimum((keys & 0xFFFFFFFF) + following, len(words) - 1)
    # Only a page that is still in its register at some branch can serve code elsewhere.
    lasting = keys[branches[ends] != branches[keys & 0xFFFFFFFF]]
    at = np.searchsorted(lasting, wanted) - 1
    candidates = [(last, among(last, keys), True)]
    for back in range(_EARLIER_PAGES if len(lasting) else 0):
        key = lasting[np.maximum(at - back, 0)]
        candidates.append((key, (at >= back) & ~straight & (key != last), False))
    for key, possible, sure in candidates:
        near = np.flatnonzero(possible & (wanted - key > 0) & (wanted - key < _REACH))
        user, word, page = users[near], words[users[near]], key[near] & 0xFFFFFFFF
        bases = (start + 4 * page & ~0xFFF) + (_wide_offset(words[page]) << 12)
        scale = np.where(word & 0x04800000 == 0x04800000, 4, word >> 30) * ~is_add[user]
        sites, targets = start + 4 * user, bases + ((word >> 10 & 0xFFF) << scale)
        function = np.searchsorted(image.starts, sites, "right")
        keep = function == np.searchsorted(image.starts, start + 4 * page, "right")
        # An unsure pair counts only if it hits exactly something that the tables know.
        unsure = np.flatnonzero(keep & (not sure))
        keep[unsure] = found.is_landmark(image, targets[unsure], is_add[user[unsure]])
        jump = 0xD61F0000 | (word & 31) << 5
        after = (words.take(user + step, mode="clip") for step in (1, 2))
        through = ~is_add[user] & ((next(after) == jump) | (next(after) == jump))
        for kind, chosen in (
            (Ref.ADDRESS, is_add[user]),
            (Ref.THROUGH, through),
            (Ref.ACCESS, ~is_add[user] & ~through),
        ):
            into.refer(kind, sites[keep & chosen], targets[keep & chosen])


def _sweep_batch(image: Image, words: Ints, start: int, into: Collector) -> None:
    def relative(mask: int, value: int, low: int, width: int) -> tuple[Ints, Ints]:
        at = _matching(words, mask, value)
        return start + 4 * at, start + 4 * (at + _signed(words[at], low, width))

    into.refer(Ref.CALL, *relative(0xFC000000, 0x94000000, 0, 26))
    jumps = relative(*_BRANCHES[0])
    for branch in _BRANCHES:
        into.jump(*relative(*branch), image)
    into.refer(Ref.ACCESS, *relative(0x3B000000, 0x18000000, 5, 19))
    at = _matching(words, 0x9F000000, 0x10000000)
    into.refer(Ref.ADDRESS, start + 4 * at, start + 4 * at + _wide_offset(words[at]))

    classes = aarch64.classify(words)
    above = ints(row.needs for row in aarch64.rows())[classes] != 0
    into.add("extended", start + 4 * np.flatnonzero(above))
    into.add("classes", classes[above])
    into.add("vector", start + 4 * np.flatnonzero(aarch64.is_vector(words) & ~above))
    into.add("probes", start + 4 * _matching(words, 0xFFFFF000, 0xD5380000))
    into.add("junk", start + 4 * np.flatnonzero(aarch64.unallocated(words)))
    into.add("stops", joined([jumps[0], start + 4 * _matching(words, 0xFEBF0000, 0xD61F0000)]))


def sweep(image: Image, progress: Callable[[float], None] = lambda share: None) -> Sweep:
    """Everything of interest in the code of `image`."""
    into = Collector()
    code = [section for section in image.sections if section.code and section.stored]
    done, total = 0, sum(section.stored for section in code)
    for section in code:
        for offset in range(0, section.stored, _BATCH):
            before = min(offset, 4 * _REACH)
            size = min(_BATCH, section.stored - offset)
            raw = image.blob.array("<u4", section.offset + offset - before, (before + size) // 4)
            words, start = raw.astype(np.int64), section.address + offset
            _sweep_batch(image, words[before // 4 :], start, into)
            _paired(image, words, start - before, before // 4, into)
            release(image.blob)
            done += size
            progress(done / total)
    return into.finish([row.needs for row in aarch64.rows()])
