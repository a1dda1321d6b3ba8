"""The C library, for the system calls that Python does not offer."""

import ctypes
import sys

if sys.platform == "linux":
    libc = ctypes.CDLL(None, use_errno=True)
    libc.ptrace.argtypes = (ctypes.c_long,) * 4
    libc.prctl.argtypes = (ctypes.c_ulong,) * 5
    libc.process_vm_readv.argtypes = (ctypes.c_int, *[ctypes.c_void_p] * 5)
