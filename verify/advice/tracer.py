"""Runs a command under ptrace, and records each SIGILL that the CPU raises in it or its children.

`trace` starts this as a program, `tracer.py REPORT COMMAND...`, since a tracer must wait for any
child at all. It imports nothing of simdwheel. The constants are those of ptrace(2) and prctl(2).
"""

import ctypes
import json
import os
import re
import resource
import signal
import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

_CONT, _GETSIGINFO, _SEIZE, _LISTEN = 7, 0x4202, 0x4206, 0x4208
_TRACE_FORK_VFORK_CLONE = 0x2 | 0x4 | 0x8
_EVENT_STOP = 128
_WALL = 0x40000000
_SET_PDEATHSIG = 1
_STOPPING = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_CODE_BYTES = 15

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = (ctypes.c_long,) * 4
_libc.ptrace.restype = ctypes.c_long


def _start(command: list[str]) -> tuple[int, str]:
    """The child, and why it cannot be traced if so. It waits for that to be settled."""
    waits, releases = os.pipe()
    if not (child := os.fork()):
        os.close(releases)
        os.read(waits, 1)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        try:
            os.execvp(command[0], command)
        except OSError as error:
            print(f"{command[0]}: {error.strerror}", file=sys.stderr, flush=True)
            os._exit(127)
    failed = _libc.ptrace(_SEIZE, child, 0, _TRACE_FORK_VFORK_CLONE)
    reason = f"ptrace is not allowed here: {os.strerror(ctypes.get_errno())}" if failed else ""
    os.close(releases)
    return child, reason


def _fault(thread: int) -> dict[str, Any] | None:
    """None for a signal that a program sent, as a handler does to pass the first one on."""
    info = ctypes.create_string_buffer(128)
    _libc.ptrace(_GETSIGINFO, thread, 0, ctypes.addressof(info))
    cause, address = struct.unpack_from("<8xi4xQ", info.raw)
    if cause <= 0:
        return None
    folder, code = Path(f"/proc/{thread}"), b""
    with suppress(OSError), (folder / "mem").open("rb", buffering=0) as memory:
        code = os.pread(memory.fileno(), _CODE_BYTES, address)
    group = re.search(rb"(?m)^Tgid:\s*(\d+)", (folder / "status").read_bytes())
    return {
        "process": int(group[1]) if group else thread,
        "program": (folder / "exe").readlink().name,
        "address": address,
        "code": code.hex(),
        "maps": os.fsdecode((folder / "maps").read_bytes()),
    }


def _follow(root: int, alive: set[int]) -> tuple[int, list[dict[str, Any]]]:
    """The command's status, and the last fault of each process that then failed."""
    last: dict[int, dict[str, Any]] = {}
    crashes = []
    while True:
        thread, status = os.waitpid(-1, _WALL)
        if not os.WIFSTOPPED(status):
            alive.discard(thread)
            ending = os.waitstatus_to_exitcode(status)
            if (fault := last.pop(thread, None)) and ending:
                handled = ending != -signal.SIGILL
                crashes.append(fault | {"handled": handled, "in_child": thread != root})
            if thread == root:
                return ending, crashes
            continue
        alive.add(thread)
        number, event = os.WSTOPSIG(status), status >> 16
        if number == signal.SIGILL and not event:
            with suppress(OSError):
                if fault := _fault(thread):
                    last[fault["process"]] = fault
        is_paused = event == _EVENT_STOP and number in _STOPPING
        _libc.ptrace(_LISTEN if is_paused else _CONT, thread, 0, 0 if event else number)


def main() -> None:
    """SIGTERM, which also comes when simdwheel dies, ends the command."""
    root, untraced = _start(sys.argv[2:])
    alive = {root}

    def end(*_: object) -> None:
        for thread in alive:
            with suppress(OSError):
                os.kill(thread, signal.SIGKILL)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, end)
    _libc.prctl(_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)
    status, crashes = _follow(root, alive)
    report = {"status": status, "crashes": crashes, "untraced": untraced}
    Path(sys.argv[1]).write_text(json.dumps(report), encoding="ascii")


if __name__ == "__main__":
    main()
