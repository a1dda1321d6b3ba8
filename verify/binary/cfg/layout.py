"""Cuts a binary into functions and objects, and finds the data that lies among its code."""

import numpy as np

from simdwheel.verify.binary.arrays import Bools, Ints, among, distinct, ints, joined, within
from simdwheel.verify.binary.decode.sweep import Ref, Sweep, known_starts
from simdwheel.verify.binary.formats.image import Image

# Random bytes decode to junk about once in 25, so this much without any is code again.
_JUNK_REACH = 256
# Real functions hold the odd rare instruction, but not several.
_JUNK_IN_A_FUNCTION = 3
_ENDBR64 = 0xFA1E0FF3
_GAP_IN_A_TABLE, _HEAD_OF_A_TABLE = 1024, 96
_LONGEST_STUB_START, _LONGEST_SWITCH = 8, 1 << 16


def add_relocated_references(image: Image, sweep: Sweep) -> None:
    """In 32-bit Windows code, each address is marked by a relocation."""
    in_code = image.inside(image.slots, code=True)
    if image.arch != "i686" or not in_code.any():
        return
    sites, targets = image.slots[in_code], image.targets[in_code]
    to_code = image.inside(targets, code=True)
    neighbours = among(sites - 4, sites) | among(sites + 4, sites)
    cases = to_code & neighbours & (abs(targets - sites) < _LONGEST_SWITCH)
    image.tables += [(site, site + 4) for site in sites[cases].tolist()]
    before = image.words_at(sites - 1, "u1")
    direct = (before & 0xC7 == 5) | (before & 0xFC == 0xA0)
    kinds = np.where(direct | (to_code & among(targets, sites)), Ref.ACCESS, Ref.ADDRESS).astype(
        np.uint8
    )
    sweep.sites = joined([sweep.sites, sites[~cases]])
    sweep.targets = joined([sweep.targets, targets[~cases]])
    sweep.kinds = np.concatenate([sweep.kinds, kinds[~cases]])
    kept = ~in_code & ~_rows_of_switches(image, sites, targets)
    image.slots, image.targets = image.slots[kept], image.targets[kept]


def _rows_of_switches(image: Image, sites: Ints, targets: Ints) -> Bools:
    """The slots of each table in data that `jmp [table + 4 * index]` reads, as from clang."""
    jumps = (image.words_at(sites - 3, "<u4") & 0xC7FFFF == 0x8524FF) & ~image.inside(
        targets, code=True
    )
    named, found = distinct(targets), np.zeros(len(image.slots), bool)
    for site, table in zip(sites[jumps].tolist(), targets[jumps].tolist(), strict=True):
        first, after = int(image.slots.searchsorted(table)), named.searchsorted(table, "right")
        last = int(image.slots.searchsorted(named[after])) if after < len(named) else len(found)
        rows = (image.slots[first:last] == table + 4 * np.arange(last - first)) & (
            abs(image.targets[first:last] - site) < _LONGEST_SWITCH
        )
        # An array of functions may be used likewise. A switch has a case right after its jump.
        if (image.targets[first:last][rows] == site + 4).any():
            found[first:last] = np.logical_and.accumulate(rows)
    return found


def after_a_stop(image: Image, sweep: Sweep, addresses: Ints) -> Bools:
    """Whether only padding lies between each address and a return or a jump before it."""
    at = np.searchsorted(sweep.stops, addresses) - 1
    if not len(sweep.stops):
        return np.zeros(len(addresses), bool)
    gap = addresses - sweep.stops[at]
    if image.arch == "aarch64":
        padded = np.isin(image.words_at(addresses - 4, "<u4"), (0, 0xD503201F))
        stopped: Bools = (at >= 0) & ((gap == 4) | padded)
        return stopped
    padded = np.isin(image.words_at(addresses - 1, "u1"), (0x00, 0x90, 0xCC, 0xF6, 0xFF, 0x27))
    return np.logical_and(at >= 0, (gap <= 6) | (padded & (gap < 80)))


def code_starts(image: Image, sweep: Sweep) -> Ints:
    """Where each function begins. Outside the unwind table, that is wherever a reference leads."""
    sections = ints(section.address for section in image.sections if section.code)
    calls = sweep.kinds == Ref.CALL
    # A call to the next instruction is how 32-bit code learns its own address.
    called = distinct(sweep.targets[calls][sweep.targets[calls] != sweep.sites[calls] + 5])
    jumped = distinct(sweep.targets[sweep.kinds == Ref.JUMP])
    taken = distinct(joined([sweep.targets[sweep.kinds == Ref.ADDRESS], image.targets]))
    # The linker's stubs share one entry of the unwind table.
    loads = np.sort(sweep.sites[stub_jumps(image, sweep)])
    entered = joined([called, jumped])
    stubs = entered[within(entered, loads - _LONGEST_STUB_START, loads + 1)]
    stubs = stubs[after_a_stop(image, sweep, stubs) & (stubs % 4 == 0)]
    stubs = joined([stubs, _listed_stubs(image, loads)])
    loose = joined([called, taken, image.ends, known_starts(image)])
    loose = loose[~within(loose, image.starts, image.ends)]
    loose = loose[loose % 4 == 0] if image.arch == "aarch64" else loose
    starts = distinct(joined([sections, image.starts, stubs, loose]))
    starts = starts[image.inside(starts, code=True)]

    sites, targets = sweep.sites[sweep.kinds == Ref.JUMP], sweep.targets[sweep.kinds == Ref.JUMP]
    outside = ~within(targets, image.starts, image.ends) & image.inside(targets, code=True)
    sites, targets = sites[outside], targets[outside]
    leaves = np.searchsorted(starts, sites, "right") != np.searchsorted(starts, targets, "right")
    tails = distinct(targets[leaves])
    starts = distinct(joined([starts, tails[after_a_stop(image, sweep, tails)]]))
    # Intel's compiler begins a function's unwind entry after its endbr64.
    inner = starts[among(starts - 4, starts)]
    return starts.compress(~among(starts, inner[image.words_at(inner - 4, "<u4") == _ENDBR64]))


