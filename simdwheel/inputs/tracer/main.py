"""Starts the command under ptrace, and serves its stops until it has ended."""

import os
import signal
import sys

from .libc import libc
from .log import Log
from .stops import Tracer
from .system_calls import MACHINES, filter_program, install_filter

_PTRACE_CONT, _PTRACE_SEIZE, _PTRACE_LISTEN = 7, 0x4206, 0x4208
# PTRACE_O_TRACEFORK, TRACEVFORK, TRACECLONE, TRACEEXEC, TRACESECCOMP and EXITKILL.
_PTRACE_OPTIONS = 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000
_EVENT_EXEC, _EVENT_SECCOMP, _EVENT_STOP = 4, 7, 128
_EVENTS_OF_CLONING = (1, 2, 3)  # PTRACE_EVENT_FORK, VFORK and CLONE.
_WAIT_ALL = 0x40000000


def _exit_as(status: int) -> None:
    if os.WIFSIGNALED(status):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if (number := os.WTERMSIG(status)) != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
    os._exit(os.WEXITSTATUS(status))


def _trace(root: int, tracer: Tracer) -> None:
    """Serve every stop until all threads have ended, and then end as the root process did."""
    root_status = 0
    signal.signal(signal.SIGALRM, lambda *_: _exit_as(root_status))
    while True:
        try:
            thread, status = os.waitpid(-1, _WAIT_ALL)
        except ChildProcessError:
            break
        event, number = status >> 16, status >> 8 & 0xFF
        if event == _EVENT_SECCOMP:
            tracer.system_call(thread)
        elif not os.WIFSTOPPED(status):
            tracer.thread_ends(thread, status)
            if thread == root:
                root_status = status
                tracer.end_daemons()
            continue
        elif event == _EVENT_EXEC:
            tracer.new_program(thread)
            tracer.unfinished.goes_on(thread)
        elif event in _EVENTS_OF_CLONING:
            tracer.unfinished.goes_on(thread)
        elif event == _EVENT_STOP:
            tracer.threads.add(thread)  # Each new thread begins with such a stop.
            if number != signal.SIGTRAP:  # It was told to stop, and waits for SIGCONT.
                libc.ptrace(_PTRACE_LISTEN, thread, 0, 0)
                continue
        # A stop without an event holds a signal, which the thread must still get.
        libc.ptrace(_PTRACE_CONT, thread, 0, 0 if event else number)
    tracer.writers.take_events()
    _exit_as(root_status)


def _become(command: list[str]) -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and a program must not.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127)


def main(log_name: str, command: list[str]) -> None:
    """Where tracing is not possible, the log says so, and the command runs all the same."""
    log, system = Log(log_name), os.uname()
    if system.sysname != "Linux" or system.machine not in MACHINES:
        log.blind("tracing needs Linux on x86-64 or aarch64")
        _become(command)
    machine, (answer, answering) = MACHINES[system.machine], os.pipe()
    if (root := os.fork()) == 0:
        os.close(answering)
        if os.read(answer, 1) and not install_filter(filter_program(*machine)):
            log.blind("this system does not allow seccomp filters")
        _become(command)
    if libc.ptrace(_PTRACE_SEIZE, root, 0, _PTRACE_OPTIONS):
        log.blind("this system does not allow ptrace")
    else:
        os.write(answering, b"traced")
    os.close(answering)
    # These go to the whole process group. The tracer must outlast make, which then cleans up.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    _trace(root, Tracer(log, *machine))
