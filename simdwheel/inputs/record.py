"""The record of what a stage was made from."""

import os
import platform
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Self, TypeVar

from simdwheel import store
from simdwheel.inputs import files, git, source
from simdwheel.inputs.git import Repository
from simdwheel.inputs.patterns import matcher
from simdwheel.inputs.programs import real_python
from simdwheel.inputs.source import Source

T = TypeVar("T")
_LARGE_FILE = 1 << 20
_FS_IOC_GETVERSION = 0x80087601
_SECOND = 10**9
# One landmark is enough, so this only has to outlast a user's edits.
_MOST_LANDMARKS = 8


def _generation(folder: Path) -> bytes:
    """What tells a folder from an earlier one that had its inode, where the file system says."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            handle = os.open(folder, os.O_RDONLY)
            try:
                return fcntl.ioctl(handle, _FS_IOC_GETVERSION, bytes(8))
            finally:
                os.close(handle)
    return b""


@dataclass(frozen=True)
class Workspace:
    """The folder of the matrix. Its checkout's files are named from it, so clones have them."""

    root: Path = Path()

    @cached_property
    def _top(self) -> str:
        return os.path.join(git.top_of(self.root), "")

    @property
    def machine(self) -> str:
        """A key for this machine."""
        return store.fingerprint(platform.node())

    @property
    def place(self) -> str:
        """A key for this very folder, which no copy or other checkout shares."""
        return store.fingerprint(platform.node(), self.root.resolve(), self.root.stat().st_ino)

    def _landmark(self, name: str) -> str:
        """A key for the folder itself, `.`, or for the time of an entry. Empty if it has none."""
        try:
            status = os.stat(self.root) if name == "." else os.lstat(self.root / name)
        except (OSError, ValueError):
            return ""
        if name == ".":
            return store.fingerprint(self.machine, status.st_ino, _generation(self.root))
        # Archives give whole seconds, and give them to each job that unpacks one.
        is_unique = status.st_mtime_ns % _SECOND
        return store.fingerprint(self.machine, status.st_mtime_ns) if is_unique else ""

    def landmarks(self) -> dict[str, str]:
        """What this folder keeps when it is moved, and a checkout or a download does not get.

        A rename keeps the inode. A move to another disk, or `cp -a`, keeps the times of entries.
        """
        # Results and the matrix are what a job that only judges is given.
        is_beside = matcher(source.BESIDE_A_PROJECT).fullmatch
        names = [name for name in sorted(os.listdir(self.root)) if not is_beside(name)]
        own = (name for name in names if not source.is_leftover(self.root / name))
        found = {name: self._landmark(name) for name in (".", *islice(own, _MOST_LANDMARKS))}
        return {name: key for name, key in found.items() if key}

    def is_home_of(self, inputs: "Inputs") -> bool:
        """Whether a stage ran in this folder, under whatever name the folder had then."""
        if inputs.place == self.place:
            return True
        return any(self._landmark(name) == key for name, key in inputs.landmarks.items())

    def name(self, path: store.AnyPath) -> str:
        """A path from here if it lies in this checkout, and otherwise the absolute one."""
        return self.renamed({os.path.abspath(path): ""}).popitem()[0]

    def renamed(self, by_path: Mapping[str, T]) -> dict[str, T]:
        """A mapping with each absolute path in this checkout turned into a name from here."""
        roots = [os.path.join(root, "") for root in (self.root.absolute(), self.root.resolve())]
        found = {}
        for path, value in by_path.items():
            root = next((root for root in roots if f"{path}/".startswith(root)), "")
            if not root and f"{path}/".startswith(self._top):
                found[os.path.relpath(path, roots[1])] = value
            else:
                found[path[len(root) :] or "."] = value
        return found


@dataclass(frozen=True)
class Offers:
    """What a folder of packages held for the packages that pip installed."""

    folder: str
    packages: tuple[str, ...]
    digest: str


