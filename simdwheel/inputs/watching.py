"""Controls and observes the runs of a stage that executes the user's code: a workload or a test.

Within `watching`, code that starts such a run takes its variables from `environ`, and wraps its
command in `traced`. Outside it, as in a plain `simdwheel bench`, both change nothing.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from simdwheel import process, store
from simdwheel.inputs import limits, trace, variables
from simdwheel.inputs.programs import Search
from simdwheel.inputs.record import Inputs

if TYPE_CHECKING:
    from simdwheel.matrix.model import Project

TURNED_OFF = "`execution.observe` is off"


@dataclass(frozen=True)
class Watch:
    """The runs of one stage."""

    passes: variables.Patterns
    passes_to_pip: variables.Patterns
    """pip may have to compile a package for the runs' environment."""
    logs: Path | None
    """None where the runs are not to be traced."""
    installs: list[Inputs] = field(default_factory=list)
    """What pip took for each environment that the runs used, even if an earlier stage made it."""

    def inputs(self, known: Inputs | None = None, *, has_untraced_runs: bool = False) -> Inputs:
        """What has reached the runs so far, with what is `known` to have reached them unseen."""
        has_compiled = any(install.passes for install in self.installs)
        passes = (*self.passes, *(self.passes_to_pip if has_compiled else ()))
        shell = replace(
            known or Inputs(),
            passes=passes,
            variables=variables.digests(passes),
            limits=limits.of_this_shell(),
        )
        if self.logs is None:
            return replace(shell, unobserved=TURNED_OFF)
        seen = trace.FileTrace(self.logs, has_untraced_runs=has_untraced_runs)
        inputs = seen.added_to(shell, Search((os.environ.get("PATH", ""),)))
        for install in self.installs:
            inputs = inputs.including(install)
        return inputs


_current: ContextVar[Watch | None] = ContextVar("watch", default=None)


@contextmanager
def watching(project: "Project | None") -> Iterator[Watch]:
    """A stage whose runs get the usual variables, and those of the project's `pass_env`."""
    pass_env, observe = (project.pass_env, project.execution.observe) if project else ((), True)
    own = (*pass_env, "!PYTHONPATH", "!PYTHONHOME")
    passes, passes_to_pip = (*variables.FOR_RUNS, *own), (*variables.FOR_BUILDS, *own)
    with store.scratch() as logs:
        token = _current.set(watch := Watch(passes, passes_to_pip, logs if observe else None))
        try:
            yield watch
        finally:
            _current.reset(token)


def is_tracing() -> bool:
    """Whether `traced` has any effect."""
    watch = _current.get()
    return bool(watch and watch.logs)


def uses(install: Inputs) -> None:
    """Note that the stage uses an environment, which pip made from some inputs."""
    if watch := _current.get():
        watch.installs.append(install)


def passes_to_pip() -> variables.Patterns:
    """The variables that the open stage lets pip have. Outside a stage, this is empty."""
    watch = _current.get()
    return watch.passes_to_pip if watch else ()


def pip_environ() -> dict[str, str]:
    """The variables with which pip fills an environment."""
    passes = passes_to_pip()
    return variables.environment(passes) if passes else variables.isolated()


def environ() -> dict[str, str]:
    """The variables that a run inherits."""
    watch = _current.get()
    if watch is None:
        return variables.isolated()
    passed = variables.environment(watch.passes)
    variables.say_withheld("workloads and tests", watch.passes, passed)
    return passed


def own_folder_for_pytest(scratch: Path) -> dict[str, str]:
    """The variable that keeps pytest from looking at, and deleting, the folders of earlier runs."""
    return {"PYTEST_DEBUG_TEMPROOT": str(scratch)}


def traced(command: process.Command) -> process.Command:
    """A command whose files become inputs of the stage. No other debugger can attach to it."""
    watch = _current.get()
    return trace.traced(command, watch.logs) if watch and watch.logs else command
