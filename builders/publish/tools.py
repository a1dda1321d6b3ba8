"""Finds the programs that pip installed beside simdwheel."""

import os
import shutil
import sysconfig

from simdwheel.errors import UnverifiableError


def search_path() -> str:
    """PATH, with this environment's own programs first. It need not be active."""
    return os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])


def patchelf() -> str:
    """The path of patchelf."""
    if path := shutil.which("patchelf", path=search_path()):
        return path
    raise UnverifiableError("patchelf was not found. Run `pip install patchelf`, on Linux.")
