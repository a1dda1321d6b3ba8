"""Runs a command, and logs each path that it and its descendants use.

It works as `strace --seccomp-bpf` does. A seccomp filter stops a process only at the system calls
that take a path, and ptrace hands each stop to the tracer. That needs Linux 5.3, and neither root
nor a compiler. Static programs and programs under qemu are seen like any other.

The tracer is a process of its own, `start.py LOG COMMAND...`, because it must be the parent of all
that it traces. It starts for every traced run, so it imports little, and nothing else of simdwheel.
"""
