"""tf_cnn_benchmarks, the real script, run as it is and watched from the side."""

import importlib.util
import itertools
import os
import re
import runpy
import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any, Dict, List, Optional

from ..driver import Options
from ..flatten import flatten
from ..ops import tracer
from ..ops.trace import Trace
from ..window import Window

# A short run. The user's flags come after these, so they win.
_FLAGS = (
    "--model=alexnet --forward_only=True --batch_size=4 --num_batches=10 --num_warmup_batches=2"
)
_CPU_FLAGS = "--device=cpu --data_format=NHWC --local_parameter_device=cpu"


def _flags(script: str, options: Options) -> List[str]:
    # At its own rate, AlexNet's loss is NaN after one step. The flag had another name in 1.5.
    source = Path(script).with_name("benchmark_cnn.py")
    is_old = source.is_file() and b"'init_learning_rate'" not in source.read_bytes()
    return [
        "--learning_rate=1e-12" if is_old else "--init_learning_rate=1e-12",
        *_FLAGS.split(),
        *(_CPU_FLAGS.split() if options.device == "cpu" else ["--device=gpu"]),
        f"--num_intra_threads={options.threads}",
        "--num_inter_threads=1",
        f"--use_fp16={options.precision == 'fp16'}",
    ]


class _Watcher:
    """Stands in for stdout to learn the script's phase, and times its steps."""

    def __init__(self, window: Window, request: Dict[str, Any]) -> None:
        self._window, self._request, self._stdout = window, request, sys.stdout
        self._phase = "starting"
        self._tracing = ExitStack()
        self.trace: Optional[Trace] = None
        self.batch_size: Optional[int] = None
        self.rate: Optional[float] = None
        self.result: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stdout, name)

    def write(self, text: str) -> int:
        batch = re.match(r"Batch size: +(\d+) global", text)
        total = re.match(r"total images/sec: ([\d.]+)", text)
        if batch:
            self.batch_size = int(batch.group(1))
        elif total:
            self._phase, self.rate = "done", float(total.group(1))
            self._tracing.close()
            self._window.pause()
        elif text.startswith("Running warm up"):
            self._phase = "warming"
        elif text.startswith("Done warm up"):
            self._phase = "timing"
            self._window.pause()
            if self._request["ops"]:
                self.trace = self._tracing.enter_context(tracer(self._window.device))
        return self._stdout.write(text)

    def around(self, run: Any) -> Any:
        """Wrap `Session.run`. The script's steps fetch a dict, and its helper threads do not."""

        def watched(session: Any, fetches: Any, *args: Any, **kwargs: Any) -> Any:
            is_step = isinstance(fetches, dict) and self._phase in ("warming", "timing")
            timed = is_step and self._phase == "timing"
            if timed:
                if self._request["turns"]:
                    self._window.pause()
                self._window.begin()
            values = run(session, fetches, *args, **kwargs)
            if timed:
                self._window.end(1)
            if is_step and self.result is None:
                self.result = {k: v for k, v in values.items() if "logits" in k or "loss" in k}
                if self._request["once"]:
                    sys.exit(0)
            return values

        return watched


def _number_random_ops() -> None:
    """Seed each random op by its turn. TensorFlow goes by the op's place in the graph, which
    differs between versions, so two of them would start from different weights."""
    from tensorflow.python.framework import random_seed

    usual, turns = random_seed.get_seed, itertools.count(1)
    random_seed.get_seed = lambda op_seed: usual(next(turns) if op_seed is None else op_seed)


def measure(options: Options, window: Window, request: Dict[str, Any]) -> Dict[str, Any]:
    """Run the script. Its first step's logits or loss are the result."""
    script, *flags = sys.argv[1:]
    if importlib.util.find_spec("tf_keras"):
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
    from tensorflow.python.client.session import BaseSession

    # The script would fall back to the CPU without a word.
    if options.device != "cpu" and not sys.modules["tensorflow"].test.is_gpu_available():
        sys.exit("TensorFlow sees no GPU.")
    sys.argv = [script, *_flags(script, options), *flags]
    sys.path.insert(0, os.path.dirname(script))
    sys.dont_write_bytecode = True  # The checkout is the user's.
    _number_random_ops()
    watcher: Any = _Watcher(window, request)
    BaseSession.run = watcher.around(BaseSession.run)
    with redirect_stdout(watcher):
        try:
            runpy.run_path(script, run_name="__main__")
        except SystemExit as ending:
            if ending.code:
                raise
    if not (watcher.rate is not None and watcher.batch_size and window.figures):
        print("The script timed no step, or printed no 'total images/sec:' line.")
        sys.exit(0)
    steps = int(window.figures["steps"])
    return {
        "first": {"leaves": flatten(watcher.result)},
        "images": watcher.batch_size * steps,
        "own_rate": watcher.rate,
        "trace": watcher.trace and watcher.trace.summary(steps),
    }
