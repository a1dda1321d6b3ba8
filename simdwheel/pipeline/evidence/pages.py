"""The pages of a static package index, as PEP 503 lays it out, and how to know our own."""

import re
from collections.abc import Iterable
from html import escape, unescape
from pathlib import Path
from urllib.parse import unquote

from simdwheel import store

PAGE = "index.html"
_HEAD = (
    '<!DOCTYPE html>\n<html><head><meta charset="utf-8"><title>Package index</title></head><body>\n'
)
_LINK = r'<a href="([^"]*)">[^<]*</a><br>\n'
_WHOLE = re.compile(f"{re.escape(_HEAD)}(<!-- ([\\w.-]+) -->\n)?({_LINK})*</body></html>\n")


def _own_text(folder: Path) -> re.Match[str] | None:
    try:
        return _WHOLE.fullmatch((folder / PAGE).read_text("utf-8", "replace"))
    except OSError:
        return None


def is_ours(folder: Path) -> bool:
    """Whether a folder has a page that simdwheel wrote, and that nobody has added to."""
    return _own_text(folder) is not None


def links_in(folder: Path) -> dict[str, str]:
    """Each file that our page in a folder links to, with the sha256 that it gives."""
    urls = re.findall(_LINK, found[0]) if (found := _own_text(folder)) else []
    parts = (unescape(url).partition("#sha256=") for url in urls)
    return {unquote(path): digest for path, _, digest in parts}


def is_about(folder: Path, project: str) -> bool:
    """Whether our page in a folder lists the wheels of a project of the matrix."""
    found = _own_text(folder)
    # A page of format 1 names no project, and links into its folder of evidence.
    return bool(found and (found[2] == project or f"/{project}/{folder.parent.name}/" in found[0]))


def check_writable(folder: Path) -> None:
    """Refuse a folder in which the user has a page."""
    store.check_ours(folder / PAGE, is_ours(folder) or not (folder / PAGE).exists())


def write(folder: Path, links: Iterable[tuple[str, str]], project: str = "") -> None:
    """Write a page of texts and URLs, unless the user has one there."""
    check_writable(folder)
    anchors = "".join(f'<a href="{escape(url)}">{escape(text)}</a><br>\n' for text, url in links)
    about = f"<!-- {project} -->\n" if project else ""
    store.write_text(folder / PAGE, f"{_HEAD}{about}{anchors}</body></html>\n")
