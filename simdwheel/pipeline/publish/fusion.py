"""Fuses builds into one wheel. The audit gives each its level, and judges the whole."""

import re
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from simdwheel import embedded, store, wheels
from simdwheel.builders.publish import guard, wheelfile
from simdwheel.builders.publish.builds import Build, Linking, check_alike
from simdwheel.builders.publish.fuse import Layout, lay_out
from simdwheel.builders.publish.wheelfile import File
from simdwheel.errors import Exit, UnverifiableError, UsageError
from simdwheel.levels import LADDERS, LEVELS, NEARLY_UNIVERSAL, Level, find_level
from simdwheel.store import AnyPath
from simdwheel.text import some
from simdwheel.verify.audit.auditor import Auditor
from simdwheel.verify.audit.queries import max_level
from simdwheel.verify.audit.results import Target, Verdict, exit_code_of, verdict_of

_SUPPORTED = re.compile(r"\w*linux\w*_(x86_64|aarch64)|win_amd64")


@dataclass(frozen=True)
class FusedBuild:
    """One of the builds."""

    level: str
    wheel: str
    size: int
    modules: tuple[str, ...]
    """The extension modules of which it has a version of its own. Empty for the baseline."""


@dataclass(frozen=True)
class FuseReport:
    """What `fuse` wrote. The field names are those of its JSON."""

    wheel: str
    sha256: str
    size: int
    loader: str | None
    """The module whose `level` tells which build was loaded. None if there is no choice."""
    builds: tuple[FusedBuild, ...]
    verdict: Verdict
    message: str
    """What the audit says of the fused wheel, at its baseline."""
    kept: dict[str, str] = field(default_factory=dict)
    """The files that differ between the builds and stay at the baseline, with the reasons."""
    schema: int = 1

    @property
    def exit_code(self) -> Exit:
        """The status that stands for the verdict."""
        return exit_code_of(self.verdict)


def _linking(data: bytes) -> Linking | None:
    from simdwheel.verify.binary.formats.image import (
        Blob,
        ForeignError,
        FormatError,
        NotForCpuError,
    )
    from simdwheel.verify.binary.formats.magic import HEAD, format_of
    from simdwheel.verify.binary.formats.reader import read_image

    try:
        image = (
            read_image(Blob(memoryview(data)), links_only=True) if format_of(data[:HEAD]) else None
        )
    except (FormatError, ForeignError, NotForCpuError):
        return None
    return Linking(image.soname, tuple(image.needed), image.program) if image else None


def _read(wheel: Path, level: Level) -> tuple[Build, bool]:
    """A build, and whether it had an import guard."""
    name, project = wheels.parse_name(wheel), wheel.name.partition("-")[0]
    if not all(_SUPPORTED.fullmatch(tag.platform) for tag in name.tags):
        raise UsageError(
            f"{wheel.name} cannot be fused. That works for Linux on x86-64 and aarch64, "
            "and for Windows on x86-64."
        )
    given = list(wheelfile.read(wheel, name.release))
    files = {it: (mode, data) for it, mode, data in guard.unguarded(given, project)}
    if f"{embedded.loader_name(project)}.py" in files:
        raise UsageError(f"{wheel.name} is fused already.")
    binaries = {it: linking for it, (_, data) in files.items() if (linking := _linking(data))}
    return Build(wheel, level, files, binaries), len(files) < len(given)


def _oldest_glibc(wheel: Path) -> int:
    found = (re.match(r"manylinux_2_(\d+)", tag.platform) for tag in wheels.parse_name(wheel).tags)
    return min((int(it[1]) for it in found if it), default=0)


def _tagged(files: Iterable[File], like: Build, build_tag: str) -> list[File]:
    name = f"{wheelfile.info_folder(like.files)}/WHEEL"
    text = like.files.get(name, (0, b""))[1]
    if build_tag:
        text = re.sub(rb"(?m)^Build:.*\n", b"", text).rstrip() + f"\nBuild: {build_tag}\n".encode()
    return [(it, mode, text if it == name else data) for it, mode, data in files]