def _listed_stubs(image: Image, loads: Ints) -> Ints:
    """The stubs of each section that holds nothing else, whether or not anything calls them."""
    found = []
    for section in image.sections if image.format == "elf" else ():
        inner = loads[slice(*loads.searchsorted((section.address, section.address + section.size)))]
        if section.code and len(inner) * 16 + 32 >= section.size:
            found.append(inner & ~7)
    return joined(found)


def stub_jumps(image: Image, sweep: Sweep) -> Ints:
    """The indexes of the references that jump to the pointer in a slot."""
    chosen = np.flatnonzero(sweep.kinds == (Ref.ACCESS if image.arch == "i686" else Ref.THROUGH))
    if image.arch == "aarch64":
        return chosen
    return chosen[among(sweep.sites[chosen] - 1, sweep.stops)]


def data_in_code(image: Image, sweep: Sweep, starts: Ints) -> tuple[Ints, Ints]:
    """The ranges of code sections that hold tables or constants, sorted by their starts."""
    limits = distinct(joined([starts, ints(it.address + it.size for it in image.sections)]))
    declared = ints(edge for table in sorted(image.tables) for edge in table).reshape(-1, 2).T
    junk = sweep.junk[~within(sweep.junk, *declared)]
    piece = np.searchsorted(limits, junk, "right")
    trusted = within(junk, image.starts, image.ends)
    crowded = np.zeros(len(junk), bool)
    span = _JUNK_IN_A_FUNCTION - 1
    close = (junk[span:] - junk[:-span] < _JUNK_REACH) & (piece[span:] == piece[:-span])
    for shift in range(_JUNK_IN_A_FUNCTION):
        crowded[shift : shift + len(close)] |= close
    junk, piece = junk[crowded | ~trusted], piece[crowded | ~trusted]
    stops = joined([ints([-1]), sweep.stops])
    last_stop = stops[np.searchsorted(stops, junk) - 1] + 2
    firsts = np.minimum(np.maximum(last_stop, limits[piece - 1]), junk)
    lasts = np.minimum(junk + _JUNK_REACH, limits.take(piece, mode="clip"))
    # A table has its own false returns, and stretches that happen to hold no junk.
    run = (
        (piece[1:] == piece[:-1])
        & (np.diff(junk) < _GAP_IN_A_TABLE)
        & ~trusted[crowded | ~trusted][1:]
    )
    lasts[:-1][run] = junk[1:][run]
    called = distinct(joined([image.starts, sweep.targets[sweep.kinds == Ref.CALL]]))
    heads = limits[piece - 1]
    opens = (
        (junk - heads < _HEAD_OF_A_TABLE)
        & ~among(heads, called)
        & np.append(run, False)[: len(junk)]
    )
    firsts[opens] = heads[opens]

    read = sweep.targets[sweep.kinds == Ref.ACCESS]
    in_code = image.inside(read, code=True)
    sites = sweep.sites[sweep.kinds == Ref.ACCESS][in_code]
    order = np.argsort(firsts)
    read = distinct(read[in_code][~within(sites, firsts[order], lasts[order])])
    # MSVC puts the tables of a switch after its function. Elsewhere the size is not known.
    next_start = limits.take(np.searchsorted(limits, read, "right"), mode="clip")
    tabled = image.format == "pe" and image.arch != "aarch64"
    read_ends = np.minimum(next_start, read + (1 << 16 if tabled else 8))
    firsts, lasts = joined([firsts, read, declared[0]]), joined([lasts, read_ends, declared[1]])
    order = np.argsort(firsts, kind="stable")
    return firsts[order], lasts[order]


def handles(image: Image) -> Ints:
    """The pointers to themselves that open a section. `__dso_handle` is one, in every library."""
    own: Ints = image.slots[image.slots == image.targets]
    return own[among(own, ints(section.address for section in image.sections))]


def data_starts(image: Image, taken: Ints) -> Ints:
    """Where each object begins: at a symbol, or else wherever an address that is `taken` leads."""
    symbols = image.symbols
    sized = np.flatnonzero(symbols.sizes > 0)
    sized = sized[np.argsort(symbols.addresses[sized], kind="stable")]
    firsts = symbols.addresses[sized]
    lasts = firsts + symbols.sizes[sized]
    taken = distinct(taken)
    cuts = [
        ints(it.address + at for it in image.sections if not it.code for at in (0, it.size)),
        *(
            np.arange(it.address, it.address + it.stored, image.word)
            for it in image.sections
            if it.slots
        ),
        symbols.addresses,
        handles(image) + image.word,
        lasts,
        taken[~within(taken, firsts, lasts)],
    ]
    found = distinct(joined(cuts))
    return found[~image.inside(found, code=True)]
