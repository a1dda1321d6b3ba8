"""Whole reports: a verdict with the evidence behind it."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from simdwheel.cpus import Cpu, reference_cpus
from simdwheel.errors import Exit
from simdwheel.levels import LADDERS, LEVELS
from simdwheel.pipeline.evidence.merge import EvidenceSet, WheelEvidence
from simdwheel.pipeline.gate.results import GateReport, WheelVerdict
from simdwheel.report.audit import binaries_table, counts
from simdwheel.report.bench import bench_blocks
from simdwheel.report.document import (
    Block,
    Document,
    Heading,
    Interval,
    Intervals,
    Shares,
    Table,
    Text,
)
from simdwheel.report.gate import check_blocks, result_text, verdict_blocks
from simdwheel.report.ledger import ledger_blocks
from simdwheel.verify.audit.queries import runs_on
from simdwheel.verify.audit.results import Target

_LIBRARIES_SHOWN = 12
_FUNCTIONS_SHOWN = 5
_NAME_WIDTH = 70


def _title(evidence: WheelEvidence) -> str:
    return f"{evidence.manifest.project} {evidence.manifest.label}"


def _code_blocks(target: Target, *, charts: bool) -> list[Block]:
    binaries = sorted(target.binaries, key=lambda binary: -sum(binary.instructions.values()))
    shown = {PurePosixPath(binary.path).name: binary for binary in binaries[:_LIBRARIES_SHOWN]}
    blocks: list[Block] = [Heading("The instruction sets in the wheel", 2), binaries_table(shown)]
    if len(binaries) > len(shown):
        blocks.append(Text(f"audit.json lists {len(binaries) - len(shown)} more binaries."))
    bars = [(name, dict[str, float](b.instructions)) for name, b in shown.items()]
    if charts and (bars := [bar for bar in bars if any(bar[1].values())]):
        blocks.append(Shares("Instruction sets per library", tuple(bars)))
    functions = [function for binary in binaries for function in binary.functions]
    functions.sort(key=lambda function: -sum(function.instructions.values()))
    if top := [
        (f.name[:_NAME_WIDTH], counts(f.instructions)) for f in functions[:_FUNCTIONS_SHOWN]
    ]:
        blocks.append(Table(("Function", "Vector instructions"), tuple(top)))
    return blocks


def _wheel_blocks(evidence: WheelEvidence, verdict: WheelVerdict, *, charts: bool) -> list[Block]:
    blocks: list[Block] = [Heading(_title(evidence))]
    if evidence.wheel:
        blocks.append(Text(f"Wheel: {evidence.wheel}"))
    if not evidence.problems:
        blocks += ledger_blocks(evidence.ledger) if evidence.ledger else []
        blocks += _code_blocks(evidence.target, charts=charts) if evidence.target else []
        for report in evidence.benches:
            heading, *rest = (b for b in bench_blocks(report) if not isinstance(b, Intervals))
            blocks += [Heading(heading.text, 2) if isinstance(heading, Heading) else heading, *rest]
    return blocks + check_blocks(verdict)


def _overview(report: GateReport, wheels: Sequence[WheelEvidence]) -> list[Block]:
    blocks: list[Block] = []
    if speedups := [
        Interval(f"{w.project} {w.label}", w.speedup, *w.interval, result_text(w.verdict).tone)
        for w in report.wheels
        if w.speedup and w.interval
    ]:
        blocks += [Heading("Speedup over the baseline"), Intervals(tuple(speedups))]
    mixes = {}
    for evidence in wheels:
        for old, new in evidence.profiles:
            mixes[f"{evidence.manifest.project} {old.label}"] = old.instruction_sets
            mixes[_title(evidence)] = new.instruction_sets
    if mixes:
        blocks += [Heading("What really ran"), Shares("Share of time", tuple(mixes.items()))]
    return blocks + _cpu_blocks(wheels)


def _fate(target: Target, cpu: Cpu) -> Text:
    words = {Exit.PASSED: Text("runs", "good"), Exit.FAILED: Text("does not run", "bad")}
    return words.get(runs_on(target, cpu).exit_code, Text("unsure", "doubt"))


def _cpu_blocks(wheels: Sequence[WheelEvidence]) -> list[Block]:
    blocks: list[Block] = []
    for arch in LADDERS:
        wheels = [each for each in wheels if LEVELS[each.manifest.level].arch == arch]
        if targets := {_title(each): each.target for each in wheels if each.target}:
            rows: list[tuple[str | Text, ...]] = [
                (cpu.name, *[_fate(target, cpu) for target in targets.values()])
                for cpu in reference_cpus(arch)
            ]
            blocks += [Heading("Which CPUs run which wheel"), Table(("CPU", *targets), tuple(rows))]
    return blocks


def _details(report: GateReport, found: EvidenceSet, *, charts: bool) -> list[Block]:
    blocks: list[Block] = []
    for verdict in report.wheels:
        for evidence in found.wheels:
            manifest = evidence.manifest
            key = (manifest.project, manifest.label, manifest.sha256)
            if key == (verdict.project, verdict.label, verdict.sha256) and not manifest.error:
                blocks += _wheel_blocks(evidence, verdict, charts=charts)
    return blocks


def build_document(report: GateReport, found: EvidenceSet) -> Document:
    """For a terminal: the evidence first, so that the verdict is what stays on the screen."""
    blocks = _details(report, found, charts=False) + verdict_blocks(report)
    return Document("simdwheel", tuple(blocks))


def full_document(report: GateReport, found: EvidenceSet) -> Document:
    """For a page: the verdict first, then the overview, then each wheel."""
    sound = [evidence for evidence in found.wheels if not evidence.problems]
    sound.sort(key=lambda each: (each.manifest.project, LEVELS[each.manifest.level].rank))
    blocks = (
        verdict_blocks(report) + _overview(report, sound) + _details(report, found, charts=True)
    )
    return Document(f"simdwheel: {result_text(report.verdict).text}", tuple(blocks))