def write_fused(
    levels: Mapping[Path, Level], folder: Path, *, own: bool = False, build_tag: str = ""
) -> tuple[Path, Layout]:
    """Fuse wheels of known levels. If they are our `own`, the newest manylinux tag is taken."""
    ordered = sorted(levels, key=lambda it: levels[it].rank)
    for lower, higher in pairwise(ordered):
        if levels[lower] == levels[higher]:
            raise UsageError(
                f"{lower} and {higher} are both at {levels[lower]}. "
                "If they are not, name each as LEVEL=WHEEL."
            )
    builds, guards = zip(*(_read(it, levels[it]) for it in ordered), strict=True)
    check_alike(builds, platforms=not own)
    project, version = ordered[0].name.partition("-")[0], wheels.parse_name(ordered[0]).release
    layout, like = lay_out(builds, project), max(builds, key=lambda it: _oldest_glibc(it.wheel))
    files = _tagged(layout.files, like, build_tag)
    name = wheelfile.renamed(like.wheel, version)
    if build_tag:
        name = "-".join([project, version, build_tag, *name.split("-")[-3:]])
    guarded = guard.guarded(files, project, builds[0].level) if guards[0] else files
    return wheelfile.write(folder / name, guarded), layout


def _named(text: AnyPath) -> tuple[Path, Level | None]:
    """A wheel, and the level that `LEVEL=WHEEL` or its local version gives it."""
    head, _, rest = str(text).partition("=")
    level = find_level(head) if rest else None
    if not (wheel := Path(rest if level else text)).is_file():
        raise UsageError(f"{wheel}: No such file")
    parts = wheels.parse_name(wheel).version.partition("+")[2].split(".")
    labels = (find_level(".".join(parts[at:])) for at in range(len(parts)))
    return wheel, level or next(filter(None, labels), None)


def _audited(auditor: Auditor, wheel: Path) -> Target:
    target = auditor.item(wheel)[0]
    if target.errors:
        raise UnverifiableError(f"Could not verify {wheel.name}: {target.errors[0]}")
    if target.requires.level is None:
        raise UsageError(f"{wheel.name} holds no machine code, so there is nothing to choose.")
    return target


def _level(target: Target, named: Level | None, lowest: Target) -> Level:
    """The level that is named, or else the highest that the audit does not rule out."""
    needed = LEVELS[target.requires.level or ""]
    if named and not named.covers(needed):
        raise UsageError(f"{target.name} is named {named}, and needs {needed}.")
    doubts = [LEVELS[it] for it in target.unresolved if it not in lowest.unresolved]
    level = named or max([needed, *doubts], key=lambda it: it.rank)
    known = LADDERS[level.arch][-1].features | NEARLY_UNIVERSAL | set(lowest.requires.features)
    if beside := [it for it in target.requires.features if it not in known]:
        raise UsageError(
            f"{target.name} needs {some(beside)}, which no level guarantees. "
            "Build it for a level, and not for one CPU."
        )
    return level


def fuse(*builds: AnyPath, out: AnyPath = "dist") -> FuseReport:
    """Write one wheel that loads the best of several builds, as `simdwheel fuse` does.

    A build is a wheel's path, or `LEVEL=WHEEL`.
    """
    named = dict(map(_named, builds))
    if len(named) < 2:
        raise UsageError("Name two or more builds of one project.")
    with Auditor() as auditor, tempfile.TemporaryDirectory(prefix="simdwheel-") as scratch:
        targets = {wheel: _audited(auditor, wheel) for wheel in named}
        lowest = min(
            targets.values(),
            key=lambda it: (LEVELS[it.requires.level or ""].rank, len(it.unresolved)),
        )
        levels = {wheel: _level(targets[wheel], level, lowest) for wheel, level in named.items()}
        made, layout = write_fused(levels, Path(scratch))
        baseline = min(levels.values(), key=lambda it: it.rank)
        answer = max_level(auditor.item(made)[0], baseline)
        store.copy_new(made, wheel := Path(out) / made.name, replaces=_is_fused)
    modules = {it.level: tuple(it.modules) for it in layout.choices}
    parts: Sequence[FusedBuild] = [
        FusedBuild(level.name, str(it), it.stat().st_size, modules.get(level.name, ()))
        for it, level in sorted(levels.items(), key=lambda it: it[1].rank)
    ]
    loader = embedded.loader_name(wheel.name.partition("-")[0]) if layout.choices else None
    found = str(wheel), store.sha256(wheel), wheel.stat().st_size, loader, tuple(parts)
    return FuseReport(*found, verdict_of(answer.exit_code), answer.message, layout.kept)


def choices_in(wheel: Path) -> list[embedded.Choice]:
    """The builds above the baseline that a wheel's loader chooses among."""
    name = f"{embedded.loader_name(wheel.name.partition('-')[0])}.py"
    try:
        with zipfile.ZipFile(wheel) as archive:
            return embedded.choices_of(archive.read(name)) or []
    except (KeyError, zipfile.BadZipFile):
        return []


def _is_fused(wheel: Path) -> bool:
    return bool(choices_in(wheel))
