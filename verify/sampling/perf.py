"""Sampling with `perf record`. A software clock needs neither root nor hardware counters."""

import os
import re
import select
import signal
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from simdwheel import process
from simdwheel.errors import UnverifiableError
from simdwheel.verify.sampling.sites import CodeReader, TimedSite

# A prime rate cannot fall into step with a workload's own period.
_HERTZ = 997
_SECONDS_TO_START = 20


class PerfSampler:
    """Records from its creation until `finish`. `stack` owns its process and files."""

    name = "perf"
    period = 0.1

    def __init__(self, pid: int, stack: ExitStack) -> None:
        self._perf = process.require("perf", "Install it, or use --sampler ptrace.")
        self._data = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "perf.data"
        orders, answers = os.pipe(), os.pipe()
        for end in (*orders, answers[0]):
            stack.callback(os.close, end)
        command = [
            *(self._perf, "record", "--event=cpu-clock:u", f"--freq={_HERTZ}", f"--pid={pid}"),
            *("--clockid=monotonic", "--no-buildid", "--no-buildid-cache", "--no-bpf-event"),
            *("--delay=-1", f"--control=fd:{orders[0]},{answers[1]}", f"--output={self._data}"),
        ]
        log = self._data.with_suffix(".log")
        with log.open("wb") as output, os.fdopen(answers[1], "wb"):
            ends = (orders[0], answers[1])
            started = process.started(command, stdout=output, stderr=output, pass_fds=ends)
            self._child: subprocess.Popen[bytes] = stack.enter_context(started)
        os.write(orders[1], b"enable\n")
        ready = select.select([answers[0]], [], [], _SECONDS_TO_START)[0]
        if not (ready and os.read(answers[0], 16)):
            raise UnverifiableError(f"perf cannot record here:\n{process.tail(log.read_text())}")

    def tick(self) -> None:
        """The kernel takes the samples, so there is nothing to do."""

    def finish(self) -> list[TimedSite]:
        """Stop, and read the code at each address while the process still has it."""
        self._child.send_signal(signal.SIGINT)
        self._child.wait()
        script = [self._perf, "script", "--fields=pid,time,ip", f"--input={self._data}"]
        # perf refuses to print fields from a recording that holds no sample.
        rows = re.findall(r"(\d+) +([\d.]+): +([0-9a-f]+)", process.capture(script).stdout)
        reader = CodeReader()
        return [TimedSite(float(at), reader.site(int(pid), int(ip, 16))) for pid, at, ip in rows]
