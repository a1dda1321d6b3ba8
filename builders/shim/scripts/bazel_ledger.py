"""Puts Bazel's compile and link actions in the ledger: `bazel_ledger.py ACTIONS OUTPUT_BASE`.

ACTIONS is the jsonproto output of `bazel aquery`. Each action is replayed through the shim, which
asks the compiler what its flags mean and compiles nothing.
"""

import json
import os
import subprocess
import sys
from pathlib import Path


def main() -> None:
    """Replay the actions of the target. Those of host tools are no part of the wheel."""
    graph = json.loads(Path(sys.argv[1]).read_bytes())
    (root,) = (path.parent for path in Path(sys.argv[2]).glob("execroot/*/bazel-out"))
    tools = {each["id"] for each in graph.get("configuration", ()) if each.get("isTool")}
    launch = str(Path(__file__).with_name("launch"))
    env = dict(os.environ, SIMDWHEEL_REPLAY="1", PWD=str(root))
    for action in graph.get("actions", ()):
        program, *args = action.get("arguments") or [""]
        # aquery also lists actions that the target did not need, such as a second copy of each
        # object without -fPIC. An archiver has no -o.
        has_run = "-o" in args[:-1] and (root / args[args.index("-o") + 1]).exists()
        if has_run and action.get("configurationId") not in tools:
            subprocess.run([launch, program, *args], cwd=root, env=env, check=True)


if __name__ == "__main__":
    main()
