"""The reports of `find` and `doctor`."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import PureWindowsPath

from simdwheel import __version__
from simdwheel.levels import LEVELS
from simdwheel.report.document import Block, Bullets, Code, Document, Heading, Table, Text, Tone
from simdwheel.text import plural, some
from simdwheel.verify.advice.results import (
    CommandRun,
    Crash,
    Culprit,
    DoctorReport,
    FindReport,
    Found,
)

_VERDICTS: dict[str, tuple[str, Tone]] = {
    "passed": ("runs", "good"),
    "unverified": ("unsure", "doubt"),
    "failed": ("none runs", "bad"),
}
_NOT_THIS_CPU = (
    "This machine's CPU refused no instruction, so an emulator or the program sent the signal. "
    "To find the culprit for an emulated CPU, run `simdwheel doctor --env FOLDER --cpu NAME`."
)
_VIRTUAL_MACHINE = (
    "This is a virtual CPU model, which hides features that the real CPU most likely has. Setting "
    "the virtual machine's CPU type to its host's may fix this with no change of packages: "
    "`-cpu host` for QEMU, `host-passthrough` for libvirt, or the processor type `host` in "
    "Proxmox. Then power the virtual machine off and on."
)


def _reasons_for_passing_over(package: Found) -> Iterator[str]:
    """One for each run of versions with the same verdict."""
    for _, run in groupby(package.passed_over, key=lambda judged: judged.verdict):
        first = next(run)
        is_named = first.message.startswith(package.name)
        yield first.message if is_named else f"{package.name} {first.version}: {first.message}"


def find_document(report: FindReport) -> Document:
    """The versions, then the reason for each that is not the newest, or not sure."""
    packages = report.packages
    rows = tuple(
        (
            package.name,
            f"=={package.version}" if package.version else "none",
            Text(*_VERDICTS[package.verdict]),
            some([judged.version for judged in package.passed_over]) or "-",
            some(package.required_by, 3) or "-",
        )
        for package in packages
    )
    blocks: list[Block] = [Text(report.assumed)] if report.assumed else []
    blocks.append(Table(("Package", "Version", f"On {report.cpu}", "Passed over", "For"), rows))
    if reasons := [reason for each in packages for reason in _reasons_for_passing_over(each)]:
        blocks.append(Bullets(tuple(reasons)))
    unsure = [package for package in packages if package.verdict != "passed"]
    blocks += [Text(package.message, _VERDICTS[package.verdict][1]) for package in unsure]
    if any(package.version for package in unsure):
        blocks.append(Text("--strict passes over unsure versions. `simdwheel emulate` tries one."))
    if inferred := [package.name for package in packages if "by inference" in package.message]:
        blocks.append(Text(f"The audit passes {some(inferred)} by inference, and not by proof."))
    if report.constraints:
        blocks.append(Text(f"Wrote {report.constraints}. Give it to pip or uv with -c."))
    if report.command:
        blocks += [Text("To move your project to these versions:"), Code(report.command)]
    return Document("simdwheel find", tuple(blocks))


def _title(culprit: Culprit) -> str:
    return f"{culprit.name} {culprit.version}" if culprit.version else culprit.name


def _place(culprit: Culprit) -> str:
    if not (evidence := culprit.evidence):
        return culprit.library
    function = f" in {evidence.function[:100]}" if evidence.function else ""
    return f"{culprit.library}: `{evidence.instruction}` at {evidence.address:#x}{function}"


def _charge(culprit: Culprit) -> str:
    return f"{_title(culprit)} needs {some(culprit.lacks, 8)}, which this CPU lacks."


def early_answer(so_far: DoctorReport) -> Iterator[str]:
    """What to say at once of the newest culprit: its name, and a remedy that needs no search."""
    yield f"Found: {_charge(so_far.culprits[-1])}"
    if so_far.virtual_machine and len(so_far.culprits) == 1:
        yield (
            "This is a virtual CPU. A quick fix may be `-cpu host` for QEMU, or "
            "`host-passthrough` for libvirt."
        )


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
        seen = "" if run.untraced or run.crashes else " It met no illegal instruction."
        yield Text(f"{run.program} ended {ending}.{seen}")
    if run.untraced:
        yield Text(f"No fault could be traced, as {run.untraced}. The audit stands in.", "doubt")


def _findings(culprit: Culprit) -> list[str]:
    lines = [_place(culprit)]
    if nearest := culprit.nearest:
        sure = "can run" if nearest.verdict == "passed" else "may run, though the audit is unsure,"
        lines.append(f"The nearest version that this CPU {sure} is {nearest.version}.")
    for pin in culprit.pins:
        lines.append(f"{pin.package} holds it in place: it requires {pin.requirement}.")
    return lines


def _remedy(culprit: Culprit, level: str | None) -> list[Block]:
    """For a culprit that no other version replaces."""
    title = _title(culprit)
    if culprit.rebuild:
        text = f"{title}: {culprit.note} Build it for this CPU, and install that wheel:"
        return [Text(text), Code(culprit.rebuild)]
    if culprit.note:
        return [Text(f"{title}: {culprit.note}")]
    return [Text(f"No package owns {title}. Get or make a build of it for {level}.")]


def _doubts(report: DoctorReport) -> Iterator[Text]:
    """Those that the command's run did not touch come last, since they matter least."""
    for doubt in report.doubts:
        if doubt.loaded is not False:
            touched = " Your command loaded it." if doubt.loaded else ""
            yield Text(f"{doubt.message}{touched} {doubt.next_step}", "doubt")
    if untouched := [doubt for doubt in report.doubts if doubt.loaded is False]:
        names = some([f"{doubt.name} {doubt.version}".strip() for doubt in untouched], 20)
        yield Text(f"This run loaded no native code of {names}, so these doubts did not touch it:")
        yield from (Text(f"{doubt.message} {doubt.next_step}") for doubt in untouched)


