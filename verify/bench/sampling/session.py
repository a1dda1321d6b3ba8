"""Keeps a sampler in step with the timed part of one run."""

import os
import select
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal, Protocol

from simdwheel.errors import UnverifiableError
from simdwheel.verify.bench.sampling.perf import PerfSampler
from simdwheel.verify.bench.sampling.ptrace import PtraceSampler
from simdwheel.verify.bench.sampling.sites import Sample

SamplerName = Literal["auto", "perf", "ptrace"]


class Sampler(Protocol):
    """Samples from its creation on. `tick` is called about every `period` seconds."""

    name: str
    period: float

    def tick(self) -> None:
        """Do whatever sampling needs doing now."""

    def finish(self) -> list[Sample]:
        """Stop. The process is still alive."""


def _jit_map(pid: int) -> Path:
    # The place is perf's convention, which oneDNN follows.
    return Path(f"/tmp/perf-{pid}.map")


class Sampling:
    """The run writes a byte before and after its timed part, and waits for each answer."""

    def __init__(self, choice: SamplerName, stack: ExitStack) -> None:
        self._choice, self._stack = choice, stack
        (listens, self._answer), (self._listen, speaks) = os.pipe(), os.pipe()
        for end in (listens, self._answer, self._listen, speaks):
            stack.callback(os.close, end)
        self.guest_pipes = (listens, speaks)
        self._active: Sampler | None = None
        self.pids: set[int] = set()
        self.sampler = ""
        self.samples: list[Sample] = []

    def _start(self, pid: int) -> Sampler:
        if self._choice != "ptrace":
            try:
                return PerfSampler(pid, self._stack)
            except UnverifiableError:
                if self._choice == "perf":
                    raise
        return PtraceSampler(pid)

    def work(self, pid: int, seconds: float) -> None:
        """Attend to the run for a while."""
        self.pids.add(pid)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            period = self._active.period if self._active else seconds
            if select.select([self._listen], [], [], period)[0]:
                os.read(self._listen, 1)
                if self._active:
                    self.samples, self._active = self._active.finish(), None
                    self.pids |= {sample.site.pid for sample in self.samples}
                else:
                    self._active = self._start(pid)
                    self.sampler = self._active.name
                os.write(self._answer, b".")
            elif self._active:
                self._active.tick()

    def jit_names(self) -> dict[int, list[tuple[range, str]]]:
        """For each process, the names that it gave to the code that it generated."""
        names: dict[int, list[tuple[range, str]]] = {pid: [] for pid in self.pids}
        for pid, known in names.items():
            with suppress(OSError, ValueError):
                for line in _jit_map(pid).read_text("utf-8", "replace").splitlines():
                    start, size, name = line.split(None, 2)
                    known.append((range(int(start, 16), int(start, 16) + int(size, 16)), name))
        return names


@contextmanager
def sampling(choice: SamplerName) -> Iterator[Sampling]:
    """Yield what `runner.run` needs to sample one run, and clean up after it."""
    with ExitStack() as stack:
        session = Sampling(choice, stack)
        try:
            yield session
        finally:
            for pid in session.pids:
                with suppress(OSError):
                    _jit_map(pid).unlink()
