"""Times `simdwheel audit` beside unzip with objdump and grep, and shows how it grows with size.

    audit_speed.py BIG.whl [OTHER.whl ...]

Only the first wheel is also given to objdump. Memory is the peak of all processes together.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tabulate import tabulate

from simdwheel import host
from simdwheel.verify.audit.inputs.archive import unpack
from simdwheel.verify.binary.formats.reader import map_file, parts, read_image

OBJDUMP = """
unzip -q "$0" -d "$1" && cd "$1" && find . -type f ! -name '*.py*' ! -name '*.h' -print0 |
xargs -0 -n 1 -P "$(nproc)" sh -c 'objdump -d "$0" 2>/dev/null | grep -c ymm || true'
"""
LEAST_RATIO, MOST_MEMORY = 6, 1.5e9


def resident(pid: int) -> int:
    """The bytes that a process and all below it hold."""
    with suppress(OSError):
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        lists = " ".join(it.read_text() for it in Path(f"/proc/{pid}/task").glob("*/children"))
        return pages * os.sysconf("SC_PAGE_SIZE") + sum(map(resident, map(int, lists.split())))
    return 0


def measure(*command: str | Path) -> tuple[float, int]:
    """Wall seconds and peak memory."""
    start, peak = time.monotonic(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        while child.poll() is None:
            peak = max(peak, resident(child.pid))
            time.sleep(0.02)
    if child.returncode:
        sys.exit(f"{command} failed.")
    return time.monotonic() - start, peak


def code_size(wheel: Path) -> int:
    """The bytes in its executable sections."""
    with tempfile.TemporaryDirectory() as scratch:
        files = unpack(wheel, Path(scratch), lambda detail: None).binaries.values()
        images = (read_image(part) for file in files for part in parts(map_file(file)))
        return sum(it.stored for image in images for it in image.sections if it.code)


def main(wheels: list[Path]) -> int:
    """Exit 1 if a target is missed."""
    audit, rows = [sys.executable, "-m", "simdwheel", "audit"], []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SIMDWHEEL_CACHE"] = f"{scratch}/cache"
        for wheel in wheels:
            (first, memory), (again, _) = measure(*audit, wheel), measure(*audit, wheel)
            name = re.split(r"-(?:cp|py)\d", wheel.name)[0]
            rows.append((name, code_size(wheel) / 1e6, first, memory / 1e6, again))
        plain, _ = measure("sh", "-c", OBJDUMP, wheels[0].absolute(), f"{scratch}/unpacked")
    print(f"{host.machine().cpu}, {len(host.usable_cpus())} CPUs")
    titles = ("Wheel", "Code, MB", "First audit, s", "Memory, MB", "Repeat, s")
    print(tabulate(rows, titles, "github", floatfmt=("", ".1f", ".2f", ".0f", ".2f")))
    name, _, first, megabytes, _ = rows[0]
    print(f"objdump took {plain:.1f} s on {name}, which is {plain / first:.1f} times as long.")
    return int(plain / first < LEAST_RATIO or megabytes * 1e6 > MOST_MEMORY)


if __name__ == "__main__":
    sys.exit(main([Path(word) for word in sys.argv[1:]]) if sys.argv[1:] else __doc__)
