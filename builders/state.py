"""What a build folder holds, and whether a build can go on from there."""

import logging
import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from simdwheel import store
from simdwheel.builders import resuming
from simdwheel.builders.action import Action
from simdwheel.cache import BUILD_STATE, LONG_BUILD_SECONDS, seconds_spent
from simdwheel.errors import UnverifiableError, UsageError
from simdwheel.inputs import files, source
from simdwheel.inputs.programs import Search
from simdwheel.inputs.record import Inputs, Workspace
from simdwheel.inputs.staleness import OTHER_ACTION, why_stale
from simdwheel.inputs.trace import FileTrace
from simdwheel.progress import say

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BuildState:
    """Saved in the build folder."""

    inputs: Inputs
    """Until the build has finished, the files that it read are only in its traces."""
    search_paths: tuple[str, ...] = ()
    """The PATH of each attempt."""
    seconds: float = 0.0
    finished: bool = False
    wheel: str = ""
    """The digest of the wheel that it made."""
    has_failed: bool = False
    """Whether its last attempt ended with an error, and was not stopped."""
    schema: int = 2


def save(action: Action, state: BuildState) -> BuildState:
    """Write it to the build folder."""
    store.save(action.job.folder.root / BUILD_STATE, state)
    return state


def _search(action: Action, state: BuildState) -> Search:
    """A build finds programs among the shims, then in its environment, and then on PATH."""
    folder = action.job.folder
    stand_ins = list(folder.shims.glob("bin/*"))
    if (ready := folder.env / "ready").exists():  # It names the tools that PATH lacked.
        stand_ins += [folder.env / "bin" / name for name in ready.read_text().split()]
    return Search(
        state.search_paths, str(folder.env / "bin"), set(map(str, stand_ins)), str(folder.shims)
    )


def trace_of(action: Action, state: BuildState) -> FileTrace | None:
    """What the attempts so far have used, until a finished build has taken it into its inputs."""
    traces = action.job.folder.traces
    # A container is not traced. It sees nothing but its image, and its copy of the source.
    return FileTrace(traces) if traces.exists() and not state.finished else None


def observed(action: Action, state: BuildState, trace: FileTrace | None) -> Inputs:
    """All that has reached the build so far."""
    folder, inputs = action.job.folder, state.inputs
    if trace is None:
        return inputs
    # The patches were applied before the trace began, and may have used any file.
    if not (action.job.project.patches or inputs.unobserved):
        copies = [folder.tree / place for place in action.local]
        inputs = replace(inputs, sources=tuple(map(trace.narrowed, inputs.sources, copies)))
    return trace.added_to(inputs, _search(action, state))


def _damage(action: Action, state: BuildState) -> str | None:
    folder = action.job.folder
    made = [store.sha256(wheel) for wheel in folder.wheels.glob("*.whl")]
    is_whole = folder.tree.is_dir() and (not state.finished or made == [state.wheel])
    return None if is_whole else "its build folder is damaged"


def _why_not_usable(action: Action, state: BuildState, trace: FileTrace | None) -> str | None:
    """Raises an error in place of a reason that would throw away a long unfinished build."""
    if state.inputs.action != action.key:
        return OTHER_ACTION
    inputs = observed(action, state, trace)
    if not state.finished:
        # It may go on unobserved, as its evidence will say so.
        inputs = replace(inputs, unobserved=None)
    reason = why_stale(inputs, Workspace(), action=action.key)
    is_long = seconds_spent(action.job.folder.root, state.seconds) > LONG_BUILD_SECONDS
    if not state.finished:
        reason = reason or resuming.why_impossible(action, trace)
        if not is_long:
            reason = reason or resuming.why_unsafe(action, trace, has_failed=state.has_failed)
    if reason and is_long and not state.finished:
        raise UsageError(
            f"The unfinished build of {action.job.title} cannot resume, as {reason} since it "
            "began. Set that as it was, or pass --clean to start again."
        )
    return reason or _damage(action, state)


def _with_unread_changes(action: Action, state: BuildState) -> BuildState:
    """Bring the copy up to date with the files that the build has not yet looked at."""
    now = action.inputs().sources
    for place, before, after in zip(action.local, state.inputs.sources, now, strict=True):
        names = sorted(before.files.keys() | after.files.keys())
        changed = {
            name: after.files.get(name, files.ABSENT)
            for name in names
            if before.files.get(name) != after.files.get(name)
        }
        source.copy(Path(after.folder), changed, action.job.folder.tree / place)
    return replace(state, inputs=replace(state.inputs, sources=now))


def _saved(action: Action) -> BuildState | None:
    try:
        state = store.load(action.job.folder.root / BUILD_STATE, BuildState)
    except UnverifiableError as error:
        _log.debug("%s starts afresh: %s", action.job.title, error)
        return None
    trace = trace_of(action, state)
    if reason := _why_not_usable(action, state, trace):
        say(f"{action.job.title} starts afresh: {reason}")
        return None
    if state.finished:
        return state
    resuming.tidy(action, trace)
    if resuming.began_untraced(action) and not state.inputs.unobserved:
        why = "it resumed in a container, where a half-written file would go unnoticed"
        state = replace(state, inputs=replace(state.inputs, unobserved=why))
    return _with_unread_changes(action, state)


def _afresh(action: Action) -> BuildState:
    folder = action.job.folder
    (folder.root / BUILD_STATE).unlink(missing_ok=True)
    if folder.root.exists():
        shutil.rmtree(folder.root)
    inputs = action.inputs()
    action.lay_out(folder.tree, inputs.sources)
    return BuildState(inputs)


def open_folder(action: Action, *, clean: bool) -> BuildState:
    """Make the build folder ready for an attempt, unless it holds a wheel that is up to date."""
    state = (None if clean else _saved(action)) or _afresh(action)
    if state.finished:
        return state
    seconds = seconds_spent(action.job.folder.root, state.seconds)
    search_paths = (*state.search_paths, os.environ.get("PATH", ""))
    return save(
        action, replace(state, search_paths=search_paths, seconds=seconds, has_failed=False)
    )
