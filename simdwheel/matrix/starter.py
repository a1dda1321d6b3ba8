"""The first matrix.yaml and noxfile of a project."""

import json
import os
import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from simdwheel.errors import UsageError
from simdwheel.levels import Level
from simdwheel.matrix.source import SourceSpec
from simdwheel.text import read_text

REGISTRATION = 'from simdwheel.sessions import register\n\nregister("matrix.yaml")\n'
NOXFILE = f'"""`nox -l` lists the sessions."""\n\n{REGISTRATION}'

_MATRIX = """\
version: 1

variants:
{variants}

baseline: {baseline}
# pythons: ["3.12", "3.13"]

policy:
  variants: [{names}]
  # One wheel for PyPI that picks its build at import. It goes to dist/publish/.
  {publish}: [fused]
  # min_speedup: 1.1

projects:
  {name}:
    source: {source}
    recipe: {recipe}
    # A speedup is measured only with a workload: a Python file whose run() does one step of real
    # work and returns its result.
    {workload}
    # Each wheel runs under qemu as the oldest CPU of its level: its import, and one step of the
    # workload. Where that step is too slow to emulate, give a shorter one:
    # smoke_test: import {module}
    # Files with higher flags of their own that run only behind a CPU check:
    # dispatched: [src/*_avx512.c]
    # Pins for the emulated run, where a dependency needs more than your lowest variant:
    # requires: [numpy==1.26.4]
"""
_FRAMEWORKS = {"aten/src/ATen": "torch", "tensorflow/tools/pip_package": "tensorflow"}


def _scalar(text: str) -> str:
    is_plain = re.fullmatch(r"[\w./][\w./=+-]*", text) and text.lower() != "null"
    return text if is_plain else json.dumps(text, ensure_ascii=False)


def _recipe(tree: Path) -> str:
    if found := [name for mark, name in _FRAMEWORKS.items() if (tree / mark).is_dir()]:
        return found[0]
    if not any((tree / name).is_file() for name in ("pyproject.toml", "setup.py")):
        raise UsageError(
            f"{tree} has no pyproject.toml or setup.py. "
            "Run this in a project's folder, or name one with --source."
        )
    return "pep517"


def _name(source: SourceSpec) -> str:
    name = source.project_name
    if source.path and (file := source.path / "pyproject.toml").is_file():
        with suppress(tomllib.TOMLDecodeError, KeyError, TypeError, RecursionError):
            name = str(tomllib.loads(read_text(file))["project"]["name"])
    return "-".join(re.findall(r"[a-z0-9]+", name.lower())) or "project"


def starter_matrix(source: SourceSpec, levels: Sequence[Level], workload: str | None) -> str:
    """The text of a matrix for the current folder. The lowest level is the baseline."""
    if source.path and not source.path.exists():
        raise UsageError(f"The source {source.path} does not exist.")
    names = list(dict.fromkeys(level.name for level in sorted(levels, key=lambda each: each.rank)))
    origin = Path(os.path.relpath(source.path)).as_posix() if source.path else str(source)
    return _MATRIX.format(
        variants="\n".join(f"  {name}:" for name in names),
        baseline=names[0],
        names=", ".join(names),
        publish="publish" if len(names) > 1 else "# publish",
        name=_name(source),
        module=_name(source).replace("-", "_"),
        source=_scalar(origin),
        recipe=_recipe(source.path) if source.path and source.path.is_dir() else "pep517",
        workload=f"workload: {_scalar(workload)}" if workload else "# workload: workload.py",
    )
