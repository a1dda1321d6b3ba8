"""Observes where auditwheel looks for the libraries that it bundles into a wheel."""

import os
import re
import sys
from dataclasses import replace
from pathlib import Path

from simdwheel import process, store
from simdwheel.builders.plan import Job
from simdwheel.inputs import files, variables
from simdwheel.inputs.record import Inputs
from simdwheel.inputs.trace import FileTrace, traced

# A library, or the loader's settings: `ld.so.conf`, and the folder `ld.so.conf.d`.
_OF_THE_SEARCH = re.compile(r"\.so(\.|$)")
_EXTENSION_MODULE = re.compile(r"\.(cpython-[^/]+|abi3)\.so$")


def _is_part_of_the_search(path: str, state: str) -> bool:
    """Whether a path is more than a part of auditwheel itself, or of the Python that runs it."""
    if _OF_THE_SEARCH.search(path):
        return not _EXTENSION_MODULE.search(path)
    # auditwheel skips a folder on LD_LIBRARY_PATH that does not exist yet.
    python_folders = tuple(f"{folder}/" for folder in sys.path if folder)
    return state == files.ABSENT and not path.startswith(python_folders)


def with_library_search(job: Job, wheel: Path, inputs: Inputs) -> Inputs:
    """A build's inputs, with each place where a library would hide one that was bundled.

    `auditwheel show` makes the same search as `auditwheel repair`, and writes nothing.
    """
    env = variables.environment((*variables.FOR_BUILDS, *job.project.pass_env))
    env |= job.project.env | job.variant.env
    with store.scratch() as logs:
        command: process.Command = [sys.executable, "-P", "-m", "auditwheel", "show", wheel]
        process.capture(traced(command, logs), env=env)
        seen = FileTrace(logs).added_to(Inputs(), [os.environ.get("PATH", "")])
    used = {path for path, state in seen.files.items() if _is_part_of_the_search(path, state)}
    links = {path: text for path, text in seen.links.items() if path != sys.executable}
    search = replace(seen.narrowed(used, used), programs={}, cmake_packages={}, links=links)
    return inputs.including(search)
