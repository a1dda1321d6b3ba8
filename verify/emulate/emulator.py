"""Runs a wheel's code as an older CPU, and tells a crash from a refusal."""

import re
import signal
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name

from simdwheel import embedded, store, wheels
from simdwheel.cpus import Cpu, parse_cpu
from simdwheel.errors import UnverifiableError, UsageError
from simdwheel.levels import LADDERS, X86
from simdwheel.progress import say, say_once
from simdwheel.text import some
from simdwheel.verify.audit.inputs.archive import member_names
from simdwheel.verify.emulate.install import check_platform, installed, owner_of
from simdwheel.verify.emulate.mapped import choice_for, installed_names, why_not_whole
from simdwheel.verify.emulate.models import Model, find_qemu, model_of
from simdwheel.verify.emulate.qemu import Guest, QemuRun, run
from simdwheel.verify.emulate.results import Emulation, Ending, Fault

SECONDS = 600
IDLE = "It loaded none of the wheel's libraries. Give code that does."
STARTED_PROGRAMS = "It started other programs, which ran on the real CPU."
_FEATURE = r"(?<![a-z])(avx|s?sse\d|fma|bmi|popcnt|x86.(64.)?v\d|sve|lse|dotprod|armv8)"
_MACHINE = r"\b(cpu|processor|machine|hardware|instruction)s?\b"
_NOT_ITS_OWN = ("test", "tests", "testing", "doc", "docs", "examples", "benchmarks", "setup")
_FRAME = re.compile(r'(?m)^  File "(/[^"]+)", line')
_LINES_KEPT = 20


