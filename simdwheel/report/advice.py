"""The reports of `find` and `doctor`."""

from collections.abc import Iterator
from pathlib import PureWindowsPath

from simdwheel import __version__
from simdwheel.levels import LEVELS
from simdwheel.report.document import Block, Bullets, Code, Document, Heading, Table, Text, Tone
from simdwheel.text import plural, some
from simdwheel.verify.advice.results import CommandRun, Crash, Culprit, DoctorReport, FindReport

_VERDICTS: dict[str, tuple[str, Tone]] = {
    "passed": ("runs", "good"),
    "unverified": ("unsure", "doubt"),
    "failed": ("none runs", "bad"),
}
_VIRTUAL_MACHINE = (
    "This is a virtual CPU model, which hides features that the real CPU most likely has. Giving "
    "the virtual machine its host's model may mend all of this: `-cpu host` for QEMU, "
    "`host-passthrough` for libvirt, or the processor type `host` in Proxmox. Then shut it down "
    "and start it."
)


def find_document(report: FindReport) -> Document:
    """The versions, then the reason for each that is not the newest, or not sure."""
    rows = tuple(
        (
            it.name,
            f"=={it.version}" if it.version else "none",
            Text(*_VERDICTS[it.verdict]),
            some([each.version for each in it.passed_over]) or "-",
            some(it.required_by, 3) or "-",
        )
        for it in report.packages
    )
    blocks: list[Block] = [
        Table(("Package", "Version", f"On {report.cpu}", "Passed over", "For"), rows)
    ]
    reasons = [
        each.message if each.verdict == "failed" else f"{it.name} {each.version}: {each.message}"
        for it in report.packages
        for at, each in enumerate(it.passed_over)
        if at == 0 or each.verdict != it.passed_over[at - 1].verdict
    ]
    blocks += [Bullets(tuple(reasons))] if reasons else []
    doubts = (it for it in report.packages if it.verdict != "passed")
    blocks += [Text(it.message, _VERDICTS[it.verdict][1]) for it in doubts]
    if any(it.version and it.verdict != "passed" for it in report.packages):
        blocks.append(Text("--strict passes over unsure versions. `simdwheel emulate` tries one."))
    if inferred := [it.name for it in report.packages if "by inference" in it.message]:
        blocks.append(Text(f"The audit passes {some(inferred)} by inference, and not by proof."))
    if report.constraints:
        blocks.append(Text(f"Wrote {report.constraints}. Give it to pip or uv with -c."))
    return Document("simdwheel find", tuple(blocks))


def _title(culprit: Culprit) -> str:
    return f"{culprit.name} {culprit.version}" if culprit.version else culprit.name


def _place(culprit: Culprit) -> str:
    if not (it := culprit.evidence):
        return culprit.library
    function = f" in {it.function[:100]}" if it.function else ""
    return f"{culprit.library}: `{it.instruction}` at {it.address:#x}{function}"


def _crash(crash: Crash) -> Text:
    fault, who = crash.fault, "a child process" if crash.in_child else "the command"
    library = PureWindowsPath(fault.library).name if fault.library else "generated code"
    where = f"`{fault.instruction}` in {library}" + f", of {fault.package}" * bool(fault.package)
    if crash.handled:
        text = (
            f"{crash.program} ({who}) caught an Illegal instruction at {where}, and failed later."
        )
        return Text(f"{text} It may only have been probing the CPU.", "doubt")
    text = f"{crash.program} ({who}) died with Illegal instruction at {where}."
    if crash.lacks:
        return Text(f"{text} This CPU lacks {', '.join(crash.lacks)}.", "bad")
    cause = "That needs no feature that this CPU is known to lack, so it is a trap or a bug there"
    return Text(f"{text} {cause}. Report it to the makers of that code.", "bad")


def _run(run: CommandRun) -> Iterator[Text]:
    yield from map(_crash, run.crashes)
    if run.illegal_instruction and not run.crashes:
        yield Text(f"{run.program} died with Illegal instruction.", "bad")
    elif not run.illegal_instruction:
        ending = f"by signal {-run.status}" if run.status < 0 else f"with status {run.status}"
        seen = "" if run.untraced or run.crashes else " The CPU refused no instruction of it."
        yield Text(f"{run.program} ended {ending}.{seen}")
    if run.untraced:
        yield Text(f"No fault could be traced, as {run.untraced}. The audit stands in.", "doubt")


