"""Repairs a built wheel: auditwheel bundles the libraries that it links, and tags it manylinux.

A project may name a `repair_command` of its own, as it would for cibuildwheel. Either command runs
where the wheel was built, because that is where its libraries are.
"""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from simdwheel import process, store, wheels
from simdwheel.builders.build import run_script
from simdwheel.builders.plan import Job, Plan
from simdwheel.builders.publish import tools
from simdwheel.builders.recipes import plan_for
from simdwheel.errors import BuildError
from simdwheel.inputs import variables
from simdwheel.inputs.record import Inputs
from simdwheel.inputs.trace import FileTrace, traced
from simdwheel.progress import say

# `auditwheel -v` logs a line such as `Grafting: /usr/lib/libk.so.1 -> pkg.libs/libk-0123abcd.so.1`.
_GRAFTED_LIBRARY = re.compile(r"Grafting: (/.+) -> ")


@dataclass(frozen=True)
class _RepairRun:
    """How a repair command ended."""

    status: int
    output: str


def _filled_in(command: Sequence[str], wheel: Path, folder: Path) -> list[str]:
    """A command with real paths in place of cibuildwheel's placeholders."""
    return [
        word.replace("{wheel}", str(wheel)).replace("{dest_dir}", str(folder)) for word in command
    ]


def _build_environment(job: Job) -> dict[str, str]:
    """The variables that the build had. auditwheel needs its LD_LIBRARY_PATH, for example."""
    passed = variables.environment((*variables.FOR_BUILDS, *job.project.pass_env))
    return passed | job.project.env | job.variant.env


def _run_on_the_host(command: Sequence[str], env: Mapping[str, str]) -> _RepairRun:
    # The machine's own auditwheel and patchelf come first, as they would under cibuildwheel.
    path = os.pathsep.join([env.get("PATH", ""), tools.search_path()])
    try:
        result = process.capture(command, env={**env, "PATH": path})
    except OSError as error:
        return _RepairRun(1, f"{command[0]}: {error.strerror}")
    return _RepairRun(result.returncode, result.stdout + result.stderr)


def _run_in_the_container(job: Job, command: Sequence[str]) -> _RepairRun:
    """Run a command in the image in which the wheel was built."""
    commands = ("python -m pip install -q auditwheel patchelf", shlex.join(command))
    plan = replace(Plan(commands, through_shims=False), image=plan_for(job, job.folder.tree).image)
    output = bytearray()
    status = run_script(job, plan, job.project.pass_env, output.extend)
    return _RepairRun(status, output.decode(errors="replace"))


def _run_auditwheel(job: Job, arguments: Sequence[str]) -> _RepairRun:
    # auditwheel would refuse a binary whose ELF note names a level, but our audit judges that.
    # `-z1` is the fastest compression, as the wheel is written again when it is stamped.
    words = ["-m", "auditwheel", "-v", "repair", "--disable-isa-ext-check", "-z1", *arguments]
    if job.project.execution.executor != "host":
        return _run_in_the_container(job, ["python", *words])
    tools.patchelf()  # If it is missing, this gives a clearer error than auditwheel would.
    env = _build_environment(job) | {"PATH": tools.search_path()}
    return _run_on_the_host([sys.executable, "-P", *words], env)


def _repair_with_auditwheel(job: Job, wheel: Path, folder: Path) -> _RepairRun:
    excluded = [f"--exclude={name}" for name in job.project.unbundled]
    arguments = [f"-w{folder}", *excluded, str(wheel)]
    first_try = _run_auditwheel(job, arguments)
    if first_try.status == 0:
        return first_try
    # If no binary links the C library, auditwheel cannot tell glibc from musl, and must be told.
    # So any failure gets a second try. If that fails too, the first error is the one to report.
    second_try = _run_auditwheel(job, [f"--plat=manylinux_2_17_{job.level.arch}", *arguments])
    return second_try if second_try.status == 0 else first_try


def _repair_with_own_command(
    job: Job, wheel: Path, folder: Path, inputs: Inputs
) -> tuple[_RepairRun, Inputs]:
    """Run the project's own command, and add the files of this machine that it used to `inputs`."""
    command = _filled_in(job.project.repair_command, wheel, folder)
    if job.project.execution.executor != "host":
        return _run_in_the_container(job, command), inputs
    env = _build_environment(job)
    if inputs.unobserved:
        return _run_on_the_host(command, env), inputs
    with store.scratch() as logs:
        run = _run_on_the_host([str(word) for word in traced(command, logs)], env)
        return run, FileTrace(logs).added_to(inputs, [os.environ.get("PATH", "")])


def _repaired_wheel(run: _RepairRun, original: Path, folder: Path, tool: str) -> Path:
    """The wheel that a repair wrote into `folder`. Raises BuildError if the repair failed."""
    written = list(folder.glob("*.whl"))
    if run.status == 0 and len(written) == 1:
        return written[0]
    message = f"{tool} could not repair {original.name}."
    if "could not be located" in run.output:
        message += " A library that another package provides belongs under `unbundled`."
    raise BuildError(f"{message}\n{process.tail(run.output, 2)}")


def _bundled_libraries(run: _RepairRun) -> list[Path]:
    """The libraries that auditwheel says it has bundled, and the symbolic links to them."""
    libraries = [Path(name) for name in _GRAFTED_LIBRARY.findall(run.output)]
    # An upgrade may leave a library in place, and point the link of its soname at a newer one.
    neighbours = {path for library in libraries for path in library.parent.glob("*.so*")}
    links = [path for path in neighbours if path.is_symlink() and path.resolve() in libraries]
    return libraries + links


def run_repair_command(command: Sequence[str], wheel: Path, folder: Path) -> Path:
    """Run a repair command on this machine, and return the wheel that it wrote into `folder`."""
    folder.mkdir()
    run = _run_on_the_host(_filled_in(command, wheel, folder), os.environ)
    return _repaired_wheel(run, wheel, folder, command[0])


def repair(job: Job, wheel: Path, inputs: Inputs) -> tuple[Path, Inputs]:
    """Repair the wheel that a job has built, if it needs that.

    Returns the wheel, and the build's `inputs` with those of the repair added. A change to a
    library that was bundled, for example, then makes the wheel stale.
    """
    executor, own_command = job.project.execution.executor, job.project.repair_command
    if executor == "cibuildwheel":
        return wheel, inputs  # cibuildwheel has already run the project's repair command.
    is_unrepaired = any(tag.platform.startswith("linux_") for tag in wheels.parse_name(wheel).tags)
    if not (is_unrepaired or own_command):
        return wheel, inputs

    say(f"Repairing {wheel.name}")
    folder = job.folder.root / "repaired"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    if own_command:
        run, inputs = _repair_with_own_command(job, wheel, folder, inputs)
        tool = own_command[0]
    else:
        run, tool = _repair_with_auditwheel(job, wheel, folder), "auditwheel"
    repaired = _repaired_wheel(run, wheel, folder, tool)
    if executor == "host":
        inputs = inputs.with_files(_bundled_libraries(run))
    return repaired, inputs
