"""The report of `fuse`."""

from simdwheel.pipeline.publish.fusion import FuseReport
from simdwheel.report.document import Block, Bullets, Document, Table, Text
from simdwheel.report.gate import result_text
from simdwheel.text import some


def _size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB"


def fuse_document(report: FuseReport) -> Document:
    """The builds, what stays at the baseline, and the audit's word on the whole."""
    rows = tuple(
        (it.level, it.wheel, _size(it.size), some(it.modules) or ("-" if at else "the baseline"))
        for at, it in enumerate(report.builds)
    )
    blocks: list[Block] = [Table(("Level", "Build", "Size", "Modules"), rows)]
    lines = [f"{name} stays at the baseline: {reason}." for name, reason in report.kept.items()]
    if report.loader:
        lines.append(f"`{report.loader}.level` tells which build was loaded.")
    else:
        lines.append("Nothing can be chosen at import, so every CPU gets the baseline.")
    if "-linux_" in report.wheel.rpartition("/")[2]:
        lines.append("PyPI refuses its tag. Run `auditwheel repair` on each build first.")
    blocks += [Bullets(tuple(lines)), Text(f"Wrote {report.wheel} ({_size(report.size)}).")]
    verdict = result_text(report.verdict)
    blocks.append(Text(f"{verdict.text.capitalize()}: {report.message}", verdict.tone))
    return Document("simdwheel fuse", tuple(blocks))
