"""Who can reach whom: the functions and objects of a binary, and the references between them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from simdwheel.verify.binary.arrays import Bools, Bytes, Ints, among, distinct, ints, joined, within
from simdwheel.verify.binary.cfg import accesses, layout
from simdwheel.verify.binary.cfg.accesses import Touch
from simdwheel.verify.binary.decode.sweep import Ref, Sweep, is_switch_in_data
from simdwheel.verify.binary.features import IDLE
from simdwheel.verify.binary.formats.image import Image
from simdwheel.verify.binary.formats.reader import release

Needs = NDArray[np.uint64]

# Each import is a node at a made-up address from here on, with room for the fields of a variable.
IMPORTS, IMPORT_SIZE = 1 << 62, 1 << 16
_LONGEST_STUB = 32
_JUNK_IN_A_TABLE, _RETURN = 3, 0xC3
_NORETURN = re.compile(
    r"_?(abort|_?exit|Exit|longjmp|assert_rtn)|__(stack_chk|assert|fortify)_fail|_Unwind_Resume"
    r"|__cxa_(re)?throw\w*|_ZSt\d+(__throw_|terminate)\w*|_CxxThrowException|ExitProcess"
)


class Index:
    """For each node, the edges at one end of which it stands."""

    def __init__(self, nodes: Ints, count: int) -> None:
        packed = np.sort(nodes << 32 | np.arange(len(nodes)))
        self.edges: Ints = packed & 0xFFFFFFFF
        self.first: Ints = joined([ints([0]), np.bincount(nodes, minlength=count).cumsum()])

    def of(self, node: int) -> Ints:
        """The edges of one node."""
        return self.edges[self.first[node] : self.first[node + 1]]

    def of_all(self, nodes: Ints) -> Ints:
        """The edges of many nodes."""
        counts = self.first[nodes + 1] - self.first[nodes]
        shifts = np.repeat(self.first[nodes] - (counts.cumsum() - counts), counts)
        found: Ints = self.edges[shifts + np.arange(len(shifts))]
        return found


@dataclass
class Graph:
    """Node `n` spans `bounds[n]` to `bounds[n + 1]`. An edge is a call, a jump or an address."""

    image: Image
    bounds: Ints
    is_code: Bools
    imports: dict[int, str]
    aliases: Ints
    """For a stub, the node to which it jumps; for any other node, itself."""
    sources: Ints
    targets: Ints
    sites: Ints
    kinds: Bytes
    side_entries: dict[int, set[tuple[int, int]]]
    """For a function that is entered past its start: each such address, and the node that does."""
    slots: Ints
    pointers: Ints
    """With `slots`, every stored pointer, those to imports included."""
    touched: Ints
    touchers: Ints
    """With `touched`, the functions that use each writable address, sorted by address."""
    touches: Bytes
    """How each does: it takes the address, and so may reach what follows, or reads, or writes."""
    extended: Ints
    classes: Bytes
    class_masks: Needs
    own: Needs
    """What the instructions of each node need."""
    work: Needs
    """The same, of the instructions that do more than copy, zero or compute on one number."""
    vector_counts: Ints
    probes: Ints
    returns: Bools

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @cached_property
    def outgoing(self) -> Index:
        """Edges by their source."""
        return Index(self.sources, len(self))

    @cached_property
    def incoming(self) -> Index:
        """Edges by their target."""
        return Index(self.targets, len(self))

    @cached_property
    def touching(self) -> Index:
        """The uses of writable addresses, by their function."""
        return Index(self.touchers, len(self))

    @cached_property
    def sizes(self) -> Ints:
        """The size of each node, in bytes."""
        return np.diff(self.bounds)

    @cached_property
    def extended_counts(self) -> Ints:
        """How many instructions above the baseline each node holds."""
        return np.diff(self.extended.searchsorted(self.bounds))

    @cached_property
    def writers(self) -> Bools:
        """For each node, whether it names a variable to write it."""
        found = np.zeros(len(self), bool)
        found[self.touchers[self.touches == Touch.WRITE]] = True
        return found

    def nodes_at(self, addresses: Iterable[int]) -> Ints:
        """The nodes that hold some addresses, past any stubs."""
        return self.aliases[np.searchsorted(self.bounds[:-1], ints(addresses), "right") - 1]

    def node_at(self, address: int) -> int:
        """The node that holds an address, past any stub."""
        after = int(self.bounds.searchsorted(address, "right"))
        return int(self.aliases[min(after, len(self)) - 1])

    def span(self, node: int) -> tuple[int, int]:
        """A node's first address, and the one after its last."""
        return int(self.bounds[node]), int(self.bounds[node + 1])

    def pointer_at(self, slot: int) -> int | None:
        """Where the pointer at an address leads."""
        at = self.slots.searchsorted(slot)
        return int(self.pointers[at]) if at < len(self.slots) and self.slots[at] == slot else None

    def instructions(self, start: int, end: int) -> tuple[Ints, Needs]:
        """The addresses and needs of the instructions above the baseline in a range."""
        found = slice(*self.extended.searchsorted((start, end)))
        return self.extended[found], self.class_masks[self.classes[found]]

    def callers(self, nodes: Ints) -> Ints:
        """The functions that call or jump to any of some nodes."""
        return distinct(self.sources[self.calls(self.incoming.of_all(nodes))])

    def users(self, start: int, end: int, touch: Touch) -> Ints:
        """The functions that use a range of writable addresses in one way."""
        found = slice(*self.touched.searchsorted((start, end)))
        return distinct(self.touchers[found][self.touches[found] == touch])

    def spelling(self, pattern: bytes) -> list[int]:
        """The nodes of data in which a pattern is found. It is faster if it begins with text."""
        return [
            self.node_at(it.address + match.start())
            for it in self.image.sections
            if not it.code
            for match in re.finditer(pattern, self.image.view(it.address, it.stored))
        ]

    def calls(self, edges: Ints) -> Ints:
        """Those of some edges that are calls or jumps."""
        return edges.compress(self.kinds[edges] != Ref.ADDRESS)

    def addresses(self, nodes: Ints) -> Ints:
        """The edges by which some nodes take or hold an address."""
        edges = self.outgoing.of_all(nodes)
        return edges.compress(self.kinds[edges] == Ref.ADDRESS)

    def leads_to(self, nodes: Ints) -> Bools:
        """For each node, whether any of some nodes can be reached from it."""
        found = np.zeros(len(self), bool)
        while len(nodes):
            found[nodes] = True
            nodes = self.sources[self.incoming.of_all(nodes)]
            nodes = distinct(nodes[~found[nodes]])
        return found

    def reach(self, roots: Ints, follow: Callable[[Ints], Ints] | None = None) -> Ints:
        """For each node, the one before it on a shortest path from `roots`, or -1.

        A root is its own predecessor. `follow` picks, from some edges, those that may be taken.
        """
        parents = np.full(len(self), -1, np.int64)
        parents[roots] = frontier = roots
        while len(frontier):
            edges = self.outgoing.of_all(frontier)
            edges = edges[parents[self.targets[edges]] < 0]
            edges = follow(edges) if follow else edges
            parents[self.targets[edges]] = self.sources[edges]
            frontier = distinct(self.targets[edges])
        return parents


