"""Any command. It prints its own figure, which is read from the log."""

import os
import signal
import subprocess
import sys
from typing import Any, Dict

from ..driver import Options
from ..window import Window


def measure(options: Options, window: Window, request: Dict[str, Any]) -> Dict[str, Any]:
    """Run the command with this side's Python first on PATH, and end as it ended."""
    program, *args = sys.argv[1:]
    if program in ("python", "python3"):
        program = sys.executable
    os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ.get("PATH", "")
    window.pause()
    window.begin()
    try:
        status = subprocess.call([program, *args])
    except OSError as error:
        sys.exit(f"{program}: {error.strerror}")
    window.end(1)
    window.pause()
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    if status:
        sys.exit(status)
    return {}
