"""Tells a wheel's extension modules from its other binaries."""

import re
from pathlib import PurePosixPath

from simdwheel.builders.publish.wheelfile import WheelFile, installed_path

# Such as `_core.so`, `_core.abi3.so` and `_core.cp312-win_amd64.pyd`.
_EXTENSION_FILE = re.compile(r"(?P<stem>\w+)(\.[\w-]+)?\.(so|pyd)")


def _export_hooks(module_name: str) -> list[bytes]:
    """The symbols through which Python may create a module, as they stand in a string table.

    PEP 489 defines `PyInit`, and PEP 793 `PyModExport`. Both spell a non-ASCII name in Punycode.
    """
    if module_name.isascii():
        suffix = f"_{module_name}"
    else:
        suffix = "U_" + module_name.encode("punycode").decode().replace("-", "_")
    return [f"{prefix}{suffix}\0".encode() for prefix in ("PyInit", "PyModExport")]


def is_importable(folder: PurePosixPath) -> bool:
    """Whether an import statement can name a folder. It cannot name `numpy.libs`, for example."""
    return all(part.isidentifier() for part in folder.parts)


def extension_module_name(file: WheelFile) -> str | None:
    """The dotted name of an extension module, such as `pkg._core`. None for any other file.

    A package that is itself compiled has a name such as `pkg.__init__`.
    """
    path = installed_path(file.name)
    match = _EXTENSION_FILE.fullmatch(path.name)
    if not match or not is_importable(path.parent):
        return None
    stem = match["stem"]
    # An ordinary library may have such a file name too, but no symbol such as `PyInit__core`.
    exported_name = path.parent.name if stem == "__init__" else stem
    if not any(hook in file.data for hook in _export_hooks(exported_name)):
        return None
    return ".".join([*path.parent.parts, stem])
