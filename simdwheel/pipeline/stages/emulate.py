"""Emulates a built wheel, and saves the result beside it."""

from simdwheel import __version__, store
from simdwheel.errors import UnverifiableError
from simdwheel.matrix.model import Project
from simdwheel.pipeline.evidence.built import BuiltWheel
from simdwheel.pipeline.evidence.folder import EMULATION
from simdwheel.progress import say
from simdwheel.verify.emulate.emulator import emulate


def emulation_stage(built: BuiltWheel, project: Project | None) -> None:
    """Run the wheel as the oldest CPU of its level, where qemu can."""
    code, requires = (project.smoke_test, project.requires) if project else (None, ())
    inputs = store.fingerprint(code, requires, __version__)
    earlier = built.folder.current(EMULATION, inputs)
    if earlier and earlier.outcome == "ok":
        return
    try:
        emulation = emulate(built.wheel, built.manifest.level, code=code, requires=requires)
    except UnverifiableError as error:
        say(f"{built.manifest.variant} was not emulated: {error}")
    else:
        built.folder.save(EMULATION, emulation, inputs)
