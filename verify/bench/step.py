"""Code that takes one step of a workload, for an emulator to run."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path

from simdwheel.matrix.bench import WorkloadSpec
from simdwheel.verify.bench import runner, workloads
from simdwheel.verify.bench.design import Conditions

_HARMLESS_OPTION = re.compile(r"-[uBqsSEIPO]+")


def _python_words(command: tuple[str, ...], interpreter: Path) -> list[str] | None:
    """What Python is given, if the command is Python or a script of it."""
    program, *words = command
    if re.fullmatch(r"python[\d.]*", program):
        while words and _HARMLESS_OPTION.fullmatch(words[0]):
            del words[0]
        is_plain = words and (
            not words[0].startswith("-") or (words[0] in ("-c", "-m") and words[1:])
        )
        return words if is_plain else None
    script = Path(program) if "/" in program else interpreter.with_name(program)
    if script.is_file():
        with script.open("rb") as file:
            if re.match(rb"#!(/bin/sh\n'''exec')?.*python", file.read(1024)):
                return [str(script), *words]
    return None


def step_code(spec: WorkloadSpec, interpreter: Path, folder: Path) -> str | None:
    """None for a command that is not Python. `folder` gets the request and the run's usage."""
    workload, conditions = workloads.prepare(spec, interpreter, ()), Conditions()
    if workload.is_command:
        if (words := _python_words(workload.args, interpreter)) is None:
            return None
        workload = replace(workload, args=tuple(words))
    job = runner.RunSpec(interpreter, workload, conditions, ())
    request = json.loads(runner.request_for(job, runner.Orders(once=True), (), folder / "record"))
    added = dict(runner.environ(conditions).items() - os.environ.items())
    request |= {
        "folder": str(Path.cwd()),
        "environ": added | {"SIMDWHEEL_READS": str(folder / "reads")},
    }
    (file := folder / "request.json").write_text(json.dumps(request))
    return (
        f"import runpy, sys; sys.argv[1:] = 'step', {str(file)!r}\n"
        f"runpy.run_path({str(runner.START)!r}, run_name='__main__')"
    )
