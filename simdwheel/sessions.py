"""nox sessions for a matrix. A noxfile gets them with `register("matrix.yaml")`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import nox

from simdwheel.errors import SimdwheelError
from simdwheel.matrix.load import load_matrix
from simdwheel.progress import say


def _environment() -> dict[str, str]:
    """In a checkout, nox has installed simdwheel's dependencies but not simdwheel."""
    root = Path(__file__).parent.parent
    if not (root / "noxfile.py").exists():
        return {}
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")]))}


def _add(name: str, summary: str, words: Sequence[str], *, takes_project: bool = True) -> None:
    def session(session: nox.Session) -> None:
        extra = list(session.posargs)
        if takes_project and extra and not extra[0].startswith("-"):
            extra.insert(0, "--project")
        # -P keeps the project's own folders from shadowing what simdwheel imports.
        command = [sys.executable, "-P", "-m", "simdwheel", *words, *extra]
        session.run(*command, env=_environment(), external=True, log=False, stderr=None)

    session.__doc__ = summary
    nox.session(name=name, python=False, default=False)(session)


def register(matrix: str | os.PathLike[str] = "matrix.yaml") -> None:
    """Add `build-`, `verify-` and `bench-` sessions for each variant, `release` and `audit`."""
    try:
        variants = load_matrix(Path(matrix)).variants
    except SimdwheelError as error:
        say(f"simdwheel: {error}")
        raise SystemExit(error.exit_code) from None
    option = ["--matrix", os.fspath(matrix)]
    for name in variants:
        _add(f"build-{name}", f"Build, audit and benchmark {name}.", ["build", name, *option])
        _add(f"verify-{name}", f"Audit and emulate the {name} wheel.", ["verify", name, *option])
        bench = ["bench", "--variant", name, *option]
        _add(f"bench-{name}", f"Compare the {name} wheel with the baseline.", bench)
    _add("release", "Build the policy's variants, and gate them.", ["release", *option])
    _add("audit", "Audit the wheels named after --.", ["audit"], takes_project=False)
