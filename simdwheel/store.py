"""Files that outlive a run: the cache folder, atomic writes, locks and versioned JSON."""

import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from simdwheel.credentials import hide_in_json, may_hold_credentials
from simdwheel.errors import UnverifiableError, UsageError
from simdwheel.progress import say

if TYPE_CHECKING:
    from pydantic import TypeAdapter

T = TypeVar("T")
AnyPath = str | os.PathLike[str]
_LOGIN = re.compile(r'://[^\s/"]+@')
_FOLDERS_THAT_STAGES_READ = ("builds", "checkouts", "container-home", "envs", "scratch", "sources")
_folders_used: set[str] = set()


def cache_home() -> Path:
    """The user's folder for the caches of all tools."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def cache_root() -> Path:
    """Where the cache lies. It need not exist yet."""
    if chosen := os.environ.get("SIMDWHEEL_CACHE"):
        return Path(chosen)
    return cache_home() / "simdwheel"


def cache_dir(*parts: str) -> Path:
    """A folder, created on demand, for what can be made again: builds, downloads, results."""
    folder = cache_root().joinpath(*parts)
    folder.mkdir(parents=True, exist_ok=True)
    _folders_used.update(parts[:1])
    return folder.resolve()


def own_cache_folders() -> list[Path]:
    """simdwheel's folders in the cache. The user may keep other things beside them."""
    return [cache_root() / name for name in sorted({*_FOLDERS_THAT_STAGES_READ, *_folders_used})]


def has_used_the_cache() -> bool:
    """Whether this process may have added to it."""
    return bool(_folders_used)


def sha256(path: Path) -> str:
    """The hex digest of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_of_the_kernel(path: AnyPath) -> bool:
    """Whether a path leads to no stored file. A read there may block, or take what it reads."""
    real = Path(os.path.realpath(path))
    return any(map(real.is_relative_to, ("/proc", "/sys", "/dev"))) and not real.is_relative_to(
        "/dev/shm"
    )


def fingerprint(*values: object) -> str:
    """A short, stable key for JSON-like values. It stays the same when a URL's login changes."""
    text = _LOGIN.sub("://", json.dumps(values, sort_keys=True, default=str))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write a file whole or not at all."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def copy_new(source: Path, target: Path, *, replaces: Callable[[Path], bool]) -> None:
    """Copy a file. Another of that name gives way only if `replaces` knows it for simdwheel's."""
    if os.path.lexists(target):
        if target.is_file() and sha256(target) == sha256(source):
            return
        check_ours(target, replaces(target))
    with replacing(target) as scratch:
        shutil.copyfile(source, scratch)


def check_ours(path: Path, is_ours: bool) -> None:
    """Refuse to go on where a file of the user's is in the way."""
    if not is_ours:
        raise UsageError(
            f"{path} is in the way, and simdwheel did not write it. "
            "Move it, or choose another folder."
        )


def _lock_file(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.lock")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other simdwheel processes out of `folder`. The lock dies with its holder."""
    from filelock import FileLock, Timeout

    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(_lock_file(folder))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another run that uses {folder}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def use_file(entry: Path) -> Path:
    """Its time is that of an entry's last use. Each process that uses the entry holds it locked."""
    return entry.with_name(f".{entry.name}.used")


_in_use: dict[Path, int] = {}


def mark_in_use(entry: Path) -> None:
    """Keep a folder of the cache from being pruned until this process ends."""
    if sys.platform != "win32" and entry not in _in_use:
        import fcntl

        _in_use[entry] = os.open(use_file(entry), os.O_RDWR | os.O_CREAT, 0o666)
        fcntl.flock(_in_use[entry], fcntl.LOCK_SH)
    use_file(entry).touch()


@contextmanager
def unused(entry: Path) -> Iterator[None]:
    """Keep every process from an entry. It raises OSError if one, even this one, is using it."""
    from filelock import FileLock

    with ExitStack() as stack:
        if _lock_file(entry).exists() or use_file(entry).exists():
            stack.enter_context(FileLock(_lock_file(entry), blocking=False))
        if sys.platform != "win32" and use_file(entry).exists():
            import fcntl

            fcntl.flock(stack.enter_context(use_file(entry).open()), fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
        if not entry.exists():
            use_file(entry).unlink(missing_ok=True)


def is_ours_or_idle(entry: Path) -> bool:
    """Whether no other process is using an entry."""
    with suppress(OSError), nullcontext() if entry in _in_use else unused(entry):
        return True
    return False


@contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder in the cache, as /tmp may be memory. What killed runs left is removed."""
    with ExitStack() as stack:
        try:
            folder = cache_dir("scratch") / uuid.uuid4().hex
            remove_dead_scratch()
            stack.callback(_lock_file(folder).unlink, missing_ok=True)
            stack.enter_context(locked(folder))
            folder.mkdir()
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
        except OSError:  # The cache is read-only.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="simdwheel-")))
        yield folder


def remove_dead_scratch() -> None:
    """Remove each scratch folder whose lock nobody holds."""
    from filelock import FileLock

    for folder in cache_dir("scratch").glob("*/"):
        if not re.fullmatch(r"[0-9a-f]{32}|tmp\w{8}", folder.name):
            continue
        with suppress(OSError):  # That includes the lock's Timeout.
            with FileLock(_lock_file(folder), blocking=False):
                shutil.rmtree(folder, ignore_errors=True)
            _lock_file(folder).unlink()


@cache
def adapter(kind: type) -> "TypeAdapter[Any]":
    """The validator of a dataclass, which also gives its JSON Schema."""
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def to_json(record: object) -> Any:
    """A dataclass as plain dicts and lists, with the credentials in its URLs masked."""
    from pydantic_core import to_jsonable_python

    kind: type = type(record)
    # pydantic's own JSON mode damages a key that is the name of a file, and is not in UTF-8.
    text = json.dumps(adapter(kind).dump_python(record), default=to_jsonable_python)
    data = json.loads(text)
    return hide_in_json(data) if may_hold_credentials(text) else data


def plain_json(record: object) -> Any:
    """As `to_json`, for dataclasses that hold only each other, text, integers, tuples and dicts.

    It spares loading pydantic, which takes longer than the audit of a small wheel.
    """
    return hide_in_json(json.loads(json.dumps(record, default=vars)))


def version_of(kind: type) -> int:
    """The newest format of a saved dataclass: the default of its `schema` field."""
    return int(vars(kind)["schema"])


def save(path: Path, record: object) -> None:
    """Save a dataclass whose `schema` field holds the version of its format."""
    write_text(path, json.dumps(to_json(record), indent=1) + "\n")


def load(path: Path, kind: type[T]) -> T:
    """Open what `save` wrote. Anything missing, damaged or too new is an error.

    A dataclass with an earlier format has a static method `migrated`, which updates its JSON.
    """
    from pydantic import ValidationError

    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise UnverifiableError(f"{path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise UnverifiableError(f"{path} is damaged: {error}") from error
    version = data.get("schema") if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise UnverifiableError(f"{path} is damaged: it has no format version")
    if version > version_of(kind):
        raise UnverifiableError(f"{path} has format {version}. Upgrade simdwheel to read it.")
    if version < version_of(kind) and (migrate := getattr(kind, "migrated", None)):
        data = migrate(data)
    plain: type = kind
    try:
        record: T = adapter(plain).validate_python(data)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise UnverifiableError(f"{path} is damaged: {where}: {first['msg']}") from error
    return record
