"""Draws a document for a terminal, or as Markdown."""

import re
from collections.abc import Callable

from tabulate import tabulate

from simdwheel.report.document import Block, Bullets, Code, Document, Heading, Shares, Table, Text
from simdwheel.text import printable, printable_lines, without_commands

_COLOURS = {"good": "32", "bad": "1;31", "doubt": "33"}
_FIGURE = re.compile(r"-?|-?[\d,.]+ ?(%|x|[mun]?s|[kMG]B)?")
_MARKUP = re.compile(r"[\\`*\[\]|~$!#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def figure_columns(table: Table) -> list[bool]:
    """For each column, whether it holds only figures."""
    return [
        all(_FIGURE.fullmatch(cell if isinstance(cell, str) else cell.text) for cell in column)
        for column in zip(*table.rows, strict=True)
    ]


def _table(table: Table, draw: Callable[[str | Text], str], style: str) -> str:
    return tabulate(
        [[draw(cell) for cell in row] for row in table.rows],
        [draw(header) for header in table.headers],
        tablefmt=style,
        disable_numparse=True,
        colalign=["right" if figures else "left" for figures in figure_columns(table)],
    )


def terminal(document: Document, *, colour: bool = False) -> str:
    """Plain text, with the verdicts in colour if asked."""

    def draw(item: str | Text) -> str:
        if isinstance(item, str):
            return printable(item)
        code = _COLOURS.get(item.tone) if colour else None
        return f"\x1b[{code}m{printable(item.text)}\x1b[0m" if code else printable(item.text)

    def block(item: Block) -> str:
        match item:
            case Heading(text, 1):
                return f"{draw(text)}\n{'=' * min(len(draw(text)), 100)}"
            case Heading(text):
                return f"{draw(text)}:"
            case Text():
                return draw(item)
            case Bullets(items):
                return "\n".join(f"- {draw(line)}" for line in items)
            case Code(text):
                return "\n".join(f"    {line}" for line in printable_lines(text).splitlines())
            case Table():
                return _table(item, draw, "simple")
            case Shares():
                return block(item.table())
        return ""

    return without_commands("\n\n".join(filter(None, map(block, document.blocks)))) + "\n"


def markdown(document: Document) -> str:
    """GitHub-flavoured Markdown, in which no name can become a link, a tag or a mention."""

    def draw(item: str | Text) -> str:
        if isinstance(item, Text):
            return f"**{draw(item.text)}**" if item.tone in ("bad", "doubt") else draw(item.text)
        escaped = _MARKUP.sub(r"\\\g<0>", printable(item))
        escaped = escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        return escaped.replace("@", "@&#8203;")

    def block(item: Block) -> str:
        match item:
            case Heading(text, depth):
                return f"{'#' * (depth + 1)} {draw(text)}"
            case Text():
                return draw(item)
            case Bullets(items):
                return "\n".join(f"- {draw(line)}" for line in items)
            case Code(text):
                fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 3)
                return f"{fence}\n{printable_lines(text.rstrip())}\n{fence}"
            case Table():
                return _table(item, draw, "pipe")
            case Shares():
                return block(item.table())
        return ""

    return without_commands("\n\n".join(filter(None, map(block, document.blocks)))) + "\n"
