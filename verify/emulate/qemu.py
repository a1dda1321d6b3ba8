"""One run of Python under qemu, and the instruction that ended it."""

import os
import re
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from simdwheel import envs, process
from simdwheel.host import DISPATCH_VARIABLES
from simdwheel.levels import X86
from simdwheel.verify.binary.features import masks_for
from simdwheel.verify.emulate.models import Model
from simdwheel.verify.emulate.results import Fault

# Variables that force a library's choice of kernels, or change what qemu emulates.
_FORCING = re.compile(
    r"QEMU_|LD_PRELOAD|OPENSSL_(ia32|arm)cap|ARROW_USER_SIMD|BLIS_ARCH|FAISS_(OPT|DISABLE)|"
    r"OPENCV_CPU|NUMBA_CPU|RAPIDFUZZ_IMPL|JSIMD_FORCE|POLARS_(SKIP_CPU|FORCE_PKG)|PYTHONFAULT"
)
_MAPPING = re.compile(r"^(\w+)-(\w+) \S+ (\w+) \S+ \d+ +(/.*)$", re.MULTILINE)
_QEMU_LINE = re.compile(r"^qemu(-\w+)?: (warning: TCG|uncaught target signal).*\n", re.MULTILINE)
_OUTPUT_KEPT = 1 << 14
_SIGINFO, _CODE_BYTES = 24, 15


@dataclass(frozen=True)
class Guest:
    """A Python with the wheel installed."""

    python: Path
    packages: Path | None = None
    """A folder to add to its path, where it has no environment of its own."""
    sysroot: Path | None = None


@dataclass(frozen=True)
class QemuRun:
    """How a run ended. `status` is negative for a signal, and None if time ran out."""

    status: int | None
    started: bool
    output: str
    exception: str
    fault: Fault | None
    loaded: frozenset[str]
    started_programs: bool


def _fault(record: bytes, arch: str) -> Fault | None:
    from simdwheel.verify.binary import symbols
    from simdwheel.verify.binary.decode import aarch64, x86

    if len(record) < _SIGINFO + _CODE_BYTES:
        return None
    cause, address = struct.unpack_from("<8xi4xQ", record)
    if cause <= 0:
        return None  # Another handler caught the fault and raised the signal anew.
    # Threads that fault together each add a record, of which the last is whole.
    code, library, function = record[-_CODE_BYTES:], None, None
    for start, end, offset, name in _MAPPING.findall(os.fsdecode(record[_SIGINFO:-_CODE_BYTES])):
        if int(start, 16) <= address < int(end, 16) and Path(name).is_file():
            library, place = name, address - int(start, 16) + int(offset, 16)
            function = symbols.function_at(Path(name), place)
            address = symbols.address_of(Path(name), place) or place
            with Path(name).open("rb") as file:
                file.seek(place)
                code = file.read(_CODE_BYTES)
            break
    if arch == X86:
        instruction = x86.decode(code)
        text, mask = x86.text_of(code, address), x86.mask_of(instruction) if instruction else 0
    else:
        text, mask = aarch64.text_of(code), aarch64.row_of(struct.unpack_from("<I", code)[0]).needs
    masks = masks_for(arch)
    return Fault(text, masks.features(mask), masks.level(mask).name, library, function, address)


def _root(folder: Path, model: Model, sysroot: Path | None) -> Path:
    """The folder in which qemu looks for each absolute path before it tries the real one."""
    root = folder / "root"
    (root / "proc").mkdir(parents=True)
    (root / "proc" / "cpuinfo").write_text(model.cpuinfo(), encoding="utf-8")
    for name in ("lib", "lib64", "usr"):
        if sysroot and (sysroot / name).exists():
            (root / name).symlink_to((sysroot / name).resolve())
    return root


def _environ(guest: Guest) -> dict[str, str]:
    env = {
        name: value
        for name, value in envs.isolated_environ().items()
        if name not in DISPATCH_VARIABLES and not _FORCING.match(name)
    }
    if guest.packages:
        env |= {"PYTHONPATH": str(guest.packages), "PYTHONNOUSERSITE": "1"}
    return env | {"PYTHONUNBUFFERED": "1"}


def run(guest: Guest, model: Model, code: str, timeout: float) -> QemuRun:
    """Run `code`, in an empty folder so that no source tree hides the installed wheel."""
    with tempfile.TemporaryDirectory(prefix="simdwheel-") as name:
        folder = Path(name)
        (folder / "work").mkdir()
        (folder / "code").write_bytes(code.encode(errors="surrogateescape"))
        qemu = [model.qemu, "-cpu", model.option, "-L", _root(folder, model, guest.sysroot)]
        python = [guest.python, Path(__file__).with_name("guest.py"), folder]
        # Without the limit, qemu writes the whole memory of a crashed guest to a file.
        command = ["sh", "-c", 'ulimit -c 0; exec "$@"', "sh", *map(str, [*qemu, *python])]
        with (folder / "output").open("w+b") as log:
            options = {"cwd": folder / "work", "env": _environ(guest), "stdout": log, "stderr": log}
            with process.started(command, **options) as child:
                try:
                    status = child.wait(timeout)
                except subprocess.TimeoutExpired:
                    status = None
            log.seek(max(log.seek(0, os.SEEK_END) - _OUTPUT_KEPT, 0))
            output = _QEMU_LINE.sub("", log.read().decode(errors="replace"))

        def left(name: str) -> bytes:
            return (folder / name).read_bytes() if (folder / name).exists() else b""

        return QemuRun(
            status,
            (folder / "started").exists(),
            output,
            left("exception").decode().strip(),
            _fault(left("fault"), model.cpu.arch),
            frozenset(match[3] for match in _MAPPING.findall(os.fsdecode(left("maps")))),
            (folder / "programs").exists(),
        )
