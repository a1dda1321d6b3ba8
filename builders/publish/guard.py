"""Adds an import guard to a wheel: a CPU check that runs before any of its machine code."""

import re
from collections.abc import Iterator, Sequence

from simdwheel import embedded
from simdwheel.builders.publish.entries import entering
from simdwheel.builders.publish.wheelfile import File
from simdwheel.levels import Level

_HANDOVER = b'''"""Stands in front of the extension module of the same name'''


def module_name(project: str) -> str:
    """The guard's module."""
    return "_{}_cpu_guard".format(re.sub(r"\W", "_", project.lower()))


def guarded(files: Sequence[File], project: str, level: Level) -> Iterator[File]:
    """The files of a wheel, with the guard imported at each way into it."""
    settings = f"\n\ncheck({project!r}, {level.name!r}, {sorted(level.features)!r})\n"
    yield f"{module_name(project)}.py", 0, embedded.source("cpu", "check") + settings.encode()
    yield from entering(files, f'__import__("{module_name(project)}")')


def unguarded(files: Sequence[File], project: str) -> Iterator[File]:
    """The files of a wheel as they were before any guard."""
    statement = f'__import__("{module_name(project)}")'.encode()
    for name, mode, data in files:
        if name.endswith(".py") and statement in data:
            if not data.startswith(_HANDOVER):
                yield (
                    name,
                    mode,
                    data.replace(b"; " + statement, b"").replace(statement + b"\n", b""),
                )
        elif name != f"{module_name(project)}.py":
            yield name, mode, data
