"""Finds what in an environment dies with Illegal instruction, and what to do about it."""

import os
import platform
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from simdwheel import host
from simdwheel.cpus import Cpu, parse_cpu
from simdwheel.errors import UnverifiableError, UsageError
from simdwheel.levels import LEVELS, X86, known_features
from simdwheel.store import AnyPath
from simdwheel.verify.advice import doubts, environments, installations, trace
from simdwheel.verify.advice.findings import culprit_of, examine
from simdwheel.verify.advice.releases import MAX_MEGABYTES, MAX_VERSIONS, Examiner, Limits
from simdwheel.verify.advice.results import Crash, Culprit, DoctorReport
from simdwheel.verify.advice.treatment import Sources, treat
from simdwheel.verify.audit.auditor import Auditor
from simdwheel.verify.audit.inputs import platforms
from simdwheel.verify.audit.inputs.folders import environment, place_of
from simdwheel.verify.audit.inputs.items import Item, Package
from simdwheel.verify.audit.inputs.projects.reader import open_project
from simdwheel.verify.audit.results import Evidence

_GENERIC_MODEL = re.compile(r"(?i)^(qemu|kvm)64$|QEMU Virtual CPU|Common KVM processor")


def _is_masked(cpu: Cpu) -> bool:
    """A hypervisor's default model, or one that hides the AVX of any recent host."""
    hides_avx = cpu.arch == X86 and "hypervisor" in cpu.features and not cpu.runs(LEVELS["avx"])
    return hides_avx or bool(_GENERIC_MODEL.search(cpu.name))


def _assumed(cpu: Cpu) -> str:
    """With OPENBLAS_CORETYPE=Haswell, a NumPy that passes the audit dies on a CPU without AVX."""
    names = ", ".join(host.dispatch_variables(os.environ))
    if not names:
        return cpu.assumed
    warning = (
        f"Unset {names}, which this shell sets. Such a variable can make a library run code that "
        "the CPU lacks, even if every package passes."
    )
    return f"{cpu.assumed} {warning}".strip()


def _holder(library: Path, items: Sequence[Item]) -> tuple[Package, str] | None:
    """The package that holds a file, and the file's path within it."""
    for item in items:
        if isinstance(item, Package):
            for name, path in item.files:
                if path.name == library.name and path.resolve() == library.resolve():
                    return item, name
    return None


def _blamed(crash: Crash, items: Sequence[Item]) -> tuple[Crash, Culprit]:
    """The crash with the name of its package, and that package as a culprit."""
    fault, owner = crash.fault, None
    name = f"code that {crash.program} generated"
    if fault.library:
        library = Path(fault.library)
        held = _holder(library, items)
        if not held and (place := place_of(library)):
            held = _holder(library, environment(place).items())
        owner, name = (held[0].owner, held[1]) if held else (None, library.name)
    evidence = Evidence(
        fault.function or "", fault.address, fault.instruction, fault.level, fault.features
    )
    culprit = replace(culprit_of(owner, name), lacks=crash.lacks, evidence=evidence, crashed=True)
    package = f"{owner.name} {owner.version}" if owner else None
    return replace(crash, fault=replace(fault, package=package)), culprit


def doctor(
    env: AnyPath | None = None,
    *,
    files: Sequence[AnyPath] = (),
    cpu: str = "host",
    command: Sequence[str] = (),
    strict: bool = False,
    max_versions: int = MAX_VERSIONS,
    max_megabytes: int = MAX_MEGABYTES,
    cache: bool = True,
    on_culprit: Callable[[DoctorReport], None] | None = None,
) -> DoctorReport:
    """Examine an environment, as `simdwheel doctor` does. This runs `command`, if there is one.

    With `files`, it examines what they would install. `on_culprit` gets the report so far each time
    that it gains a culprit, long before the search for remedies ends.
    """
    model, limits = parse_cpu(cpu), Limits(max_versions, max_megabytes)
    if not model.level:
        raise UnverifiableError(f"Code for {model.arch} cannot be audited.")
    if files and (env or command):
        raise UsageError("-r examines what a file would install, so give no --env and no command.")
    if env:
        environment(Path(env))  # A mistake in it must not show only after a long command.
    run = trace.run(command) if command else None

    with ExitStack() as cleanup:
        if files:
            python = platforms.TargetPython(platforms.platform_for(model.arch))
            project, index = cleanup.enter_context(open_project(files, python))
            installation = installations.of_project(", ".join(map(str, files)), project, index)
        else:
            chosen = environments.choose(Path(env) if env else None, command, run)
            installation = installations.of_environment(chosen, model)
        blamed = [_blamed(crash, installation.items) for crash in run.result.crashes] if run else []
        report = DoctorReport(
            cpu=model.name,
            level=model.level.name,
            features=tuple(name for name in known_features(model.arch) if name in model.features),
            system=f"{platform.system()} {platform.machine()}",
            environment=installation.label,
            python_version=installation.python.version,
            audited=len(installation.items),
            run=replace(run.result, crashes=tuple(crash for crash, _ in blamed)) if run else None,
            virtual_machine=_is_masked(model),
            assumed=_assumed(model),
        )
        known: dict[str, Culprit] = {}
        sources = cleanup.enter_context(Sources(installation))

        def announce(culprit: Culprit) -> None:
            if culprit.name not in known:
                known[culprit.name] = culprit
                sources.expect(culprit)
                if on_culprit:
                    on_culprit(replace(report, culprits=tuple(known.values())))

        for crash, culprit in blamed:
            if crash.lacks and not crash.handled:
                announce(culprit)
        died = dict(known)

        only = platforms.binary_format(installation.python.platform)
        auditor = cleanup.enter_context(Auditor(cache=cache, cpus=[model], only=only))
        examiner = Examiner(auditor, model, strict)
        findings = examine(installation, examiner, announce)
        failed = [finding.culprit for finding in findings if finding.culprit]
        culprits = [*died.values(), *(each for each in failed if each.name not in died)]
        unforeseen = died.keys() - {culprit.name for culprit in failed}
        treatment = treat(installation, sources, culprits, examiner, limits, unforeseen)

    doubted = [
        doubts.described(finding, model, cpu, run)
        for finding in findings
        if finding.judged.verdict == "unverified" and finding.judged.name not in died
    ]
    pin_in = ", ".join(map(str, treatment.projects_to_edit))
    if files and treatment.command and not treatment.edits_the_project:
        pin_in = installation.label
    return replace(
        report,
        culprits=treatment.culprits,
        doubts=tuple(doubted),
        install=treatment.install,
        command=treatment.command,
        pin_in=pin_in or None,
    )
