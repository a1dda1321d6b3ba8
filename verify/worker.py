"""The process that parses and analyses binaries, so that a crash there costs only one of them."""

import gc
import pickle
import sys
from collections.abc import Callable
from pathlib import Path

from simdwheel.errors import UnverifiableError
from simdwheel.verify.formats.image import ForeignError, FormatError, NotForCpuError
from simdwheel.verify.formats.reader import map_file, parts, read_image
from simdwheel.verify.jobs import Analysis, Failure, Job, Links


def read_links(path: Path) -> list[Links | Failure]:
    """The links of each architecture in a file that a CPU could run."""
    found: list[Links | Failure] = []
    for index, part in enumerate(parts(map_file(path))):
        try:
            image = read_image(part, links_only=True)
        except NotForCpuError:
            continue
        except ForeignError as error:
            found.append(Failure(f"its architecture, {error}, cannot be audited", str(error)))
        else:
            imports = frozenset(image.imports.values())
            found.append(Links(index, image.arch, image.soname, tuple(image.needed), imports))
    return found


def analyse(job: Job, progress: Callable[[str], None] = lambda detail: None) -> Analysis:
    """Read, sweep and judge one binary."""
    from simdwheel.verify.decode import aarch64_sweep, x86_sweep
    from simdwheel.verify.dispatch import graph, verdict

    image = read_image(parts(map_file(job.path))[job.part])
    sweep = aarch64_sweep.sweep if image.arch == "aarch64" else x86_sweep.sweep
    references = graph.build(image, sweep(image, lambda share: progress(f"{share:.0%} decoded")))
    progress("following its calls")
    return verdict.judge(references, job)


def _send(message: object) -> None:
    sys.stdout.buffer.write(pickle.dumps(message))
    sys.stdout.buffer.flush()


def serve() -> None:
    """Answer each Path with its links and each Job with its analysis. Strings report progress."""
    # The analysis makes millions of small tuples and few cycles.
    gc.disable()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        request = pickle.load(sys.stdin.buffer)
        try:
            _send(analyse(request, _send) if isinstance(request, Job) else read_links(request))
        except (FormatError, UnverifiableError) as error:
            _send(Failure(str(error)))
        except OSError as error:
            _send(Failure(error.strerror or str(error)))
        except MemoryError:
            _send(Failure("there is too little memory to analyse it"))
        gc.collect(0)
