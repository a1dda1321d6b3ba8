"""Any project that pip can build."""

import shlex
import tomllib
from pathlib import Path

from simdwheel.builders.plan import Job, Plan
from simdwheel.errors import UsageError
from simdwheel.text import read_text


def _backend(source: Path) -> str:
    file = source / "pyproject.toml"
    if not file.exists():
        if not (source / "setup.py").exists():
            raise UsageError(f"{source} has no pyproject.toml or setup.py.")
        return ""
    try:
        return str(tomllib.loads(read_text(file)).get("build-system", {}).get("build-backend"))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file}: {error}") from error


def frontend(job: Job, source: Path | None, settings: dict[str, str]) -> str:
    """The command that calls the project's own backend. It needs the `build` package."""
    folder = job.folder
    # These backends build in a temporary folder unless told otherwise, and could not resume.
    if source and _backend(source) in ("mesonpy", "scikit_build_core.build"):
        settings = {"build-dir": str(folder.build), **settings}
    words = [f"{key}={value}" for key, value in settings.items()]
    return shlex.join(["python", str(folder.shims / "frontend.py"), str(folder.wheels), *words])


def plan(job: Job, source: Path | None) -> Plan:
    """The project's options are the backend's config settings."""
    return Plan(commands=(frontend(job, source, job.project.options),), requires=("build",))
