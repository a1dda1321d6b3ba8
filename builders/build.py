"""Runs one build from source to wheel and ledger, resuming an earlier attempt where it can."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from simdwheel import process, store
from simdwheel.builders import forecast, log, sources
from simdwheel.builders import state as folder_state
from simdwheel.builders.action import Action
from simdwheel.builders.executors import Emit, executor_for
from simdwheel.builders.ledger import objects
from simdwheel.builders.ledger.calls import mask_credentials, read_calls
from simdwheel.builders.ledger.results import BuiltFor, Ledger
from simdwheel.builders.ledger.units import account
from simdwheel.builders.plan import Job, Plan
from simdwheel.builders.recipes import plan_for
from simdwheel.builders.script import saved_form
from simdwheel.builders.shim.install import write_shims
from simdwheel.builders.state import BuildState
from simdwheel.credentials import hide, remember
from simdwheel.errors import BuildError, UnverifiableError
from simdwheel.inputs import variables
from simdwheel.inputs.record import Inputs
from simdwheel.inputs.watching import TURNED_OFF
from simdwheel.progress import activity, say


@dataclass(frozen=True)
class Product:
    """What a build made, and from what."""

    wheel: Path
    ledger: Ledger
    inputs: Inputs


def dry_run(job: Job) -> str:
    """The script that a build would run. Nothing is fetched."""
    plan = plan_for(job, sources.at_hand(job.project.source))
    return hide(executor_for(job).script(job, plan))


@contextmanager
def build(action: Action, *, clean: bool = False, allow_misses: bool = False) -> Iterator[Product]:
    """Build the wheel, unless it is up to date. The block owns the build folder that holds it."""
    if not sys.platform.startswith("linux"):
        raise UnverifiableError("Building needs Linux. Auditing works on any system.")
    job = action.job
    with store.locked(job.folder.root):
        store.mark_in_use(job.folder.root)
        if job.project.execution.executor != "host" or not action.plan.through_shims:
            store.mark_in_use(store.cache_dir("container-home"))  # Bazel's caches are there too.
        state = folder_state.open_folder(action, clean=clean)
        if state.finished:
            say(f"{job.title} is up to date")
        else:
            forecast.check_builder(job, action.plan)
            for note in action.plan.notes:
                say(note)
            state = _attempt(action, state, allow_misses=allow_misses)
        (wheel,) = job.folder.wheels.glob("*.whl")
        yield Product(wheel, _ledger(action, wheel, state), state.inputs)


def say_withheld(action: Action) -> None:
    """Name the shell's variables that the build does not get."""
    passed = executor_for(action.job).environment(action.job, action.passes)
    variables.say_withheld("builds", action.passes, passed)


def run_script(job: Job, plan: Plan, passes: variables.Patterns, emit: Emit) -> int:
    """Run a plan's commands where the job runs, and return the exit status."""
    executor = executor_for(job)
    script, env = executor.script(job, plan), executor.environment(job, passes)
    for text in (script, *env.values()):
        remember(text)
    script, secrets = saved_form(script)
    store.write_text(job.folder.script, script)
    return executor.run(job, plan, env | secrets, emit)


def _run(action: Action, plan: Plan, calls: Path, seconds_before: float = 0.0) -> int:
    """The same with shims, progress and a log."""
    job, folder = action.job, action.job.folder
    shutil.rmtree(folder.wheels, ignore_errors=True)
    for path in (folder.wheels, folder.temp):
        path.mkdir(exist_ok=True)
    write_shims(job, plan, calls)

    began, step = time.monotonic() - seconds_before, "preparing"
    with process.masked_log(folder.log) as write, activity(job.title) as report:

        def emit(output: bytes) -> None:
            nonlocal step
            write(output)
            step = log.last_step(output) or step
            minutes, seconds = divmod(int(time.monotonic() - began), 60)
            report(f"{step}, {minutes}:{seconds:02}")

        try:
            return run_script(job, plan, action.passes, emit)
        finally:
            mask_credentials(calls)


def _forecast(action: Action, *, allow_misses: bool) -> None:
    job, plan, folder = action.job, action.plan, action.job.folder
    # A build that has begun has passed its forecast, and cibuildwheel must be given a wheel.
    if (
        not plan.forecast
        or folder.calls.exists()
        or job.project.execution.executor == "cibuildwheel"
    ):
        return
    say(f"Checking where the flags of {job.title} will arrive. The log is {folder.log}")
    shutil.rmtree(folder.forecast, ignore_errors=True)
    if _run(action, replace(plan, commands=plan.forecast), folder.forecast):
        raise log.failure(job.title, folder.log)
    forecast.check_units(job, plan, allow_misses=allow_misses)


def _attempt(action: Action, state: BuildState, *, allow_misses: bool) -> BuildState:
    job, folder, execution = action.job, action.job.folder, action.job.project.execution
    if execution.executor == "host" and not execution.observe:
        state = replace(state, inputs=replace(state.inputs, unobserved=TURNED_OFF))
        folder_state.save(action, state)
    _forecast(action, allow_misses=allow_misses)
    verb, began = "Resuming" if folder.calls.exists() else "Building", time.monotonic()
    say(f"{verb} {job.title}. The log is {folder.log}")
    try:
        status = _run(action, action.plan, folder.calls, state.seconds)
    finally:
        state = replace(state, seconds=state.seconds + time.monotonic() - began)
        folder_state.save(action, state)
    if status:
        folder_state.save(action, replace(state, has_failed=True))
        shutil.rmtree(folder.wheels)
        raise log.failure(job.title, folder.log)
    if (count := len(list(folder.wheels.glob("*.whl")))) != 1:
        raise BuildError(f"{job.title} made {count} wheels, not one. The log is {folder.log}")
    (wheel,) = folder.wheels.glob("*.whl")
    inputs = folder_state.observed(action, state, folder_state.trace_of(action, state))
    finished = replace(state, inputs=inputs, finished=True, wheel=store.sha256(wheel))
    folder_state.save(action, finished)
    shutil.rmtree(folder.traces, ignore_errors=True)
    return finished


def _ledger(action: Action, wheel: Path, state: BuildState) -> Ledger:
    job, plan = action.job, action.plan
    found = account(job, plan, read_calls(job.folder.calls), objects.binaries_in(wheel))
    return Ledger(
        project=job.name,
        variant=job.variant_name,
        level=job.level.name,
        wheel=wheel.name,
        sha256=store.sha256(wheel),
        inject=job.inject,
        units=found.units,
        strays=found.strays,
        built=found.built,
        prebuilt=found.prebuilt,
        inputs=action.key,
        seconds=round(state.seconds, 1),
        notes=plan.notes,
        sources=action.source_digests(state.inputs.sources),
        built_for=BuiltFor.of(job.cpu) if job.cpu else None,
    )
