"""One run of a workload, in a fresh process."""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from simdwheel import envs, host, process, store
from simdwheel.errors import UnverifiableError
from simdwheel.matrix.bench import BenchSettings
from simdwheel.verify.bench import caps, machine_state
from simdwheel.verify.bench.outputs import Output
from simdwheel.verify.bench.plan import Conditions
from simdwheel.verify.bench.results import Failure
from simdwheel.verify.bench.sampling.session import Sampling
from simdwheel.verify.bench.workloads import Workload

_START = Path(__file__).parent / "guest" / "start.py"
_SECONDS_BETWEEN_CHECKS = 0.2
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
)
_OUT_OF_MEMORY = re.compile(
    r"MemoryError|bad_alloc|ResourceExhausted|OOM when allocating|out of memory"
    r"|can(no|')t allocate memory",
    re.IGNORECASE,
)


class RunError(UnverifiableError):
    """A run that gave no sample."""

    def __init__(self, failure: Failure, reason: str, log: Path | None = None) -> None:
        self.failure, self.reason, self.log = failure, reason, log
        self.tail = process.tail(read_log(log)) if log else ""
        super().__init__(f"{reason}\n{self.tail}\nThe log is {log}" if log else reason)


@dataclass(frozen=True)
class Job:
    """Everything that a process needs to run one side under one set of conditions."""

    interpreter: Path
    workload: Workload
    conditions: Conditions
    cpus: tuple[int, ...]
    hook: str | None = None


@dataclass(frozen=True)
class TracedOp:
    """The totals of one op. `seconds` leaves out the ops that it called."""

    name: str
    seconds: float
    calls: int
    flops: float


@dataclass(frozen=True)
class Trace:
    """What a framework's profiler saw in `steps` steps."""

    steps: int
    device: str
    ops: tuple[TracedOp, ...]
    spans: tuple[tuple[float, float, str], ...]


@dataclass(frozen=True)
class Record:
    """What the measured side wrote down. Times are in seconds, for all `steps` together."""

    steps: int
    cpu: float
    wall: float
    idle: float
    """Neither computing nor waiting for a CPU: asleep, or blocked on input."""
    started: float
    python: str
    first: Output = field(default_factory=Output)
    last: Output | None = None
    images: float | None = None
    """In all steps, for a workload whose figure is a rate."""
    own_rate: float | None = None
    answers: dict[str, str] = field(default_factory=dict)
    binaries: tuple[str, ...] = ()
    trace: Trace | None = None


def read_log(log: Path) -> str:
    """A run's output, without the lines that oneDNN printed only because it was asked."""
    return re.sub(r"(?m)^(onednn|dnnl)_verbose,.*\n", "", log.read_text("utf-8", "replace"))


def environ(conditions: Conditions) -> dict[str, str]:
    """The variables of a run. The `env` axis has the last word."""
    inherited = envs.isolated_environ()
    return {
        # Set order may steer a result, so it must not vary between processes.
        "PYTHONHASHSEED": "0",
        **inherited,
        **dict.fromkeys(_THREAD_VARIABLES, str(conditions.threads)),
        "TF_NUM_INTEROP_THREADS": "1",
        "PYTHONUNBUFFERED": "1",
        "SIMDWHEEL_PRECISION": conditions.precision,
        "SIMDWHEEL_DEVICE": conditions.device,
        "SIMDWHEEL_THREADS": str(conditions.threads),
        **(caps.variables(conditions.cap, inherited) if conditions.cap else {}),
        **conditions.env,
    }


def _watch(
    child: "subprocess.Popen[bytes]", settings: BenchSettings, log: Path, sampling: Sampling | None
) -> None:
    deadline = time.monotonic() + settings.timeout
    limit = settings.memory or host.memory("MemAvailable")
    while True:
        if sampling:
            sampling.work(child.pid, _SECONDS_BETWEEN_CHECKS)
        with suppress(subprocess.TimeoutExpired):
            child.wait(0 if sampling else _SECONDS_BETWEEN_CHECKS)
            return
        if time.monotonic() > deadline:
            raise RunError("timeout", f"did not finish in {settings.timeout:g} s.", log)
        if limit and machine_state.memory_held(child.pid) > limit:
            raise RunError("out-of-memory", f"ran out of memory at {limit / 1e9:.3g} GB.", log)


def _failure(status: int, log: Path) -> RunError:
    if _OUT_OF_MEMORY.search(read_log(log)[-20_000:]):
        return RunError("out-of-memory", "ran out of memory.", log)
    if status == -signal.SIGKILL:
        return RunError("out-of-memory", "was killed, most likely for lack of memory.", log)
    if status < 0:
        return RunError("crash", f"crashed: {signal.strsignal(-status)}.", log)
    if status:
        return RunError("crash", f"failed with exit status {status}.", log)
    return RunError("no-result", "ended without a result.", log)


def run(
    job: Job,
    settings: BenchSettings,
    log: Path,
    *,
    steps: int | None = None,
    seconds: float = 0,
    sampling: Sampling | None = None,
    ops: bool = False,
) -> Record:
    """Time `steps` steps. Without a count, run for `seconds` and ask the libraries about it."""
    conditions = job.conditions
    env = environ(conditions)
    if sampling:
        env |= caps.REPORTING_VARIABLES
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="simdwheel-")))
        pipes = sampling.guest_pipes if sampling else ()
        request = {
            "workload": job.workload.module,
            "args": job.workload.args,
            "import_path": job.workload.import_path,
            "hook": job.hook,
            "precision": conditions.precision,
            "device": conditions.device,
            "threads": conditions.threads,
            "cpus": job.cpus,
            "steps": steps,
            "seconds": seconds,
            "ops": ops,
            "pipes": pipes,
            "record": os.fspath(scratch / "record.json"),
        }
        (scratch / "request.json").write_text(json.dumps(request))
        output = stack.enter_context(log.open("wb"))
        command = [job.interpreter, _START, scratch / "request.json"]
        with process.started(
            command, env=env, stdout=output, stderr=output, pass_fds=pipes
        ) as child:
            _watch(child, settings, log, sampling)
        if child.returncode == 0:
            with suppress(FileNotFoundError, ValidationError):
                data = (scratch / "record.json").read_bytes()
                record: Record = store.adapter(Record).validate_json(data)
                return record
        raise _failure(child.returncode, log)
