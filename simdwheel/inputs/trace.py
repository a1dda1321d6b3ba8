"""Turns the tracer's logs into the files that a stage depends on."""

import os
import re
import sys
import tempfile
import uuid
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from simdwheel import process
from simdwheel.inputs import cmake_packages, files, pip_settings, source
from simdwheel.inputs.history import History
from simdwheel.inputs.ignored import Ignored, above
from simdwheel.inputs.programs import Search, find_program
from simdwheel.inputs.record import Inputs, Offers
from simdwheel.inputs.same_checkout import is_our_output
from simdwheel.inputs.source import Source
from simdwheel.inputs.source_use import SourceUse
from simdwheel.inputs.tracer import start as tracer_script
from simdwheel.inputs.tracer.records import CHANGES, PIP_SIGNAL, Use

_FIELDS = 4
_WRITES = {Use.WRITE, Use.EDIT, Use.MOVE}
_DOTS = re.compile(r"(?<!/\.\.)/\.\.(?=/|$)")
_real_folder = cache(os.path.realpath)


def traced(command: process.Command, logs: Path) -> list[str | Path]:
    """The command that runs another under the tracer, and leaves a log in a folder."""
    logs.mkdir(parents=True, exist_ok=True)
    log = logs / f"{len(os.listdir(logs)):04}-{uuid.uuid4().hex}"
    return [sys.executable, "-I", "-S", tracer_script.__file__, log, *command]


def traced_pip(command: process.Command, logs: Path) -> list[str | Path]:
    """The same for a run of pip, which looks at some files only to describe this machine."""
    script = f'[ ! -e {PIP_SIGNAL.decode()} ]; exec "$@"'
    return traced(["/bin/sh", "-c", script, "sh", *command], logs)


def _normalised(path: str) -> str:
    """Without `.` and `..`. What `link/..` means depends on where the link leads."""
    before, dots, after = f"{path}/".rpartition("/../")
    path = os.path.join(_real_folder(before + dots), after.lstrip("/")) if dots else path
    return "/" + os.path.normpath(path).lstrip("/")


@dataclass
class _Findings:
    """The paths of a trace, sorted into the fields of `Inputs` that have the same names."""

    steady: list[str] = field(default_factory=list)
    """The paths whose present state is the one that the stage saw."""
    unsteady: list[str] = field(default_factory=list)
    """The paths that another process changed during the stage."""
    read_back: list[str] = field(default_factory=list)
    """The files that the stage wrote without looking first, and then read."""
    outputs: list[str] = field(default_factory=list)
    offers: list[Offers] = field(default_factory=list)
    scratch: dict[str, str] = field(default_factory=dict)
    rewritten: dict[str, str] = field(default_factory=dict)
    generated: dict[str, str] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    listings: dict[str, str] = field(default_factory=dict)
    incidental_names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    import_folders: dict[str, str] = field(default_factory=dict)


