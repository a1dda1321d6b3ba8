"""Puts Bazel's actions in the ledger: `bazel_ledger.py ACTIONS OUTPUT_BASE [--forecast]`.

ACTIONS is the jsonproto output of `bazel aquery`. Each action is replayed through the shim, which
asks the compiler what its flags mean and compiles nothing. A forecast comes before the build, and
takes every compile action. Run it in the workspace.
"""

from __future__ import annotations  # It runs in the variant's Python, which may be old.

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import Any

_ASSEMBLY = (".asm", ".nasm", ".s")


class _Graph:
    """The action graph, whose files are numbers that stand for paths."""

    def __init__(self, text: bytes) -> None:
        graph = json.loads(text)
        self._fragments, self._artifacts, self._sets = (
            {each["id"]: each for each in graph.get(table, ())}
            for table in ("pathFragments", "artifacts", "depSetOfFiles")
        )
        # What is built for a host tool is no part of the wheel.
        tools = {each["id"] for each in graph.get("configuration", ()) if each.get("isTool")}
        self.actions = [a for a in graph.get("actions", ()) if a["configurationId"] not in tools]

    def path(self, artifact: int) -> PurePosixPath:
        labels, number = [], self._artifacts[artifact]["pathFragmentId"]
        while number:
            labels.append(self._fragments[number]["label"])
            number = self._fragments[number].get("parentId")
        return PurePosixPath(*reversed(labels))

    def inputs(self, action: dict[str, Any]) -> Iterator[PurePosixPath]:
        pending, seen = list(action.get("inputDepSetIds", ())), set()
        while pending:
            if (number := pending.pop()) not in seen:
                seen.add(number)
                pending += self._sets[number].get("transitiveDepSetIds", ())
                yield from map(self.path, self._sets[number].get("directArtifactIds", ()))

    def commands(self, action: dict[str, Any]) -> Iterator[list[str]]:
        """The compiler calls that an action stands for."""
        if action["mnemonic"] != "Genrule":
            yield action.get("arguments", [])
            return
        # A genrule is a shell command. One that turns x.asm into x.o has assembled it.
        outputs = [path for path in map(self.path, action["outputIds"]) if path.suffix == ".o"]
        inputs = list(self.inputs(action)) if outputs else []
        for output in outputs:
            sources = [
                p for p in inputs if p.stem == output.stem and p.suffix not in (".h", ".inc")
            ]
            if sources and all(path.suffix.lower() in _ASSEMBLY for path in sources):
                source = max(
                    sources, key=lambda path: str(output.parent).endswith(str(path.parent))
                )
                yield ["genrule", "-x", "assembler", "-c", str(source), "-o", str(output)]


def _replay(graph: _Graph, root: Path, *, forecast: bool) -> None:
    launch = str(Path(__file__).with_name("launch"))

    def replay(action: dict[str, Any]) -> None:
        # A hermetic toolchain's compiler is a wrapper, which finds the real one in these.
        own = {
            each["key"]: each.get("value", "") for each in action.get("environmentVariables", ())
        }
        env = {**os.environ, **own, "SIMDWHEEL_REPLAY": "1", "PWD": str(root)}
        for command in graph.commands(action):
            # aquery also lists actions that the target did not need, such as a second copy of
            # each object without -fPIC. An archiver has no -o.
            has_run = "-o" in command[:-1] and (root / command[command.index("-o") + 1]).exists()
            if action["mnemonic"] == "CppCompile" if forecast else has_run:
                subprocess.run([launch, *command], cwd=root, env=env, check=True)

    with ThreadPoolExecutor(int(os.environ["MAX_JOBS"])) as pool:
        list(pool.map(replay, graph.actions))


def main() -> None:
    """Replay the actions in Bazel's execution root, or in a likeness of it before there is one."""
    graph, base = _Graph(Path(sys.argv[1]).read_bytes()), Path(sys.argv[2])
    if "--forecast" not in sys.argv[3:]:
        (root,) = (path.parent for path in base.glob("execroot/*/bazel-out"))
        _replay(graph, root, forecast=False)
        return
    with tempfile.TemporaryDirectory() as scratch:
        for path in {p.name: p for p in (*Path.cwd().iterdir(), base / "external")}.values():
            Path(scratch, path.name).symlink_to(path)
        _replay(graph, Path(scratch), forecast=True)


if __name__ == "__main__":
    main()
