"""Notes the files that a Python process reads and runs, in the file that SIMDWHEEL_READS names.

Its folder is put on PYTHONPATH, so that a command and its children do so too. Each entry is a
letter and a path, and ends with a NUL: r is read, w written, d listed, x run, m `name=file` of
a module, and u `time=file` of one that may be read or written.
"""

import atexit
import importlib
import os
import re
import sys
from contextlib import suppress
from typing import Any, Callable, List, Set

_RUNS = {"subprocess.Popen", "os.exec", "os.posix_spawn", "os.system"}
_LISTS = {"os.listdir", "os.scandir"}
# These list every folder on sys.path, whatever the workload is after.
_FINDERS = re.compile(r"importlib|pkg_resources|pkgutil|site>?(\.py)?$")


def _paths_in_a_command(event: str, args: Any) -> List[str]:
    command = os.fsdecode(args[0]) if event == "os.system" else str(args[1])
    folder = os.fsdecode(args[2] or ".") if event == "subprocess.Popen" else "."
    return [os.path.join(folder, it) for it in re.findall(r"[^\s=;&|<>'\",()\[\]]+", command)]


def _opened(name: Any, mode: Any) -> List[Any]:
    """What `open` may mean. For `os.open`, which has no mode, Python leaves out the `dir_fd`."""
    with suppress(OSError, TypeError):
        if mode is None and not os.path.isabs(name):
            links = (f"/proc/self/fd/{it}" for it in os.listdir("/proc/self/fd"))
            paths = (os.path.join(os.path.realpath(it), os.fsdecode(name)) for it in links)
            return [name, *filter(os.path.isfile, paths)]
    return [name]


def _note_modules(note: Callable[[str, Any], None]) -> None:
    for name, module in list(sys.modules.items()):
        # Asking a lazy module for an attribute would load it.
        with suppress(AttributeError, KeyError, TypeError):
            note(f"m{name}=", object.__getattribute__(module, "__dict__")["__file__"])


def _watch(record: int) -> None:
    seen: Set[bytes] = set()

    def note(kind: str, path: Any) -> None:
        with suppress(OSError, TypeError, ValueError):
            entry = os.fsencode(kind) + os.fsencode(os.path.abspath(path)) + b"\0"
            if entry not in seen:
                seen.add(entry)
                os.write(record, entry)

    def note_update(path: Any) -> None:
        with suppress(OSError, TypeError, ValueError):
            note(f"u{os.stat(path).st_mtime_ns}=", path)

    def hook(event: str, args: Any) -> None:
        if event == "open":
            for path in _opened(*args[:2]):
                note("w" if args[2] & (os.O_WRONLY | os.O_RDWR) else "r", path)
            if args[2] & os.O_RDWR:
                note_update(args[0])
        elif event == "sqlite3.connect":
            note_update(re.sub(r"^file:(//)?|\?.*", "", str(args[0])))
        elif event in _LISTS and not _FINDERS.search(sys._getframe(1).f_code.co_filename):
            note("d", args[0] or ".")
        elif event in _RUNS:
            note("x", args[0])
            for path in _paths_in_a_command(event, args):
                note_update(path)

    if hasattr(sys, "addaudithook"):
        sys.addaudithook(hook)
    atexit.register(_note_modules, note)


def _run_the_hidden_one() -> None:
    here, mine = os.path.dirname(__file__), sys.modules.pop(__name__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    with suppress(ImportError):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, mine)


if "SIMDWHEEL_READS" in os.environ:
    _watch(os.open(os.environ["SIMDWHEEL_READS"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600))
if __name__ == "sitecustomize":
    _run_the_hidden_one()
