"""Writes one static package index per variant, as PEP 503 lays it out."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterable
from html import escape
from pathlib import Path
from urllib.parse import quote

from simdwheel import store, wheels
from simdwheel.errors import Exit
from simdwheel.pipeline.evidence.folder import mark_output
from simdwheel.pipeline.gate.results import GateReport, WheelVerdict

_PAGE = "index.html"


def _write_page(folder: Path, links: Iterable[tuple[str, str]]) -> None:
    anchors = "".join(f'<a href="{escape(url)}">{escape(text)}</a><br>\n' for text, url in links)
    head = '<head><meta charset="utf-8"><title>Package index</title></head>'
    store.write_text(
        folder / _PAGE, f"<!DOCTYPE html>\n<html>{head}<body>\n{anchors}</body></html>\n"
    )


def _link(verdict: WheelVerdict, folder: Path, root: Path) -> tuple[str, str]:
    wheel = Path(verdict.wheel or "").resolve()
    # A wheel beside the index is published with it. Any other is copied in.
    if not wheel.is_relative_to(root.parent):
        with store.replacing(folder / wheel.name) as scratch:
            shutil.copyfile(wheel, scratch)
        wheel = folder / wheel.name
    return (
        wheel.name,
        f"{quote(Path(os.path.relpath(wheel, folder)).as_posix())}#sha256={verdict.sha256}",
    )


def write_index(report: GateReport, root: Path) -> list[Path]:
    """List the wheels that passed under `root/<variant>/`, and return those folders.

    What an earlier run listed for the same projects is withdrawn.
    """
    root = root.resolve()
    mark_output(root)
    judged = [verdict for verdict in report.wheels if verdict.wheel]
    passed: dict[Path, dict[str, WheelVerdict]] = defaultdict(dict)
    with store.locked(root):
        for verdict in judged:
            wheel = Path(verdict.wheel or "")
            project = wheels.parse_name(wheel).project
            for page in root.glob(f"*/{project}/{_PAGE}"):
                page.unlink()
            if verdict.exit_code == Exit.PASSED:
                passed[root / verdict.variant / project].setdefault(wheel.name, verdict)
        for verdict in report.wheels:
            if not verdict.wheel:  # It failed to build or went missing, so its name is unknown.
                _withdraw(root / verdict.variant, verdict.project)
        for folder, verdicts in passed.items():
            _write_page(folder, [_link(verdict, folder, root) for verdict in verdicts.values()])
        for variant in (path for path in root.iterdir() if path.is_dir()):
            names = sorted(page.parent.name for page in variant.glob(f"*/{_PAGE}"))
            _write_page(variant, [(name, f"{quote(name)}/") for name in names])
    return list(dict.fromkeys(folder.parent for folder in passed))


def _withdraw(variant: Path, project: str) -> None:
    for page in variant.glob(f"*/{_PAGE}"):
        if f"/{quote(project)}/{quote(variant.name)}/" in page.read_text():
            page.unlink()
