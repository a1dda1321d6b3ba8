"""The process that parses and analyses binaries, so that a crash there costs only one of them."""

import gc
import pickle
import sys
from collections.abc import Callable
from pathlib import Path

from simdwheel.errors import UnverifiableError
from simdwheel.verify.audit.messages import Analysis, AnalysisRequest, Links, Unanalysed
from simdwheel.verify.binary.formats.image import ForeignError, FormatError, NotForCpuError
from simdwheel.verify.binary.formats.reader import map_file, parts, read_image

_BYTES_KEPT, _OBJECTS_KEPT = 16 << 20, 1_000_000


def read_links(path: Path) -> list[Links | Unanalysed]:
    """The links of each architecture in a file that a CPU could run."""
    found: list[Links | Unanalysed] = []
    for index, part in enumerate(parts(map_file(path))):
        try:
            image = read_image(part, links_only=True)
        except NotForCpuError:
            continue
        except ForeignError as error:
            found.append(Unanalysed(f"its architecture, {error}, cannot be audited", str(error)))
        else:
            imports = frozenset(image.imports.values())
            found.append(
                Links(
                    index,
                    image.arch,
                    image.soname,
                    tuple(image.needed),
                    imports,
                    image.program,
                    tuple(image.search_path),
                    frozenset(image.exports if image.format == "elf" else ()),
                    frozenset(image.preemptible_names().values()),
                )
            )
    return found


def analyse(
    job: AnalysisRequest, progress: Callable[[str], None] = lambda detail: None
) -> Analysis:
    """Read, sweep and judge one binary."""
    from simdwheel.verify.audit.dispatch import verdict
    from simdwheel.verify.binary.cfg import builder
    from simdwheel.verify.binary.decode import aarch64_sweep, x86_sweep

    image = read_image(parts(map_file(job.path))[job.part])
    if job.preempted:
        image.preempt(job.preempted)
    sweep = aarch64_sweep.sweep if image.arch == "aarch64" else x86_sweep.sweep
    references = builder.build(image, sweep(image, lambda share: progress(f"{share:.0%} decoded")))
    progress("following its calls")
    return verdict.judge(references, job)


def _send(message: object) -> None:
    sys.stdout.buffer.write(pickle.dumps(message))
    sys.stdout.buffer.flush()


def serve() -> None:
    """Answer a Path with its links, and a request with its analysis. Strings report progress."""
    # The analysis makes millions of small tuples and few cycles. A collection takes up to a
    # second, so it waits until there is much to gain.
    gc.disable()
    analysed = 0
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        request = pickle.load(sys.stdin.buffer)
        try:
            analysed += request.path.stat().st_size if isinstance(request, AnalysisRequest) else 0
            _send(
                analyse(request, _send)
                if isinstance(request, AnalysisRequest)
                else read_links(request)
            )
        except (FormatError, UnverifiableError) as error:
            _send(Unanalysed(str(error)))
        except OSError as error:
            _send(Unanalysed(error.strerror or str(error)))
        except MemoryError:
            _send(Unanalysed("there is too little memory to analyse it"))
        if analysed > _BYTES_KEPT or gc.get_count()[0] > _OBJECTS_KEPT:
            gc.collect(0)
            analysed = 0