def _all_pointers(image: Image) -> tuple[Ints, Ints, list[str]]:
    names = sorted(set(image.imports.values()))
    numbers = {name: IMPORTS + at * IMPORT_SIZE for at, name in enumerate(names)}
    slots = joined([image.slots, ints(image.imports)])
    targets = joined([image.targets, ints(numbers[name] for name in image.imports.values())])
    order = np.argsort(slots, kind="stable")
    return slots[order], targets[order], names


def _drop_data(image: Image, sweep: Sweep, starts: Ints) -> None:
    firsts, lasts = layout.data_in_code(image, sweep, starts)
    lasts = np.maximum.accumulate(lasts)

    def in_code(ordered: Ints) -> Bools:
        edges = np.bincount(np.searchsorted(ordered, firsts), minlength=len(ordered) + 1)
        edges -= np.bincount(np.searchsorted(ordered, lasts), minlength=len(ordered) + 1)
        found: Bools = edges[:-1].cumsum() == 0
        return found

    keep = in_code(sweep.extended)
    sweep.extended, sweep.classes = sweep.extended[keep], sweep.classes[keep]
    sweep.vector = sweep.vector[in_code(sweep.vector)]
    sweep.probes = sweep.probes[~within(sweep.probes, firsts, lasts)]
    keep = ~within(sweep.sites, firsts, lasts) & image.inside(sweep.targets)
    sweep.sites, sweep.targets, sweep.kinds = (
        sweep.sites[keep],
        sweep.targets[keep],
        sweep.kinds[keep],
    )


def _in_the_linkers(image: Image, places: Ints) -> Bools:
    """Whether each address is a slot that the linker made, as those of the GOT are."""
    linkers = [section for section in image.sections if section.slots]
    firsts = ints(section.address for section in linkers)
    listed = within(places, firsts, firsts + ints(section.size for section in linkers))
    return listed | among(places, np.sort(ints(image.imports)))


