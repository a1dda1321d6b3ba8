"""Builds through cibuildwheel, which then repairs and tests the wheel as the project has it set up.

cibuildwheel copies a project into its container, and throws the objects away with it. So it is
given a stand-in: links to the mounted tree, and a backend that runs the plan's script there. The
build can then resume, and the ledger can follow its objects.
"""

import json
import os
import re
import shlex
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from simdwheel.builders.executors import Emit, engine
from simdwheel.builders.executors.host import stream
from simdwheel.builders.plan import Job, Plan
from simdwheel.builders.script import build_script
from simdwheel.cpus import host_arch
from simdwheel.errors import UnverifiableError
from simdwheel.text import read_text

_BACKEND = """
[build-system]
requires = []
build-backend = "cibuildwheel_backend"
backend-path = [".simdwheel"]
"""


def _identifier(job: Job) -> str:
    version = job.variant.python or "{}.{}".format(*sys.version_info)
    return f"cp{version.replace('.', '')}-manylinux_{host_arch()}"


def script(job: Job, plan: Plan) -> str:
    """The plan, for the Python that cibuildwheel puts on PATH."""
    return build_script(job, plan, "python", f"Runs under cibuildwheel --only {_identifier(job)}")


def _stand_in(job: Job, user: tuple[int, int]) -> Path:
    folder, project = job.folder, job.folder.root / "cibuildwheel"
    shutil.rmtree(project, ignore_errors=True)
    (backend := project / ".simdwheel").mkdir(parents=True)
    for path in folder.tree.iterdir():
        if path.name != "pyproject.toml":
            (project / path.name).symlink_to(path)
    own = folder.tree / "pyproject.toml"
    text = read_text(own) if own.exists() else ""
    text = re.sub(r"(?m)^\s*\[\s*build-system\s*\]", "[tool.simdwheel-build-system]", text)
    (project / "pyproject.toml").write_text(text + _BACKEND, encoding="utf-8")
    shutil.copy(folder.shims / "cibuildwheel_backend.py", backend)
    settings = {
        "script": str(folder.script),
        "wheels": str(folder.wheels),
        "user": user,
        "env": engine.variables(job),
    }
    (backend / "settings.json").write_text(json.dumps(settings))
    return project


def run(job: Job, plan: Plan, emit: Emit) -> int:
    """Run cibuildwheel for one Python. With no image named, it uses the project's or its own."""
    if find_spec("cibuildwheel") is None:
        raise UnverifiableError("cibuildwheel is not installed. Run `pip install cibuildwheel`.")
    with engine.connected(job) as docker:
        options = [f"--volume={path}:{path}" for path in engine.mounts(job)]
        options.append(f"--label={engine.LABEL}={docker.label}")
        options += [f"--network={docker.network}"] if docker.network else []
        container = f"docker; disable_host_mount: true; create_args: {shlex.join(options)}"
        env = {
            **os.environ,
            "CIBW_CONTAINER_ENGINE": container,
            "CIBW_BUILD_FRONTEND": "build; args: --no-isolation --skip-dependency-check",
        }
        env.pop("GITHUB_STEP_SUMMARY", None)
        base = engine.base_image(job)
        if image := job.project.execution.image or (
            base and docker.builder_image("manylinux", base, emit)
        ):
            env[f"CIBW_MANYLINUX_{host_arch().upper()}_IMAGE"] = image
        output = ["--output-dir", str(job.folder.wheels)]
        command = [sys.executable, "-P", "-m", "cibuildwheel", "--only", _identifier(job), *output]
        return stream(command, emit, cwd=_stand_in(job, docker.user), env=env)
