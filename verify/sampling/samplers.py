"""Choosing a sampler."""

from contextlib import ExitStack
from typing import Literal, Protocol

from simdwheel.errors import UnverifiableError
from simdwheel.verify.sampling.perf import PerfSampler
from simdwheel.verify.sampling.ptrace import PtraceSampler
from simdwheel.verify.sampling.sites import TimedSite

SamplerName = Literal["auto", "perf", "ptrace"]


class Sampler(Protocol):
    """Samples from its creation on. `tick` is called about every `period` seconds."""

    name: str
    period: float

    def tick(self) -> None:
        """Do whatever sampling needs doing now."""

    def finish(self) -> list[TimedSite]:
        """Stop. The process is still alive."""


def start_sampler(choice: SamplerName, pid: int, stack: ExitStack) -> Sampler:
    """Start sampling a process and all its threads. `auto` takes perf where it works."""
    if choice != "ptrace":
        try:
            return PerfSampler(pid, stack)
        except UnverifiableError:
            if choice == "perf":
                raise
    return PtraceSampler(pid)
