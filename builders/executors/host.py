"""Builds on this machine."""

import os
import select
import shlex
import socket
import subprocess
from collections.abc import Mapping
from pathlib import Path

from simdwheel import envs, process
from simdwheel.builders.executors import Emit
from simdwheel.builders.plan import Job, Plan
from simdwheel.builders.script import build_script
from simdwheel.inputs import pip_settings, trace, variables

_SCCACHE_STORAGE = ("AWS_*", "ACTIONS_*", "ALIBABA_CLOUD_*", "GOOGLE_APPLICATION_CREDENTIALS")


def usual_variables(source: Path) -> variables.Patterns:
    """Those of any toolchain."""
    return variables.FOR_BUILDS


def environment(job: Job, passes: variables.Patterns) -> dict[str, str]:
    """sccache also needs the credentials of its storage."""
    has_storage = job.project.execution.cache == "sccache" or variables.chosen(("SCCACHE_*",))
    storage = variables.chosen(_SCCACHE_STORAGE if has_storage else ())
    return storage | variables.environment(passes)


def identity(job: Job, plan: Plan) -> object:
    """The trace has the interpreter's files, and those of the compilers."""
    return envs.find_python(job.variant.python).resolve()


def script(job: Job, plan: Plan) -> str:
    """The plan, for the variant's Python."""
    python = envs.find_python(job.variant.python).resolve()
    return build_script(job, plan, shlex.quote(str(python)))


def run(job: Job, plan: Plan, env: Mapping[str, str], emit: Emit) -> int:
    """Run the script. Copying its environment is several times as fast as its own way."""
    if not (job.folder.env / "ready").exists():
        packages = [it for it in plan.requires if it == "build"]
        envs.make(envs.find_python(job.variant.python).resolve(), job.folder.env, packages)
        (job.folder.env / "copied").touch()
    command: process.Command = ["sh", job.folder.script]
    if job.project.execution.observe:
        command = trace.traced(command, job.folder.traces)
        # An sccache server that runs already would compile out of the tracer's sight.
        env = {name: value for name, value in env.items() if name != "SCCACHE_SERVER_UDS"}
        env["SCCACHE_SERVER_PORT"] = str(_free_port())
    with pip_settings.without_built_wheels() as cache:
        return stream(command, emit, env={**env, **cache}, cwd=job.folder.root)


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("", 0))
        return int(listener.getsockname()[1])


def stream(command: process.Command, emit: Emit, **options: object) -> int:
    """Run a program, handing on its output as it comes."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with process.started(command, **options, **pipes) as child:
        assert child.stdout is not None
        pipe = child.stdout.fileno()
        # A server that the build started may hold the pipe open long after the build has ended.
        while (ready := select.select([pipe], [], [], 0.5)[0]) or child.poll() is None:
            if ready:
                if not (chunk := os.read(pipe, 1 << 16)):
                    break
                emit(chunk)
        return child.wait()
