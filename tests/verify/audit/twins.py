"""Builds a sound program and its crashing twin from one source, in which CHECK tests the CPU."""

import signal
import subprocess

from simdwheel import audit
from tests.verify.fixtures import KERNELS, NotYetProvedError, assert_held_back, library

# Without noipa, gcc would see through the small functions that stand for a library's large ones.
_PRELUDE = """
#define OPAQUE __attribute__((noipa))
#ifdef __ELF__
#undef API
#define API __attribute__((visibility("default"), noipa))
#endif
static int samples[128];
"""


def built(folder, source, check, **options):
    """A library that exports `demo`, and in which `fast` needs AVX2."""
    return library(
        folder / "x.so", f"{_PRELUDE}#define CHECK {check}\n{source}", *KERNELS, **options
    )


def assert_passes(path):
    """That it holds code above the baseline, and yet runs on every CPU of its platform."""
    report = audit(path, max_level="baseline", cache=False)
    if [check.verdict for check in report.checks] == ["unverified"] and report.targets[
        0
    ].unresolved:
        raise NotYetProvedError(report.checks[0].message)
    assert [check.verdict for check in report.checks] == ["passed"], report.checks[0].message
    assert report.targets[0].binaries[0].function_count


def assert_crashes_and_is_held_back(path, runner):
    """That its `demo` really crashes on Sandy Bridge, and that the audit does not pass it there."""
    command = ["qemu-x86_64", "-cpu", "SandyBridge", runner, path]
    done = subprocess.run(command, capture_output=True, cwd=path.parent)
    assert done.returncode == -signal.SIGILL
    assert_held_back(path, "sandybridge")
