"""Takes one step of a workload in this very process, as an emulator follows no other."""

import json
import os
import runpy
import sys
from typing import List

from . import driver


def _run_python(words: List[str]) -> None:
    """As `python WORDS` would. They begin with -c, -m or a script."""
    if words[0] == "-c":
        sys.argv, sys.path[:0] = ["-c", *words[2:]], [""]
        exec(compile(words[1], "<string>", "exec"), {"__name__": "__main__"})
    elif words[0] == "-m":
        sys.argv, sys.path[:0] = words[1:], [os.getcwd()]
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[:0] = words, [os.path.dirname(os.path.realpath(words[0]))]
        runpy.run_path(words[0], run_name="__main__")


def main(request_path: str) -> None:
    """The request of a command has the arguments of Python in `args`."""
    with open(request_path) as file:
        request = json.load(file)
    sys.path[:] = filter(None, sys.path)
    os.chdir(request["folder"])
    os.environ.update(request["environ"])
    sys.dont_write_bytecode = True
    runpy.run_path(os.path.join(os.path.dirname(__file__), "site", "sitecustomize.py"))
    # Nobody is there to answer a pause.
    request["pipes"] = [os.open("/dev/zero", os.O_RDONLY), os.open(os.devnull, os.O_WRONLY)]
    try:
        if request["workload"] == "command":
            _run_python(request["args"])
        else:
            driver.carry_out(request)
    except SystemExit as ending:
        if ending.code:
            raise
