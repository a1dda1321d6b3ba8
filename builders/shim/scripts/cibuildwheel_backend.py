"""A build backend that runs a plan's script inside cibuildwheel's container."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from pathlib import Path


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    """Build as the calling user, and hand the wheel over for repair."""
    settings = json.loads(Path(__file__).with_name("settings.json").read_text())
    # These name this backend, and would mislead the call to the project's own.
    hooks = ("_PYPROJECT_HOOKS_", "PEP517_")
    env = {k: v for k, v in os.environ.items() if not k.startswith(hooks)} | settings["env"]
    env["SIMDWHEEL_CONFIG_SETTINGS"] = json.dumps(config_settings or {})
    user, group = settings["user"]
    if subprocess.call(["sh", settings["script"]], env=env, user=user, group=group):
        raise SystemExit(1)
    (wheel,) = Path(settings["wheels"]).glob("*.whl")
    shutil.move(wheel, Path(wheel_directory, wheel.name))
    return wheel.name