def _findings(culprit: Culprit) -> list[str]:
    lines = [_place(culprit)]
    if nearest := culprit.nearest:
        sure = "can run" if nearest.verdict == "passed" else "may run, though the audit is unsure,"
        lines.append(f"The nearest version that this CPU {sure} is {nearest.version}.")
    return lines + [
        f"{it.package} holds it in place: it requires {it.requirement}." for it in culprit.pins
    ]


def _remedy(culprit: Culprit, level: str | None) -> list[Block]:
    """For a culprit that pip cannot replace."""
    title = _title(culprit)
    if culprit.rebuild:
        text = f"{title}: {culprit.note} Build it for this CPU, and install that wheel:"
        return [Text(text), Code(culprit.rebuild)]
    if culprit.installer == "conda":
        text = f"{title} is conda's. List its other builds, and check one with `simdwheel audit`:"
        return [Text(text), Code(f"conda search {culprit.name}")]
    if culprit.note:
        return [Text(f"{title}: {culprit.note}")]
    return [Text(f"No package owns {title}. Get or make a build of it for {level}.")]


def _what_to_do(report: DoctorReport) -> list[Block]:
    blocks: list[Block] = [Heading("What to do", 2)]
    if report.virtual_machine:
        blocks.append(Text(_VIRTUAL_MACHINE))
    if report.command:
        start = "Or install" if report.virtual_machine else "Install"
        blocks += [Text(f"{start} versions that this CPU can run:"), Code(report.command)]
        blocks += [Text(it.message, "doubt") for it in report.install if it.verdict != "passed"]
    for culprit in (it for it in report.culprits if not it.is_mended):
        blocks += _remedy(culprit, report.level)
    return blocks


def doctor_document(report: DoctorReport) -> Document:
    """What happened, who is to blame, and last of all what to do."""
    count = plural(report.audited, "package")
    blocks: list[Block] = [
        Text(f"Audited {count} in {report.environment}, for {report.cpu} ({report.level}).")
    ]
    blocks += _run(report.run) if report.run else ()
    for it in report.culprits:
        text = f"{_title(it)} needs {some(it.lacks, 8)}, which this CPU lacks."
        blocks += [Text(text, "bad"), Bullets(tuple(_findings(it)))]
    blocks += [Text(it.message, "doubt") for it in report.doubts]
    if report.culprits:
        blocks += _what_to_do(report)
    elif report.doubts:
        text = "Nothing was seen to need more than this CPU has, but what is above is in doubt."
        hint = " To see whether your program dies there, run `simdwheel doctor -- COMMAND`."
        blocks.append(Text(text + hint * (not report.run), "doubt"))
    else:
        tone: Tone = "plain" if report.exit_code else "good"
        blocks.append(Text("No package there needs more than this CPU has.", tone))
    return Document("simdwheel doctor", tuple(blocks))


def bug_report(report: DoctorReport) -> Document:
    """For the makers of a package. It has no path of the user's, and none of their arguments."""
    cpu = (
        PureWindowsPath(report.cpu).name
        if report.cpu.endswith(".txt") or report.cpu[0] == "/"
        else report.cpu
    )
    blocks: list[Block] = []
    for it in report.culprits:
        how = (
            "died with Illegal instruction"
            if it.crashed
            else "needs an instruction that the CPU lacks"
        )
        level = it.evidence.level if it.evidence and it.evidence.level in LEVELS else None
        lines = [f"The CPU lacks: {', '.join(it.lacks)}.", *_findings(it)[1:]]
        lines += [f"The instruction is of level {level}."] if level and LEVELS[level].rank else []
        source = "Seen in a run." if it.crashed else "Found by reading the machine code."
        blocks += [Heading(f"{_title(it)} {how}"), Code(_place(it)), Bullets((source, *lines))]
    if not report.culprits:
        blocks.append(Text("No package was seen to need more than the CPU has."))
    blocks += _run(report.run) if report.run else ()
    if doubted := [
        f"{it.name} {it.version}" if it.version else "other files" for it in report.doubts
    ]:
        blocks.append(Text(f"Could not verify: {some(doubted, 20)}.", "doubt"))
    if report.install:
        pins = " ".join(f"{it.name}=={it.version}" for it in report.install)
        blocks += [Text("A workaround:"), Code(f"pip install {pins}")]
    rows = (
        ("CPU", f"{cpu} ({report.level})"),
        ("Features", " ".join(report.features) or "only the baseline"),
        ("System", report.system),
        ("Python", report.python_version or "unknown"),
        ("Reported by", f"simdwheel {__version__}"),
    )
    return Document("Illegal instruction", (*blocks, Table(("", "Machine"), rows)))