def _load_pointers(image: Image, sweep: Sweep, slots: Ints, pointers: Ints) -> None:
    """Make each load of a stored pointer a reference to where that pointer leads."""
    loads = np.flatnonzero(sweep.kinds >= Ref.ACCESS)
    near = among(sweep.targets[loads], slots) | among(sweep.targets[loads] + image.word, slots)
    loads = loads[near][~accesses.writes(image, sweep.sites[loads[near]])]
    places, sites = sweep.targets[loads], sweep.sites[loads]
    own = ~_in_the_linkers(image, places) & (sweep.kinds[loads] == Ref.ACCESS)
    # A displacement may be that of a whole table, and a vector load takes several pointers.
    more = [(sites[tables := own & (image.anchor is not None)], places[tables])]
    widths = accesses.widths(image, sites)
    for at in range(image.word, int(widths.max(initial=0)), image.word):
        taken = own & (widths > at) & among(places + at, slots)
        more.append((sites[taken], pointers[np.searchsorted(slots, places[taken] + at)]))
    loads = loads[among(places, slots)]
    sweep.targets[loads] = pointers[np.searchsorted(slots, sweep.targets[loads])]
    sweep.kinds[loads] = np.where(sweep.kinds[loads] == Ref.THROUGH, Ref.CALL, Ref.ADDRESS)
    sweep.sites = joined([sweep.sites, *(it for it, _ in more)])
    sweep.targets = joined([sweep.targets, *(it for _, it in more)])
    added = np.full(len(sweep.sites) - len(sweep.kinds), Ref.ADDRESS, np.uint8)
    sweep.kinds = np.concatenate([sweep.kinds, added])


def _touches(image: Image, sweep: Sweep, slots: Ints, pointers: Ints) -> tuple[Ints, Ints, Bytes]:
    """Each use of a writable address, in its order: the address, the site, and the kind of use."""
    chosen = np.flatnonzero(sweep.kinds >= Ref.ADDRESS)
    places, sites, taken = sweep.targets[chosen], sweep.sites[chosen], sweep.kinds[chosen]
    # Code takes the address of an exported variable by loading it from the GOT.
    loaded = np.flatnonzero((taken == Ref.ACCESS) & among(places, slots))
    places = joined([places, pointers[np.searchsorted(slots, places[loaded])]])
    sites = joined([sites, sites[loaded]])
    writable = [it for it in image.sections if it.writable and not it.slots]
    firsts = ints(it.address for it in writable)
    keep = np.flatnonzero(within(places, firsts, firsts + ints(it.size for it in writable)))
    keep = keep[np.argsort(places[keep])]
    touches = np.where(accesses.writes(image, sites[keep]), Touch.WRITE, Touch.READ)
    touches[joined([taken, np.full(len(loaded), Ref.ADDRESS)])[keep] == Ref.ADDRESS] = Touch.ADDRESS
    return places[keep], sites[keep], touches.astype(np.uint8)


def _call_length(image: Image) -> int:
    return 4 if image.arch == "aarch64" else 5


def _fallthroughs(image: Image, sweep: Sweep, starts: Ints) -> Ints:
    """The starts into which the code before them runs on."""
    loose = starts[~among(starts, image.starts) & ~within(starts - 1, image.starts, image.ends)]
    loose = loose[~among(loose, ints(section.address for section in image.sections))]
    # What follows a call is another function, unless the callee is seen to return.
    calls = np.flatnonzero(sweep.kinds == Ref.CALL)
    calls = calls[among(sweep.sites[calls] + _call_length(image), loose)]
    after = sweep.sites[calls] + _call_length(image)
    returns = sweep.stops[image.words_at(sweep.stops, "u1") == _RETURN]
    back = among(*(starts.searchsorted(it, "right") for it in (sweep.targets[calls], returns)))
    loose = loose[~layout.after_a_stop(image, sweep, loose) & ~among(loose, np.sort(after))]
    # A table of constants does not run.
    before = starts[starts.searchsorted(loose) - 1]
    loose = loose[np.diff(sweep.junk.searchsorted((before, loose)), axis=0)[0] < _JUNK_IN_A_TABLE]
    loose = loose[image.words_at(loose - 1, "u1") != 0xCC]
    return joined([loose, after[back & (image.arch != "aarch64")]])


def _working(class_masks: Needs) -> Needs:
    return np.where(class_masks & np.uint64(IDLE), np.uint64(0), class_masks)


