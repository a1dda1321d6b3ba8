"""What the kernel says about CPUs and processes at this moment. Off Linux it says nothing."""

import os
import time
from contextlib import suppress
from pathlib import Path

from simdwheel import host
from simdwheel.verify.sampling.procfs import family

_SECONDS_TO_WATCH_LOAD = 0.1


def memory_held(pid: int) -> int:
    """The bytes that a process and its descendants hold, less what files back."""
    pages = 0
    for member in family(pid):
        with suppress(OSError):
            _, resident, shared = map(int, Path(f"/proc/{member}/statm").read_text().split()[:3])
            pages += resident - shared
    return pages * os.sysconf("SC_PAGE_SIZE")


def idle_ticks() -> dict[int, int]:
    """How long each CPU has had nothing to do."""
    try:
        rows = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
    except OSError:
        return {}
    return {int(row[0][3:]): int(row[4]) for row in rows if row[0][3:].isdigit()}


def _core(cpu: int) -> str:
    try:
        return Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
    except OSError:
        return str(cpu)


def cpus_by_preference() -> tuple[int, ...]:
    """The usable CPUs, idlest first, with a core's second thread after every core's first."""
    before = idle_ticks()
    time.sleep(_SECONDS_TO_WATCH_LOAD)
    after = idle_ticks()
    idlest = sorted(host.usable_cpus(), key=lambda cpu: before.get(cpu, 0) - after.get(cpu, 0))
    cores = [_core(cpu) for cpu in idlest]
    turn = {cpu: cores[:index].count(cores[index]) for index, cpu in enumerate(idlest)}
    return tuple(sorted(idlest, key=turn.__getitem__))
