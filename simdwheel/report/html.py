"""Draws a document as one HTML file that needs no script and no network."""

import math
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from simdwheel.levels import LEVELS
from simdwheel.report.document import Document, Intervals, Table
from simdwheel.report.plain import figure_columns
from simdwheel.text import printable_lines

_TICKS = (0.01, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 20, 50, 100)
_MARGIN = 1.25
_PHONE_CHARACTERS = 50


@dataclass(frozen=True)
class _Axis:
    """A logarithmic scale, on which twice as fast lies as far from 1 as twice as slow."""

    low: float
    high: float

    def at(self, value: float) -> str:
        share = math.log(max(value, self.low) / self.low) / math.log(self.high / self.low)
        return f"{100 * share:.2f}%"

    def ticks(self) -> list[float]:
        return [tick for tick in _TICKS if self.low <= tick <= self.high]


def _axis(chart: Intervals) -> _Axis:
    values = [1.0, *(end for item in chart.items for end in (item.low, item.high) if end > 0)]
    return _Axis(min(values) / _MARGIN, max(values) * _MARGIN)


def _shade(part: str) -> str:
    """The style of an instruction set: one colour per rung, and grey for the rest."""
    if part in LEVELS:
        return f"rank{LEVELS[part].rank}"
    return "scalar" if part == "scalar" else "other"


def _is_wide(table: Table) -> bool:
    """Whether a phone should show each row as a card."""
    columns = zip(table.headers, *table.rows, strict=True)
    widths = [max(len(c if isinstance(c, str) else c.text) for c in column) for column in columns]
    return sum(widths) > _PHONE_CHARACTERS and len(widths) > 2


def html(document: Document) -> str:
    """The page."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: printable_lines(value) if type(value) is str else value,
    )
    page = environment.get_template("page.html.jinja").render(
        document=document,
        kind=lambda block: type(block).__name__,
        axis_of=_axis,
        shade=_shade,
        is_wide=_is_wide,
        figure_columns=figure_columns,
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()
