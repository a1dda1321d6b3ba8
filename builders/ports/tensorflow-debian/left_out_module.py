"""Stands in for a native module that this build of TensorFlow leaves out.

`import tensorflow` imports it and derives classes from it, so only a call may fail.
"""

from typing import NoReturn

PART = "This part"  # leave_out.py appends the real name.


def _refuse(*args: object, **options: object) -> NoReturn:
    raise ImportError(
        f"{PART} is not in this build of TensorFlow, which leaves out the parts that need LLVM: "
        "MLIR, XLA, DTensor, TPU support and TensorFlow Lite. Use the published wheel for those."
    )


class _LeftOut(type):
    __call__ = _refuse

    def __getattr__(cls, name: str) -> type:
        if not name[:1].isupper():  # Python and TensorFlow probe for lower-case attributes.
            raise AttributeError(name)
        return cls


def __getattr__(name: str) -> type:
    if name.startswith("__"):
        raise AttributeError(name)
    return _LeftOut(name, (), {})