def _module(member: str) -> str | None:
    path = PurePosixPath(re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", member))
    name, _, suffix = path.name.partition(".")
    words = [*path.parent.parts, *[name] * (name != "__init__")]
    importable = re.fullmatch(r"py|((cpython|pypy|abi3)[\w-]*\.)?so", suffix)
    return ".".join(words) if importable and words and all(map(str.isidentifier, words)) else None


def _imports(members: Sequence[str]) -> tuple[list[str], list[str]]:
    """The outermost modules of a wheel, and its extension modules that no CPU is named in."""
    modules = {member: name for member in members if (name := _module(member))}
    names = {name for name in modules.values() if name.partition(".")[0] not in _NOT_ITS_OWN}
    outer = [
        name
        for name in sorted(names)
        if not any(name.rsplit(".", up)[0] in names for up in range(1, name.count(".") + 1))
    ]
    extensions = [
        name
        for member, name in sorted(modules.items())
        if re.search(r"\.[\w-]+\.so$", member) and name in names and not re.search(_FEATURE, name)
    ]
    outer = [name for name in outer if not name.startswith(embedded.LOADER_PREFIX)]
    return [name for name in outer if not name.startswith("_")] or outer, extensions


def _statement(modules: Sequence[str]) -> str:
    return "import " + ", ".join(modules)


def _last_words(result: QemuRun) -> str:
    lines = result.output.strip().splitlines() or [f"exit status {result.status}"]
    return " ".join((result.exception or lines[-1]).split())[:400]


def _describe(fault: Fault) -> str:
    place = f"{fault.library} at {fault.address:#x}" if fault.library else "generated code"
    return f"`{fault.instruction}` in {f'{fault.function}, ' if fault.function else ''}{place}"


def _judge(
    result: QemuRun, model: Model, guest: Guest, code: str, timeout: float
) -> tuple[Ending, str]:
    cpu, words, fault = model.cpu, _last_words(result), result.fault
    if result.status is None:
        return "error", f"It did not finish as {cpu.name} within {timeout:g} seconds."
    if not result.started:
        return "error", f"Python itself does not start as {cpu.name}: {words}"
    if fault and fault.features:
        if not (lacking := [name for name in fault.features if name not in cpu.features]):
            return "error", f"qemu cannot run {_describe(fault)}, though {cpu.name} can."
        owner = f" It belongs to {fault.package}." if fault.package else ""
        message = f"It crashed on {cpu.name}, which lacks {some(lacking)}: {_describe(fault)}."
        return "crashed", message + owner
    if result.status == 0 and not fault:
        return "ok", f"It ran as {cpu.name}."
    if result.status == -signal.SIGILL and not fault:
        return "crashed", f"It crashed on {cpu.name} with SIGILL, which its own handler caught."
    gentle = result.status >= 0 or result.status == -signal.SIGABRT
    refusal = f"It refused to run on {cpu.name}: {words}"
    if gentle and re.search(_FEATURE, words, re.I) and re.search(_MACHINE, words, re.I):
        return "refused", refusal
    if fault:
        words = f"it trapped on {_describe(fault)}"
    elif result.status < 0:
        words = f"{signal.Signals(-result.status).name}: {words}"
    # Whether the CPU is the cause shows on the richest one that qemu has.
    richest = replace(model, option="max", features=LADDERS[cpu.arch][-2].features)
    again = run(guest, richest, code, timeout)
    if again.status != 0 or again.fault:
        return "error", f"It failed as {cpu.name}, and as a newer CPU too: {words}"
    if gentle and not fault:
        return "refused", refusal
    return "crashed", f"It crashed on {cpu.name}, and not on a newer CPU: {words}"


def _notes(result: QemuRun, model: Model) -> list[str]:
    notes = []
    if result.started_programs:
        notes.append(STARTED_PROGRAMS)
    if model.cpu.arch == X86 and "avx" in model.features and "avx2" not in model.features:
        notes.append("qemu runs lzcnt, and vbroadcastss from a register, on CPUs that lack them.")
    return notes


def _dependency_at_fault(result: QemuRun, guest: Guest, wheel: Path) -> str | None:
    """The package whose code trapped or raised, unless it is the wheel's own."""
    package = result.fault.package if result.fault else None
    if not result.fault and (frames := _FRAME.findall(result.output)):
        package = owner_of(str(Path(frames[-1]).resolve()), guest)[1]
    is_own = package and canonicalize_name(package.split()[0]) == wheels.parse_name(wheel).project
    return None if is_own else package


def emulate(
    wheel: Path,
    cpu_or_level: str | Cpu,
    *,
    code: str | None = None,
    requires: Sequence[str] = (),
    python: str | None = None,
    sysroot: Path | None = None,
    timeout: float = SECONDS,
) -> Emulation:
    """Install a wheel with `requires`, and run `code`, or else its import, as a CPU.

    This runs the wheel's code with the user's rights. It raises `UnverifiableError` where qemu
    is missing or cannot model the CPU, and where the wheel cannot be installed.
    """
    cpu = parse_cpu(cpu_or_level) if isinstance(cpu_or_level, str) else cpu_or_level
    if not wheel.is_file():
        raise UsageError(f"{wheel}: No such file")
    find_qemu(cpu)
    check_platform(wheel, cpu)
    model, members = model_of(cpu), member_names(wheel)
    outer, extensions = _imports(members)
    if not (code or outer):
        raise UnverifiableError(f"{wheel.name} has nothing to import. Give code to run with -c.")
    libraries = {
        PurePosixPath(it).name for it in members if re.search(r"\.(so(\.[\w.]+)?|simd)$", it)
    }

    def is_idle(result: QemuRun) -> bool:
        home = (guest.packages or guest.python.parents[1]).resolve()
        loaded = {Path(it).name for it in result.loaded if Path(it).is_relative_to(home)}
        return result.status == 0 and bool(libraries) and libraries.isdisjoint(loaded)

    with installed(wheel, cpu, requires, python, sysroot) as guest:
        how = "with a script" if code else "by importing it"
        say(f"Running the code of {wheel.name} as {cpu.name}, {how}.")
        say_once("qemu is not a sandbox: that code runs with your rights.")
        result = run(guest, model, source := code or _statement(outer), timeout)
        if not code and extensions and is_idle(result):
            result = run(guest, model, source := _statement(outer + extensions), timeout)
        if result.fault and result.fault.library:
            library, package = owner_of(result.fault.library, guest)
            result = replace(result, fault=replace(result.fault, library=library, package=package))
        outcome, message = _judge(result, model, guest, source, timeout)
        dependency = _dependency_at_fault(result, guest, wheel) if outcome != "ok" else None
        choices, names = embedded.choices_in(wheel), installed_names(result.loaded, guest.sites)
        mixture = why_not_whole(choices, choice_for(choices, model.features), names)
    if outcome == "ok" and is_idle(result):
        outcome, message = "error", IDLE
    if outcome == "ok" and mixture:
        outcome, message = "error", f"As {cpu.name}, {mixture}."
    output = "\n".join(result.output.splitlines()[-_LINES_KEPT:])
    return Emulation(
        store.sha256(wheel),
        cpu.name,
        outcome,
        message,
        wheel.name,
        model.option,
        source,
        result.fault,
        output,
        tuple(_notes(result, model)),
        dependency=dependency,
    )
