"""A benchmark's comparisons, as blocks."""

from simdwheel.errors import Exit
from simdwheel.report.document import (
    Block,
    Bullets,
    Code,
    Heading,
    Interval,
    Intervals,
    Shares,
    Table,
    Text,
    Tone,
)
from simdwheel.text import plural
from simdwheel.verify.bench.results import BenchReport, Change, Comparison, Measured, judge

_CLOCKS = {"cpu": "CPU time", "wall": "wall time", "reported": "the command's own figure"}
_TONES: dict[Exit, Tone] = {Exit.PASSED: "good", Exit.FAILED: "bad", Exit.UNVERIFIED: "doubt"}


def duration(seconds: float) -> str:
    """Three figures, in the unit that suits."""
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= 0.9995 * size:
            return (
                f"{seconds / size:.0f} {unit}"
                if seconds >= 99.95 * size
                else f"{seconds / size:#.3g} {unit}"
            )
    return f"{seconds * 1e9:.0f} ns"


def calls(count: float) -> str:
    """A count of calls, which for one step may be a fraction."""
    return f"{round(count, 1):,}".removesuffix(".0")


def change_blocks(title: str, changes: tuple[Change, ...]) -> list[Block]:
    """A table of ops before and after, or nothing."""
    rows = tuple(
        (
            each.name,
            duration(each.old),
            duration(each.new),
            f"{each.ratio:.2f}x" if each.old else "-",
            calls(each.old_calls),
            calls(each.new_calls),
        )
        for each in changes
    )
    headers = (title, "Before", "After", "Ratio", "Calls before", "Calls after")
    return [Table(headers, rows)] if rows else []


def _value(value: float | None, comparison: Comparison) -> str:
    if value is None:
        return "-"
    if comparison.unit == "s":
        return duration(value)
    return (
        f"{value:,.0f} {comparison.unit}".strip()
        if value >= 1000
        else f"{value:.4g} {comparison.unit}".strip()
    )


def _tone(comparison: Comparison, report: BenchReport) -> Tone:
    return _TONES[judge(comparison, report.min_speedup)]


def _row(each: Comparison, report: BenchReport) -> tuple[str | Text, ...]:
    verdict = str(each.verdict)
    if each.interval and report.min_speedup and each.interval[0] < report.min_speedup:
        verdict += ", minimum not met"
    return (
        each.base,
        each.candidate,
        _value(each.base_value, each),
        _value(each.candidate_value, each),
        f"{each.speedup:.2f}x" if each.speedup else "-",
        "{:.2f} to {:.2f}".format(*each.interval) if each.interval else "-",
        "differ" if each.results_differ else "agree" if each.results_compared else "not compared",
        Text(verdict, _tone(each, report)),
    )


def _method(report: BenchReport) -> list[Block]:
    timed = [each for each in report.comparisons if each.clock]
    if not timed:
        return []
    clocks = " or ".join(dict.fromkeys(_CLOCKS[each.clock] for each in timed if each.clock))
    scope = " for all intervals together" if len(report.comparisons) > 1 else ""
    text = (
        f"{plural(timed[0].pairs, 'pair')} of fresh processes, by {clocks}. "
        f"{100 * report.confidence:g}% confidence{scope}."
    )
    if machine := report.machine:
        text += f" {machine.cpu}, {plural(machine.cpus, 'CPU')}."
    return [Text(text)]


def _details(each: Comparison, report: BenchReport) -> list[Block]:
    blocks: list[Block] = []
    if each.verdict != "faster" or _tone(each, report) != "good":
        subject = "" if each.failure else f"{each.candidate}: "
        blocks.append(Text(subject + each.reason, _tone(each, report)))
    if each.log and each.failure not in ("results-differ", "results-vary"):
        blocks += [Code(each.log_tail)] if each.log_tail else []
        blocks.append(Text(f"Log: {each.log}"))
    if each.causes:
        blocks.append(Heading(f"Why {each.candidate} is not faster", 2))
        blocks.append(Bullets(tuple(cause.text for cause in each.causes)))
    if each.regressions:
        blocks.append(Heading(f"Ops that got slower in {each.candidate}", 2))
        blocks += change_blocks("Op, for one step", each.regressions)
    return blocks


def _sides(sides: tuple[Measured, ...]) -> list[Block]:
    blocks: list[Block] = []
    if rates := [(each.label, f"{each.own_rate:.2f}") for each in sides if each.own_rate]:
        blocks.append(
            Table(("Side", "Images/sec that the script printed (one run, wall time)"), tuple(rates))
        )
    if sampled := [each for each in sides if each.instruction_sets]:
        bars = tuple((each.label, each.instruction_sets) for each in sampled)
        blocks.append(Shares("What ran", bars))
        chosen = [{d.library: d.level or d.answer for d in each.dispatch} for each in sampled]
        if libraries := list(dict.fromkeys(name for levels in chosen for name in levels)):
            rows = tuple(
                (each.label, *(levels.get(name, "-") for name in libraries))
                for each, levels in zip(sampled, chosen, strict=True)
            )
            blocks.append(Table(("What each library chose", *libraries), rows))
    return blocks


def bench_blocks(report: BenchReport) -> list[Block]:
    """The table of verdicts, then the reasons, the evidence for caps, and the warnings."""
    if report.skipped:
        return [Heading("Speed"), Text(report.skipped, "doubt" if report.exit_code else "plain")]
    comparisons = report.comparisons
    headers = (
        "Base",
        "Candidate",
        "Before",
        "After",
        "Speedup",
        "Interval",
        "Results",
        "Verdict",
    )
    blocks: list[Block] = [
        Heading(f"Speed of {report.workload}" if report.workload else "Speed"),
        Table(headers, tuple(_row(each, report) for each in comparisons)),
        *_method(report),
    ]
    if intervals := tuple(
        Interval(each.candidate, each.speedup, *each.interval, _tone(each, report))
        for each in comparisons
        if each.speedup and each.interval
    ):
        blocks.append(Intervals(intervals))
    # A base that failed gives every one of its comparisons the same details.
    for details in dict.fromkeys(tuple(_details(each, report)) for each in comparisons):
        blocks += details
    blocks += _sides(report.sides)
    if warnings := dict.fromkeys(text for each in comparisons for text in each.warnings):
        blocks += [Heading("Warnings", 2), Bullets(tuple(warnings))]
    return blocks
