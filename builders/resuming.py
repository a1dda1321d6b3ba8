"""What an unfinished build has left behind, and whether it is safe to go on from there."""

from pathlib import Path

from simdwheel.builders.action import Action
from simdwheel.inputs.git import GIT
from simdwheel.inputs.trace import FileTrace
from simdwheel.text import some

_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".h", ".hh", ".hpp", ".inc", ".def", ".s", ".pxi")


def half_written(action: Action, trace: FileTrace | None) -> dict[Path, bool]:
    """What the last attempt left unfinished in the build folder, as `unfinished_files` gives it."""
    # Bazel, which does without the shims, keeps track of its own outputs.
    if trace is None or not action.plan.through_shims:
        return {}
    found = trace.unfinished_files()
    root = action.job.folder.root.resolve()
    return {path: is_new for path, is_new in found.items() if path.resolve().is_relative_to(root)}


def began_untraced(action: Action) -> bool:
    """Whether an attempt has run, of which nothing tells what it left half written."""
    folder = action.job.folder
    return action.plan.through_shims and folder.script.exists() and not folder.traces.exists()


def why_impossible(action: Action, trace: FileTrace | None) -> str | None:
    """Why no build can go on from here, however long it has run."""
    lost = [path.name for path, is_new in half_written(action, trace).items() if not is_new]
    return f"its copy of {some(lost)} was left half rewritten" if lost else None


def why_unsafe(action: Action, trace: FileTrace | None, *, has_failed: bool) -> str | None:
    """Why going on might give another wheel. That is reason enough to start a short build again."""
    folder = action.job.folder
    if not action.plan.through_shims:
        return None  # Bazel knows which of its steps have succeeded.
    if has_failed:
        return "its last attempt failed"
    if began_untraced(action):
        return "it was not traced, and may have left a file half written"
    if trace is None:
        return None
    if action.job.project.prepare and not folder.prepared.exists():
        return "it was stopped before `prepare` had ended"
    prepared = folder.prepared.stat().st_mtime_ns if folder.prepared.exists() else 0
    for path, seen in trace.written_in(folder.tree.resolve()).items():
        # git refreshes its index whenever it looks at the files.
        if seen.stamp and GIT not in path.parts and path.stat().st_ctime_ns > prepared:
            return f"it has edited its copy of {path.name}, and might do so again"
        if path.suffix.lower() in _COMPILED and not seen.was_read:
            return f"{path.name} may be only partly generated"
    return None


def tidy(action: Action, trace: FileTrace | None) -> None:
    """Remove what would mislead the next attempt."""
    for path in half_written(action, trace):
        path.unlink()
    # scikit-build-core configures again, and a second run of CMake sees the options of the first.
    if (action.job.folder.build / ".skbuild-info.json").exists():
        (action.job.folder.build / "CMakeCache.txt").unlink(missing_ok=True)