@dataclass(frozen=True)
class Inputs:
    """All that reached one stage. A path is absolute, or starts from the matrix's folder."""

    settings: str = ""
    """A key for what the matrix says of the stage. It is the same on every machine."""
    action: str = ""
    """A key for what only a run can work out: a fetched source, an image, the CPU, the commands."""
    place: str = ""
    """A key for the matrix's folder at the time."""
    machine: str = ""
    passes: tuple[str, ...] = ()
    """Patterns for the variables that were passed on from the shell."""
    variables: dict[str, str] = field(default_factory=dict)
    """A digest of each such variable."""
    programs: dict[str, str] = field(default_factory=dict)
    """For each name that was looked up on PATH, the file that was found. Empty for none."""
    sources: tuple[Source, ...] = ()
    files: dict[str, str] = field(default_factory=dict)
    """The state of each other path that was opened or looked for. Empty for an absent one."""
    stamps: dict[str, str] = field(default_factory=dict)
    """For each large file, its inode, size and times. While they stay, it is not read again."""
    listings: dict[str, str] = field(default_factory=dict)
    """A digest of the names in each folder that was listed."""
    import_folders: dict[str, str] = field(default_factory=dict)
    """A digest of the modules in each folder that Python searched."""
    untracked: tuple[str, ...] = ()
    """The files that git did not track, which another checkout is not expected to have."""
    outputs: tuple[str, ...] = ()
    """What the stage itself wrote below the matrix's folder."""
    unobserved: str | None = None
    """Why the stage's files could not be observed. Its evidence is then never reused."""
    is_partial: bool = False
    """Whether it was saved in format 1, which held only some of the inputs."""
    rewritten: dict[str, str] = field(default_factory=dict)
    """The state in which it left each file that it read and then changed, such as a database."""
    repositories: tuple[Repository, ...] = ()
    """The git repositories on this machine that its source was cloned from."""
    generated: dict[str, str] = field(default_factory=dict)
    """The state in which it left each file that it looked for, and then wrote without reading."""
    origins: dict[str, str] = field(default_factory=dict)
    """For each rewritten or generated file, its digest before stages began to change it."""
    incidental_names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each listed folder, the logs, hidden files and the like, which its digest leaves out."""
    landmarks: dict[str, str] = field(default_factory=dict)
    """What the matrix's folder is known by after it has been moved."""
    root: str = ""
    """The path of the matrix's folder at the time."""
    links: dict[str, str] = field(default_factory=dict)
    """The text of each symbolic link on the way to a path that was used."""
    pythons: dict[str, str] = field(default_factory=dict)
    """For each Python that was asked for, such as `3.12`, the interpreter that was found."""
    offers: tuple[Offers, ...] = ()
    pip_settings: str = ""
    """A key for where on this machine pip looked for packages. Empty if pip did not run."""
    scratch: dict[str, str] = field(default_factory=dict)
    """The state in which it left each file that it writes and reads back at every run.

    These are no inputs of this stage, but may be of an earlier one.
    """
    cmake_packages: dict[str, str] = field(default_factory=dict)
    """For each package that CMake looked for through PATH, the files that PATH offered."""
    limits: dict[str, str] = field(default_factory=dict)
    """The umask and the limits that a workload or a test ran under."""
    modes: dict[str, str] = field(default_factory=dict)
    """The mode of each of `files` that has neither 644 nor 755."""
    tracked_listings: dict[str, str] = field(default_factory=dict)
    """For each listed folder that held names which git did not track, a digest of the others."""
    tracked_imports: dict[str, str] = field(default_factory=dict)
    """The same for each folder that Python searched."""

    def with_python(self, version: str | None) -> Self:
        """The same, with the interpreter that this shell has for a version or a path."""
        found = {version: real_python(version)} if version else {}
        return replace(self, pythons=found | self.pythons)

    def including(self, step: "Inputs") -> Self:
        """The same, with what a step of the stage read, such as the making of its environment."""
        return replace(
            self,
            programs=step.programs | self.programs,
            cmake_packages=step.cmake_packages | self.cmake_packages,
            files=step.files | self.files,
            stamps={name: s for name, s in step.stamps.items() if name not in self.files}
            | self.stamps,
            modes={name: mode for name, mode in step.modes.items() if name not in self.files}
            | self.modes,
            links=step.links | self.links,
            listings=step.listings | self.listings,
            incidental_names=step.incidental_names | self.incidental_names,
            offers=tuple(dict.fromkeys((*self.offers, *step.offers))),
            pip_settings=self.pip_settings or step.pip_settings,
            unobserved=self.unobserved or step.unobserved,
        )

    def narrowed(self, paths: Collection[str], folders: Collection[str]) -> Self:
        """The same, with only some of its files and of its listed folders."""

        def only(names: Collection[str], by_name: Mapping[str, T]) -> dict[str, T]:
            return {name: value for name, value in by_name.items() if name in names}

        return replace(
            self,
            files=only(paths, self.files),
            stamps=only(paths, self.stamps),
            modes=only(paths, self.modes),
            listings=only(folders, self.listings),
            incidental_names=only(folders, self.incidental_names),
        )

    def with_files(self, paths: Iterable[store.AnyPath]) -> Self:
        """The same, with some files as they are now."""
        states, stamps, modes = {}, {}, {}
        for path in map(os.path.abspath, paths):
            if path in self.files:
                continue
            if os.path.isfile(path) and os.path.getsize(path) >= _LARGE_FILE:
                stamps[path] = files.stamp_of(path)
            states[path] = files.state(path)
            if states[path] and (mode := files.permissions(path)):
                modes[path] = mode
        return replace(
            self, files=states | self.files, stamps=stamps | self.stamps, modes=modes | self.modes
        )

    def after_another_run(self, workspace: Workspace) -> Self:
        """The same, once an untraced run of the same code has rewritten its files again."""

        def states(names: Iterable[str]) -> dict[str, str]:
            return {name: files.state(workspace.root / name) for name in names}

        return replace(
            self,
            rewritten=states(self.rewritten),
            generated=states(self.generated),
            scratch=states(self.scratch),
        )

    def changed_listings(self, place_of: Callable[[str], store.AnyPath | None]) -> Iterator[str]:
        """The listed folders whose names now differ, where `place_of` says that each now lies."""
        for for_imports, digests in ((False, self.listings), (True, self.import_folders)):
            for name, digest in digests.items():
                place = place_of(name)
                if place and source.names_digest(Path(place), for_imports=for_imports) != digest:
                    yield name

    def state_left(self, name: str) -> str | None:
        """The state in which the stage left a file that it wrote."""
        return self.rewritten.get(name, self.generated.get(name, self.scratch.get(name)))

    def has_left(self, name: str, digest: str | None) -> bool:
        """Whether the stage left a file with some content."""
        left = self.state_left(name)
        return left is not None and files.without_mode(left) == digest

    def following(self, earlier: Sequence[Self], workspace: Workspace) -> Self:
        """The same, ready to be saved, given the project's records from before the stage began.

        A file that is as an earlier stage left it keeps its origin, and stays an output. One that
        the user has edited since gets a new origin, so that the earlier records do not accept it.
        """
        named = self.named_from(workspace)
        origins, outputs = dict(named.origins), set(named.outputs)
        for record in earlier:
            for name, found in named.origins.items():
                if name in record.origins and record.has_left(name, found):
                    origins[name] = record.origins[name]
            for name in record.outputs:
                state = named.files.get(name, named.state_left(name))
                as_it_was = (files.FOLDER, record.state_left(name), record.files.get(name))
                if state and state in as_it_was:
                    outputs.add(name)
        return replace(named, origins=origins, outputs=tuple(sorted(outputs)))

    def named_from(self, workspace: Workspace) -> Self:
        """The same, ready to be saved with the evidence of a workspace."""
        states = workspace.renamed(self.files)
        listings = workspace.renamed(self.listings)
        imports = workspace.renamed(self.import_folders)
        present = [name for name, state in (states | listings | imports).items() if state]
        present += workspace.renamed(self.rewritten)
        incidental = workspace.renamed(self.incidental_names)
        for folder, names in incidental.items():
            present += [Path(folder, name).as_posix() for name in names]
        for folder in _relative(listings | imports):
            with suppress(OSError):
                entries = os.listdir(workspace.root / folder)
                present += [Path(folder, name).as_posix() for name in entries]
        untracked = git.untracked(workspace.root, _relative(present))
        outputs = workspace.renamed(dict.fromkeys(self.outputs, ""))
        return replace(
            self,
            place=workspace.place,
            landmarks=workspace.landmarks(),
            root=self.root or str(workspace.root.resolve()),
            links=workspace.renamed(self.links),
            scratch=workspace.renamed(self.scratch),
            machine=workspace.machine,
            sources=tuple(
                replace(each, folder=workspace.name(workspace.root / each.folder))
                for each in self.sources
            ),
            files=states,
            stamps=workspace.renamed(self.stamps),
            listings=listings,
            import_folders=imports,
            modes=workspace.renamed(self.modes),
            untracked=untracked,
            tracked_listings=_of_tracked(workspace.root, listings, untracked, for_imports=False),
            tracked_imports=_of_tracked(workspace.root, imports, untracked, for_imports=True),
            outputs=tuple(_relative(outputs)),
            rewritten=workspace.renamed(self.rewritten),
            generated=workspace.renamed(self.generated),
            origins=workspace.renamed(self.origins),
            incidental_names=incidental,
        )


def _of_tracked(
    root: Path, listings: Mapping[str, str], untracked: Collection[str], *, for_imports: bool
) -> dict[str, str]:
    """A folder that has changed since it was listed gets no entry, and so stays stale."""
    digest_of, found = partial(source.names_digest, for_imports=for_imports), {}
    for folder in _relative(listings):
        names = names_in(folder, untracked)
        if names and digest_of(root / folder) == listings[folder]:
            found[folder] = digest_of(root / folder, without=names)
    return found


def names_in(folder: str, paths: Iterable[str]) -> set[str]:
    """The names of those paths that lie directly in a folder."""
    parts = map(os.path.split, paths)
    return {name for parent, name in parts if (parent or ".") == folder}


def _relative(names: Iterable[str]) -> list[str]:
    return [name for name in names if not os.path.isabs(name)]
