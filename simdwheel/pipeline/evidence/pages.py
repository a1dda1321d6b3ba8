"""The pages of a static package index, as PEP 503 lays it out.

simdwheel replaces only a page that it wrote, and knows one by its exact form:

    <!DOCTYPE html>
    <html><head>...</head><body>
    <!-- the project's name in the matrix, on a page of wheels -->
    <a href="sample-1.0-py3-none-linux_x86_64.whl#sha256=...">...</a><br>
    </body></html>
"""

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
_FOOT = "</body></html>\n"
_PROJECT_COMMENT = r"<!-- (?P<project>[\w.-]+) -->\n"
# A link leads to a folder, or to a file with its digest.
_LINK = r'<a href="([^"]*(?:/|#sha256=[0-9a-f]{64}))">[^<]*</a><br>\n'
_OUR_PAGE = re.compile(f"{re.escape(_HEAD)}({_PROJECT_COMMENT})?({_LINK})*{_FOOT}")


def _match_our_page(folder: Path) -> re.Match[str] | None:
    """A folder's page, parsed. None if it has no page, or one that someone else wrote or edited."""
    try:
        return _OUR_PAGE.fullmatch((folder / PAGE).read_text("utf-8", "replace"))
    except OSError:
        return None


def has_our_page(folder: Path) -> bool:
    """Whether a folder has a page that simdwheel wrote, and that nobody has added to."""
    return _match_our_page(folder) is not None


def links_in(folder: Path) -> dict[str, str]:
    """Each file that our page in a folder links to, with the sha256 that the link gives."""
    page = _match_our_page(folder)
    if page is None:
        return {}
    digests = {}
    for url in re.findall(_LINK, page.string):
        path, _, digest = unescape(url).partition("#sha256=")
        digests[unquote(path)] = digest
    return digests


def is_about(folder: Path, project: str) -> bool:
    """Whether our page in `index/<variant>/<package>/` lists wheels of a project of the matrix."""
    page = _match_our_page(folder)
    if page is None:
        return False
    # A page of format 1 names no project, but links into the project's evidence folder.
    variant = folder.parent.name
    return page["project"] == project or f"/{project}/{variant}/" in page.string


def check_writable(folder: Path) -> None:
    """Raise an error if the user has a page of their own in a folder."""
    store.check_ours(folder / PAGE, has_our_page(folder) or not (folder / PAGE).exists())


def write(folder: Path, links: Iterable[tuple[str, str]], project: str = "") -> None:
    """Write a page of links, each given as its text and its URL, unless the user has one there."""
    check_writable(folder)
    comment = f"<!-- {project} -->\n" if project else ""
    anchors = "".join(f'<a href="{escape(url)}">{escape(text)}</a><br>\n' for text, url in links)
    store.write_text(folder / PAGE, f"{_HEAD}{comment}{anchors}{_FOOT}")
