"""The blocks that every report is made of. They hold plain text; renderers escape it."""

from dataclasses import dataclass
from typing import Literal

Tone = Literal["plain", "good", "bad", "doubt"]


@dataclass(frozen=True)
class Heading:
    """Starts a section. `depth` is 1 or 2."""

    text: str
    depth: int = 1


@dataclass(frozen=True)
class Text:
    """A paragraph, or a table cell with a tone."""

    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Bullets:
    """A list of remarks."""

    items: tuple[str, ...]


@dataclass(frozen=True)
class Code:
    """Lines shown as they are: a command, a log, a disassembly."""

    text: str


@dataclass(frozen=True)
class Table:
    """Rows under headers. Columns of figures are aligned to the right."""

    headers: tuple[str, ...]
    rows: tuple[tuple[str | Text, ...], ...]


@dataclass(frozen=True)
class Interval:
    """A speedup with its confidence interval."""

    label: str
    value: float
    low: float
    high: float
    tone: Tone = "plain"


@dataclass(frozen=True)
class Intervals:
    """A chart of speedups against 1x. Only HTML draws it, so give the figures in a table too."""

    items: tuple[Interval, ...]


@dataclass(frozen=True)
class Shares:
    """One stacked bar per label, from amounts per instruction set. Text formats get a table."""

    title: str
    bars: tuple[tuple[str, dict[str, float]], ...]

    def parts(self) -> list[str]:
        """Every instruction set that occurs, in order of first use."""
        return list(dict.fromkeys(part for _, amounts in self.bars for part in amounts))

    def table(self) -> Table:
        """The same shares as percentages."""
        parts = self.parts()
        rows = []
        for label, amounts in self.bars:
            total = sum(amounts.values()) or 1
            rows.append((label, *(f"{amounts.get(part, 0) / total:.1%}" for part in parts)))
        return Table((self.title, *parts), tuple(rows))


Block = Heading | Text | Bullets | Code | Table | Intervals | Shares


@dataclass(frozen=True)
class Document:
    """A whole report. The title is used where a format needs one."""

    title: str
    blocks: tuple[Block, ...]
