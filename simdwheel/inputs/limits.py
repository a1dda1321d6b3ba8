"""What a workload or a test inherits from the shell besides its variables."""

import sys

_LIMITS = {"ulimit -n": "RLIMIT_NOFILE", "ulimit -s": "RLIMIT_STACK", "ulimit -v": "RLIMIT_AS"}


def of_this_shell() -> dict[str, str]:
    """The umask, and the limits that decide whether a program runs, by their names in a shell."""
    if sys.platform != "linux":
        return {}
    import resource

    found = {
        name: str(resource.getrlimit(getattr(resource, limit))[0])
        for name, limit in _LIMITS.items()
    }
    # os.umask can only tell the mask by changing it, under the feet of other threads.
    with open("/proc/self/status", encoding="utf-8", errors="replace") as status:
        for line in status:
            if line.startswith("Umask:"):
                found["umask"] = line.split()[1]
    return found