class FileTrace:
    """All the paths that some runs used, each under the name that was used and its real one."""

    def __init__(self, logs: Path, *, has_untraced_runs: bool = False) -> None:
        """`has_untraced_runs` says that the same code also ran without the tracer, to be timed."""
        self.unobserved: str | None = None
        self._has_untraced_runs = has_untraced_runs
        self._seen: dict[str, History] = {}
        self._opened: set[str] = set()
        """The paths that were opened or run under that very name."""
        self._links: dict[str, str] = {}
        """The text that each symbolic link had when a path first went through it."""
        self._own_links: dict[str, str] = {}
        """Where each link leads that the stage has made, and has not yet removed."""
        self._first_names: dict[str, str] = {}
        """For each new name that the stage gave to what was there before it, the old one."""
        self._being_moved = ""
        self._unfinished: set[str] = set()
        self._left_by_dots: set[str] = set()
        """Each `a` of a path `a/../b`, which leads nowhere unless `a` is a folder."""
        _real_folder.cache_clear()
        for run, log in enumerate(sorted(logs.glob("*"))):
            fields = log.read_bytes().split(b"\0")
            # A record that is cut short is from a call that was never made.
            for start in range(0, len(fields) - _FIELDS, _FIELDS):
                use, *rest = fields[start : start + _FIELDS]
                self._add(run, use, *map(os.fsdecode, rest))
        for folder in self._left_by_dots - self._seen.keys():
            stamp = files.stamp_of(folder)
            self._seen.setdefault(folder, History(stamp)).add(0, Use.PROBE, stamp, "")
        self._written = {path for path, seen in self._seen.items() if seen.uses & _WRITES}

    @property
    def paths(self) -> Collection[str]:
        """Each path that was used or looked for."""
        return self._seen.keys()

    def unfinished_files(self) -> dict[Path, bool]:
        """The files that a run left half written, each with whether the stage had made it."""
        return {
            Path(path): not self._seen[path].stamp
            for path in sorted(self._unfinished & self._seen.keys())
            if os.path.isfile(path)
        }

    def written_in(self, folder: Path) -> dict[Path, History]:
        """The files below a folder that a run has written."""
        paths = map(Path, sorted(self._written))
        found = (path for path in paths if path.is_relative_to(folder) and path.is_file())
        return {path: self._seen[str(path)] for path in found}

    def _past_own_links(self, path: str) -> str:
        """The name that a path has without the stage's own links, which may be gone by now."""
        for folder in above(path) if self._own_links else ():
            if folder in self._own_links:
                return _normalised(self._own_links[folder] + path[len(folder) :])
        return path

    def _add(self, run: int, use: bytes, path: str, target: str, state: str) -> None:
        if use == Use.BLIND:
            self.unobserved = path
            return
        if use == Use.LINK:
            self._links.setdefault(path, target)
            if path in self._seen and Use.WRITE in self._seen[path].uses:
                self._own_links[path] = os.path.join(os.path.dirname(path), target)
            return
        if "/.." in path:
            left = [_normalised(path[: match.start()]) for match in _DOTS.finditer(path)]
            self._left_by_dots.update(left)
            if not (state or all(each in self._seen or os.path.isdir(each) for each in left)):
                return  # That says nothing of what lies where the path would lead.
        path = self._past_own_links(_normalised(path))
        if use in (Use.BEGIN, Use.FINISH):
            (self._unfinished.add if use == Use.BEGIN else self._unfinished.discard)(path)
            return
        if use in (Use.WRITE, Use.MOVE):
            self._own_links.pop(path, None)
        if target.startswith(("/proc/", "/sys/")):
            return
        if use == Use.READ:
            self._opened.add(path)
        if not target:
            folder, name = os.path.split(path)
            target = os.path.join(_real_folder(folder), name)
        elif target.startswith("/"):
            target = _normalised(target)
        stamp, _, digest = state.partition(" ") if use in CHANGES else (state, "", "")
        for name in {path, target, self._before_moves(target)}:
            if name.startswith("/"):  # Otherwise it is a pipe or a socket.
                self._seen.setdefault(name, History(stamp)).add(run, use, stamp, digest)
        self._follow_move(use, target)

    def _before_moves(self, path: str) -> str:
        """The name that a path had before the stage renamed a folder above it."""
        for folder in above(path) if self._first_names else ():
            if folder in self._first_names:
                return self._first_names[folder] + path[len(folder) :]
        return path

    def _follow_move(self, use: bytes, path: str) -> None:
        """A rename is logged as a move of the old name, and then a write of the new one."""
        if use == Use.MOVE:
            self._being_moved = self._first_names.pop(path, self._before_moves(path))
        elif use == Use.WRITE and self._being_moved:
            first, self._being_moved = self._being_moved, ""
            if first != path and first in self._seen and self._seen[first].stamp:
                self._first_names[path] = first

    def _is_its_own_folder(self, path: str) -> bool:
        """Whether the stage made or moved a folder."""
        if path not in self._written:
            return False
        return not self._seen[path].stamp or Use.MOVE in self._seen[path].uses

    def _is_in_its_own_folder(self, path: str) -> bool:
        return any(map(self._is_its_own_folder, above(path)))

    def _is_its_own_work(self, path: str) -> bool:
        return path in self._written or self._is_in_its_own_folder(path)

    def _has_changed(self, path: str, seen: History) -> bool:
        if seen.stamp and os.path.isdir(path):
            return False  # The stamp of a folder changes with each name in it.
        return files.stamp_of(path) != seen.stamp

    def _was_edited_by_another(self, path: str, seen: History) -> bool:
        """Whether another process changed a file that the stage writes too."""
        folders = filter(None, map(self._seen.get, above(path)))
        if os.path.isdir(path) or any(Use.MOVE in folder.uses for folder in folders):
            return False  # Moving a folder changes what lies at each path below it.
        if seen.had_another_writer:
            return True
        if not seen.changed_outside_the_runs(files.stamp_of(path)):
            return False
        digest = files.without_mode(files.content(path))
        return not (self._has_untraced_runs and seen.another_run_explains(digest))

    def _sort_changed(self, path: str, seen: History, found: _Findings) -> None:
        """Decide what a path is to the stage, given that its stamp changed while the stage ran."""
        if seen.was_disturbed and not self._is_in_its_own_folder(path):
            found.unsteady.append(path)
            return
        has_old_content = bool(seen.old_digest) and seen.old_digest == files.without_mode(
            files.content(path)
        )
        if not self._is_its_own_work(path):
            # The stage's own chmod or hard link explains a new stamp, but not a new content.
            (found.steady if has_old_content else found.unsteady).append(path)
            return
        was_only_touched = has_old_content and seen.was_read_first and Use.WRITE not in seen.uses
        if os.path.lexists(path) and not was_only_touched:
            found.outputs.append(path)
        is_generated = seen.was_sought_first and (os.path.isfile(path) or os.path.islink(path))
        is_read_back = Use.READ in seen.uses and os.path.isfile(path)
        if not (seen.was_read_first or is_generated or is_read_back):
            return
        if not was_only_touched and self._was_edited_by_another(path, seen):
            found.unsteady.append(path)
        elif seen.was_read_first or is_generated:
            states = found.rewritten if seen.was_read_first else found.generated
            states[path] = files.state(path)
            found.origins[path] = seen.old_digest or seen.stamp
        else:
            found.read_back.append(path)

    def _add_listing(self, path: str, seen: History, found: _Findings) -> None:
        folder, for_imports = Path(path), seen.uses.isdisjoint((Use.READ, Use.SEARCH))
        before, now = seen.names or set(), set(os.listdir(folder))
        by_others = [name for name in before ^ now if f"{path}/{name}" not in self._written]
        # A timed run is not traced, and may write files under other names than a traced one did.
        has_results = len(by_others) < len(before ^ now)
        if not has_results and source.telling_names(folder, by_others, for_imports=for_imports):
            digest = files.UNSTEADY
        else:
            digest = source.names_digest(folder, for_imports=for_imports)
        (found.import_folders if for_imports else found.listings)[path] = digest
        incidental = source.incidental_names(folder, now if has_results else before)
        if incidental and not for_imports:
            found.incidental_names[path] = incidental

    @cached_property
    def _packages(self) -> tuple[str, ...]:
        return pip_settings.packages_at_stake(self._seen, self._opened)

    def _offers(self, folder: str, names: Collection[str]) -> Offers:
        """A new version of a package at stake is a change, and any other new file is not."""
        packages = self._packages
        before = pip_settings.offers_of(names, packages)
        is_steady = before == pip_settings.offers_of(os.listdir(folder), packages)
        digest = pip_settings.offers_digest(Path(folder), packages)
        return Offers(folder, packages, digest if is_steady else files.UNSTEADY)

    def _programs(self, search: Search) -> dict[str, str]:
        """What the latest PATH gives for each name that was looked up."""
        names = {
            os.path.basename(path)
            for path, seen in self._seen.items()
            if not (seen.uses & _WRITES or _is_a_pattern(path))
            and search.was_asked_for(path, exists=bool(seen.stamp), was_opened=path in self._opened)
        }
        names |= search.names_beside(
            path for path, seen in self._seen.items() if not (seen.stamp or seen.uses & _WRITES)
        )
        return {name: find_program(name, search.paths[-1]) for name in sorted(names)}

    def _cmake_packages(self, search: Search) -> dict[str, str]:
        """What the latest PATH gives for each package that CMake looked for."""
        names = cmake_packages.sought(self._seen, filter(None, (search.front, *search.folders)))
        return {name: cmake_packages.find(name, search.paths[-1]) for name in sorted(names)}

    def _scratch_folders(self, temp: str) -> list[str]:
        """The temporary folders that simdwheel gave the runs, and has since removed."""
        parents = {os.path.abspath(temp), os.path.realpath(temp)}
        found = set()
        for parent in parents:
            ours = re.compile(rf"{re.escape(parent)}/simdwheel-[^/]+")
            found |= {match[0] for path in self._seen if (match := ours.match(path))}
        return [folder for folder in found if not os.path.exists(folder)]

    def _was_missed(self, path: str, seen: History) -> bool:
        """Whether a file at a path that was absent, and still is, could change the next run.

        That holds too if the stage went on to make and remove one, as SQLite does with a journal.
        """
        if not seen.was_sought_first or _is_a_pattern(path):
            return False
        own_folders = [folder for folder in above(path) if self._is_its_own_folder(folder)]
        return all(map(os.path.isdir, own_folders))

    def _sort_read_back(self, paths: Collection[str], found: _Findings) -> None:
        """Decide what the files are to the stage that it wrote unasked, and then read.

        If it left anything that it looks for, the next run may skip the writing and read what is
        there, as in `[ -d deps ] || { mkdir deps; fetch >deps/v.h; }`.
        """
        made = (path for path in found.outputs if not self._seen[path].stamp)
        may_skip = found.generated or found.rewritten or any(map(os.path.isdir, made))
        states = found.rewritten if may_skip else found.scratch
        for path in paths:
            seen = self._seen[path]
            states[path] = files.state(path)
            found.origins[path] = seen.old_digest or seen.stamp

    def _findings(self, paths: Iterator[str], looked_up: Collection[str]) -> _Findings:
        """`looked_up` has the paths that a record covers by what PATH gives."""
        found = _Findings()
        package_folders = set(map(_real_folder, pip_settings.local_places()))
        for path in paths:
            seen = self._seen[path]
            if seen.stamp and seen.uses == {Use.PROBE} and is_our_output(Path(path)):
                continue  # pytest asks what each entry of a folder is, `release >release.log` too.
            if self._has_changed(path, seen):
                self._sort_changed(path, seen, found)
            elif not seen.stamp:
                if path not in looked_up and self._was_missed(path, seen):
                    found.steady.append(path)
            elif seen.uses - {Use.WRITE, Use.EDIT}:
                found.steady.append(path)
                if seen.names is None:
                    continue
                if seen.uses <= {Use.SEARCH, Use.PROBE} and _real_folder(path) in package_folders:
                    found.offers.append(self._offers(path, seen.names))
                else:
                    self._add_listing(path, seen, found)
        self._sort_read_back(found.read_back, found)
        return found

    def added_to(self, inputs: Inputs, search: Search | Sequence[str]) -> Inputs:
        """A record with the files that were observed. `search` may be just the runs' PATHs."""
        search = search if isinstance(search, Search) else Search(tuple(search))
        temp, programs = tempfile.gettempdir(), self._programs(search)
        present = [path for path, seen in self._seen.items() if seen.stamp]
        ignored = Ignored(present, self._scratch_folders(temp))
        busy_folders = {"/", temp, *search.folders}
        outside = (
            path
            for path, seen in sorted(self._seen.items())
            if not (path in busy_folders or ignored.covers(path, was_listed=seen.names is not None))
        )
        looked_up = {f"{folder}/{name}" for folder in search.folders for name in programs}
        found = self._findings(outside, looked_up)
        written_to = {os.path.dirname(path) for path in self._written if not ignored.covers(path)}
        found.steady += [
            folder
            for folder in sorted(written_to - busy_folders)
            if os.path.isdir(folder)
            and not (self._is_its_own_work(folder) or ignored.covers(folder))
        ]
        links = {
            path: text
            for path, text in sorted(self._links.items())
            if not (ignored.covers(path) or self._is_its_own_work(path))
        }
        return replace(
            inputs,
            programs=programs | inputs.programs,
            cmake_packages=self._cmake_packages(search) | inputs.cmake_packages,
            files=dict.fromkeys(found.unsteady, files.UNSTEADY) | inputs.files,
            links=links | inputs.links,
            listings=found.listings | inputs.listings,
            incidental_names=found.incidental_names | inputs.incidental_names,
            import_folders=found.import_folders | inputs.import_folders,
            offers=(*inputs.offers, *found.offers),
            outputs=(*inputs.outputs, *found.outputs),
            rewritten=inputs.rewritten | found.rewritten,
            generated=inputs.generated | found.generated,
            scratch=inputs.scratch | found.scratch,
            origins=found.origins | inputs.origins,
            unobserved=self.unobserved or inputs.unobserved,
        ).with_files(found.steady)

    def narrowed(self, recorded: Source, copy: Path) -> Source:
        """A source, with what the stage used of its copy."""
        if self.unobserved:
            return recorded
        use = SourceUse(copy, self._seen, self._written, self._opened, self._links.keys())
        return use.narrowed(recorded)


def _is_a_pattern(path: str) -> bool:
    """A shell hands on a pattern that matched nothing, and the next command looks for it."""
    return "*" in path
