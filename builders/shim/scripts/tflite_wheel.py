"""Packs TensorFlow Lite's Python module as a wheel: `tflite_wheel.py MODULE OUTPUT`.

It runs at the top of the TensorFlow tree, and lays the files out for the tree's own setup script.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

_LITE = Path("tensorflow/lite")
_SOURCES = ("interpreter.py", "metrics/metrics_interface.py", "metrics/metrics_portable.py")
_VERSION_FILES = ("tensorflow/tf_version.bzl", "tensorflow/tools/pip_package/setup.py")


def version() -> str:
    """The tree's version, from wherever a tree of its age keeps it."""
    for file in map(Path, _VERSION_FILES):
        text = file.read_text() if file.exists() else ""
        found = re.search(r"""(?m)^(?:TF)?_VERSION = ['"](\d[^'"]*)""", text)
        if found:
            return found[1].replace("-", "")
    sys.exit(f"error: no version was found in {' or '.join(_VERSION_FILES)}")


def main() -> None:
    """Build the wheel, and bundle the shared libraries that only the builder may have."""
    with tempfile.TemporaryDirectory() as scratch:
        package = Path(scratch, "tflite_runtime")
        package.mkdir()
        (package / "__init__.py").write_text(f"__version__ = {version()!r}\n")
        for file in (Path(sys.argv[1]), *(_LITE / "python" / name for name in _SOURCES)):
            shutil.copy(file, package)
        shutil.copy(_LITE / "tools/pip_package/setup_with_binary.py", Path(scratch, "setup.py"))
        env = dict(os.environ, PROJECT_NAME=package.name, PACKAGE_VERSION=version())
        subprocess.run(
            [sys.executable, "setup.py", "bdist_wheel"], cwd=scratch, env=env, check=True
        )
        (wheel,) = Path(scratch, "dist").glob("*.whl")
        subprocess.run(["auditwheel", "repair", "--wheel-dir", sys.argv[2], wheel], check=True)


if __name__ == "__main__":
    main()