def _what_to_do(report: DoctorReport) -> list[Block]:
    blocks: list[Block] = [Heading("What to do", 2)]
    if report.virtual_machine:
        blocks.append(Text(_VIRTUAL_MACHINE))
    if report.command:
        start = "Or install" if report.virtual_machine else "Install"
        blocks += [Text(f"{start} versions that this CPU can run:"), Code(report.command)]
        if report.pin_in:
            blocks.append(
                Text(f"Pin them in {report.pin_in} too, or the next install undoes this.")
            )
        blocks += [Text(new.message, "doubt") for new in report.install if new.verdict != "passed"]
    for culprit in (each for each in report.culprits if not each.is_mended):
        blocks += _remedy(culprit, report.level)
    return blocks


def doctor_document(report: DoctorReport) -> Document:
    """What happened, who is to blame, and last of all what to do."""
    count = plural(report.audited, "package")
    blocks: list[Block] = [
        Text(f"Audited {count} in {report.environment}, for {report.cpu} ({report.level}).")
    ]
    blocks += [Text(report.assumed)] if report.assumed else []
    blocks += _run(report.run) if report.run else ()
    for culprit in report.culprits:
        blocks += [Text(_charge(culprit), "bad"), Bullets(tuple(_findings(culprit)))]
    blocks += _doubts(report)
    if report.culprits:
        blocks += _what_to_do(report)
    elif report.doubts:
        count = plural(len(report.doubts), "package")
        blocks.append(Text(f"No culprit was found, but {count} could not be verified.", "doubt"))
    else:
        tone: Tone = "plain" if report.exit_code else "good"
        blocks.append(Text(f"No package there needs more than {report.cpu} has.", tone))
    run = report.run
    if run and run.illegal_instruction and not (run.crashes or run.untraced or report.culprits):
        blocks.append(Text(_NOT_THIS_CPU, "bad"))
    return Document("simdwheel doctor", tuple(blocks))


def bug_report(report: DoctorReport) -> Document:
    """For the makers of a package. It has no path of the user's, and none of their arguments."""
    cpu = (
        PureWindowsPath(report.cpu).name
        if report.cpu.endswith(".txt") or report.cpu[0] == "/"
        else report.cpu
    )
    blocks: list[Block] = []
    for culprit in report.culprits:
        how, source = (
            "needs an instruction that the CPU lacks",
            "Found by reading the machine code.",
        )
        if culprit.crashed:
            how, source = "died with Illegal instruction", "Seen in a run."
        lines = [source, f"The CPU lacks: {', '.join(culprit.lacks)}.", *_findings(culprit)[1:]]
        level = LEVELS.get(culprit.evidence.level or "") if culprit.evidence else None
        if level and level.rank:
            lines.append(f"The instruction is of level {level}.")
        blocks += [
            Heading(f"{_title(culprit)} {how}"),
            Code(_place(culprit)),
            Bullets(tuple(lines)),
        ]
    if not report.culprits:
        blocks.append(Text("No package was seen to need more than the CPU has."))
    blocks += _run(report.run) if report.run else ()
    if report.doubts:
        names = [
            f"{each.name} {each.version}" if each.version else "other files"
            for each in report.doubts
        ]
        blocks.append(Text(f"Could not verify: {some(names, 20)}.", "doubt"))
    if report.install:
        # The version of a conda build is followed by its build string, as in 1.2=h0_0.
        builds = [f"{new.name}={new.version}" for new in report.install if "=" in new.version]
        pins = [f"{new.name}=={new.version}" for new in report.install if "=" not in new.version]
        steps = [
            f"{tool} install {' '.join(names)}"
            for tool, names in (("conda", builds), ("pip", pins))
            if names
        ]
        blocks += [Text("A workaround:"), Code("\n".join(steps))]
    rows = (
        ("CPU", f"{cpu} ({report.level})"),
        ("Features", " ".join(report.features) or "only the baseline"),
        ("System", report.system),
        ("Python", report.python_version or "unknown"),
        ("Reported by", f"simdwheel {__version__}"),
    )
    return Document("Illegal instruction", (*blocks, Table(("", "Machine"), rows)))
