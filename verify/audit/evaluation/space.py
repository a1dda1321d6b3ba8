"""The made-up address space in which code is evaluated: the image, its imports, and frames."""

from functools import cache

from simdwheel.verify.audit.evaluation.values import Value, cases, extract
from simdwheel.verify.binary.cfg.graph import IMPORTS, Graph

_PAGE = 4096


class Space:
    """An address of the graph becomes a pointer far from the numbers that code computes with."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.image = graph, graph.image
        image, wide = graph.image, graph.image.word == 8
        fixed = image.absolute or (image.format == "pe" and not wide)
        self.origin = image.base if fixed else 0x5500_0000_0000 if wide else 0x5500_0000
        self.floor = self.origin + (
            min(it.address for it in image.sections) if image.absolute else 0
        )
        """No pointer is lower."""
        self._end = self.origin + max(it.address + it.size for it in image.sections)
        self._imports = 0x7E00_0000_0000 if wide else 0x9000_0000
        self.stack = 0x7F00_0000_0000 if wide else 0xB000_0000
        self.frame_bits = 24 if wide else 17
        self._frames: dict[object, int] = {}
        self.node = cache(self._node)
        self.constant = cache(self._constant)

    def pointer(self, address: int) -> int:
        """The pointer to an address of the graph."""
        return address + (self._imports - IMPORTS if address >= IMPORTS else self.origin)

    def address(self, pointer: int) -> int | None:
        """The address of the graph to which a pointer leads."""
        if self.floor <= pointer < self._end:
            return pointer - self.origin
        address = pointer - self._imports + IMPORTS
        return address if IMPORTS <= address < self.graph.bounds[-1] else None

    def _node(self, pointer: int) -> int | None:
        """The function or object to which a pointer leads."""
        if (address := self.address(pointer)) is None:
            return None
        node = self.graph.node_at(address)
        # adrp makes a page's address, which is not meant for whatever lies there.
        if (
            self.image.arch == "aarch64"
            and not address % _PAGE
            and self.graph.span(node)[0] != address
        ):
            return None
        return node

    def nodes(self, value: Value) -> list[tuple[int, int]]:
        """The lanes and the node of each pointer among the cases of a value."""
        found = (
            (lanes, self.node(bits))
            for lanes, bits, lost in cases(value)
            if not lost and bits >= self.floor
        )
        return [(lanes, node) for lanes, node in found if node is not None]

    def is_code(self, value: Value) -> bool:
        """Whether a value is a pointer into a code section."""
        node = self.node(value) if isinstance(value, int) else None
        return node is not None and bool(self.graph.is_code[node])

    def frame(self, function: object) -> int:
        """Where a function's frame ends. Its own place lets an evaluation serve at any depth."""
        number = self._frames.setdefault(function, len(self._frames) % 8192)
        return self.stack + (number + 1 << self.frame_bits) - _PAGE

    def on_stack(self, pointer: int) -> bool:
        """Whether a pointer leads into a frame."""
        return 0 <= pointer - self.stack >> self.frame_bits < 8192

    def stored(self, address: int, size: int) -> Value:
        """What the loader leaves at an address."""
        word = self.image.word
        if size == word and (target := self.graph.pointer_at(address)) is not None:
            return self.pointer(target)  # Assembly need not align it.
        if (target := self.graph.pointer_at(address & -word)) is not None:
            return (
                extract(self.pointer(target), address % word, size)
                if address % word + size <= word
                else None
            )
        return int.from_bytes(self.image.read(address, size), "little")

    def _constant(self, pointer: int, size: int) -> tuple[bool, Value]:
        """Whether no code can write at a pointer, and if so, what is there."""
        address = self.address(pointer)
        if address is not None and address >= IMPORTS:
            return False, None
        if address is None or (section := self.image.section_at(address)) is None:
            return not self.on_stack(pointer), None
        fixed = section.slots or not section.writable or address in self.image.imports
        return fixed, self.stored(address, size) if fixed else None