def build(image: Image, sweep: Sweep) -> Graph:
    """The graph of a binary. It uses up `sweep`."""
    layout.add_relocated_references(image, sweep)
    starts = layout.code_starts(image, sweep)
    _drop_data(image, sweep, starts)
    slots, pointers, names = _all_pointers(image)
    stubs = layout.stub_jumps(image, sweep)
    touched, touch_sites, touches = _touches(image, sweep, slots, pointers)
    # A jump through a pointer that code writes is a dispatcher.
    through, written = sweep.targets[stubs], touched[touches == Touch.WRITE]
    changed = within(through, written, written + accesses.WIDEST_ACCESS + 1)
    stubs = stubs[among(through, slots) & ~(changed & ~_in_the_linkers(image, through))]
    _load_pointers(image, sweep, slots, pointers)
    read = sweep.targets[sweep.kinds == Ref.ACCESS]
    switches = read[is_switch_in_data(image, sweep.sites[sweep.kinds == Ref.ACCESS], read)]
    taken = joined([sweep.targets[sweep.kinds == Ref.ADDRESS], image.targets, switches])
    objects = layout.data_starts(image, taken[taken < IMPORTS])
    code_ends = ints(it.address + it.size for it in image.sections if it.code)
    made_up = IMPORTS + IMPORT_SIZE * np.arange(len(names) + 1)
    bounds = distinct(joined([ints([0]), starts, objects, code_ends, made_up]))
    count = len(bounds) - 1

    def nodes(addresses: Ints) -> Ints:
        return np.searchsorted(bounds, addresses, "right") - 1

    aliases = np.arange(count)
    homes = nodes(sweep.sites[stubs])
    short = (sweep.sites[stubs] - bounds[homes] <= 8) & (np.diff(bounds)[homes] <= _LONGEST_STUB)
    aliases[homes[short]] = nodes(sweep.targets[stubs[short]])

    runs_on = _fallthroughs(image, sweep, starts)
    keep = sweep.kinds <= Ref.ADDRESS
    sites = joined([sweep.sites[keep], runs_on - 1, slots])
    ends = joined([sweep.targets[keep], runs_on, pointers])
    added = np.repeat(np.array([Ref.JUMP, Ref.ADDRESS], np.uint8), (len(runs_on), len(slots)))
    kinds = np.concatenate([sweep.kinds[keep], added])
    # In a big library, each of these arrays takes some 50 MB.
    vector_counts = np.diff(np.searchsorted(sweep.vector, bounds))
    sweep.sites = sweep.targets = sweep.vector = ints()

    edges = np.searchsorted(sweep.extended, bounds)
    class_masks = np.array(sweep.class_masks, np.uint64)
    holders = np.flatnonzero(np.diff(edges))
    own, work = np.zeros((2, count), np.uint64)
    for needs, masks in ((own, class_masks & ~np.uint64(IDLE)), (work, _working(class_masks))):
        needs[holders] = np.bitwise_or.reduceat(masks[sweep.classes], edges[holders])
    aliases[holders] = holders
    sources, entered = nodes(sites), nodes(ends)
    targets, is_code = aliases[entered], image.inside(bounds[:-1], code=True)
    keep = sources != targets
    inner = np.flatnonzero(keep & (ends != bounds[entered]) & is_code[entered])
    side_entries = defaultdict(set)
    for node, end, source in zip(
        *(it[inner].tolist() for it in (entered, ends, sources)), strict=True
    ):
        side_entries[node].add((end, source))
    del ends, entered

    exits = sweep.stops[accesses.leaves(image, sweep.stops)]
    returns = ~is_code | (np.diff(np.searchsorted(exits, bounds)) > 0)
    returns[count - len(names) :] = [not _NORETURN.fullmatch(name) for name in names]
    # A compiler ends a function with a call only if that call cannot come back.
    outside = np.flatnonzero((targets >= count - len(names)) & (kinds == Ref.CALL))
    last = among(sites[outside] + _call_length(image), np.sort(image.ends))
    returns[targets[outside[last]]] = False
    jumps = np.flatnonzero(kinds == Ref.JUMP)
    while len(jumps := jumps[~returns[sources[jumps]]]) and returns[targets[jumps]].any():
        returns[sources[jumps[returns[targets[jumps]]]]] = True
    release(image.blob)
    return Graph(
        image=image,
        bounds=bounds,
        is_code=is_code,
        imports=dict(enumerate(names, count - len(names))),
        aliases=aliases,
        sources=sources[keep],
        targets=targets[keep],
        sites=sites[keep],
        kinds=kinds[keep],
        side_entries=dict(side_entries),
        slots=slots,
        pointers=pointers,
        touched=touched,
        touchers=nodes(touch_sites),
        touches=touches,
        extended=sweep.extended,
        classes=sweep.classes,
        class_masks=class_masks & ~np.uint64(IDLE),
        own=own,
        work=work,
        vector_counts=vector_counts,
        probes=distinct(nodes(sweep.probes)),
        returns=returns,
    )
