"""Takes real projects from `init` to a fused wheel, uploads and installs it, and times it.

It needs the `test` dependency group, qemu-user, and Python 3.11 and 3.12. A second run in the same
folder builds nothing again.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from tabulate import tabulate

from simdwheel.envs import find_python

ROOT = Path(__file__).resolve().parents[1]
SHIPPED = YAML(typ="safe").load(ROOT / "matrix.yaml")["projects"]
# What a maintainer adds to the project that `init` wrote, and the module that users import.
PROJECTS: dict[str, tuple[dict[str, Any], str]] = {
    "demo": ({"source": ROOT / "simdwheel/demo/project", "workload": "demo"}, "simdwheel_demo"),
    "hnswlib": (SHIPPED["hnswlib"], "hnswlib"),
    "pywhispercpp": (SHIPPED["pywhispercpp"], "_pywhispercpp"),
    "xxhash": ({"source": "xxhash==3.5.0", "workload": "verify/examples/checksum.py"}, "xxhash"),
}
PYTHONS = {"xxhash": ["3.11", "3.12"]}
TIMED_IMPORT = (
    "import time; t = time.perf_counter(); import {}; print(1e3 * (time.perf_counter() - t))"
)
CHOICE = "import {}, _simdwheel_{} as loader; print(loader.level)"


def output(*words: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
    """What a command prints. It must succeed."""
    done = subprocess.run(words, cwd=cwd, env=env, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(f"{done.stdout}\n{words} exited with {done.returncode}.")
    return done.stdout


def tool(*words: str | Path, cwd: Path | None = None) -> str:
    """The same, for a module of this Python."""
    return output(sys.executable, "-m", *words, cwd=cwd)


def release(name: str, folder: Path) -> list[dict[str, Any]]:
    """The gate's verdict on each wheel. All have passed."""
    settings, matrix = dict(PROJECTS[name][0]), folder / "matrix.yaml"
    workload = settings.pop("workload")
    workload = workload["name"] if isinstance(workload, dict) else workload
    workload = str(ROOT / workload) if workload.endswith(".py") else workload
    if not matrix.exists():
        folder.mkdir(parents=True)
        source = settings.pop("source")
        tool("simdwheel", "init", "--source", source, "--workload", workload, cwd=folder)
        written = YAML().load(matrix)
        (project,) = written["projects"].values()
        project |= settings
        written |= {"pythons": PYTHONS[name]} if name in PYTHONS else {}
        YAML().dump(written, matrix)
    report = json.loads(tool("simdwheel", "release", "--format", "json", cwd=folder))
    return list(report["wheels"])


@contextmanager
def index_server() -> Iterator[str]:
    """The address of an empty index on loopback, which takes uploads."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = ["pypiserver", "run", "-i127.0.0.1", f"-p{port}", "-a.", "-P.", "--disable-fallback"]
    with (
        tempfile.TemporaryDirectory() as served,
        subprocess.Popen(
            [sys.executable, "-m", *words, served], stderr=subprocess.DEVNULL
        ) as server,
    ):
        with socket.socket() as client:
            while client.connect_ex(("127.0.0.1", port)) and server.poll() is None:
                time.sleep(0.1)
        try:
            yield f"http://127.0.0.1:{port}/"
        finally:
            server.kill()


def upload_and_install(name: str, wheel: Path, python: str, requires: list[str]) -> None:
    """Check that one copy, installed by name with pip or uv, suits an old CPU and a new one."""
    tool("twine", "check", wheel)
    tool("auditwheel", "show", wheel)
    distribution = wheel.name.split("-")[0]
    code = CHOICE.format(PROJECTS[name][1], distribution)
    with index_server() as index, tempfile.TemporaryDirectory() as scratch:
        tool("twine", "upload", "--repository-url", index, "-ux", "-px", wheel)
        output(find_python(python), "-m", "venv", scratch)
        own = Path(scratch, "bin/python")
        # The dependencies come from the usual index, as this one holds nothing else.
        output(own, "-m", "pip", "install", wheel, *requires)
        alone = {"PIP_CONFIG_FILE": os.devnull, "UV_NO_CONFIG": "1", "VIRTUAL_ENV": scratch}
        for installer in ((own, "-m", "pip"), (sys.executable, "-m", "uv", "pip")):
            output(own, "-m", "pip", "uninstall", "--yes", distribution)
            options = "--no-cache-dir", "--index-url", f"{index}simple"
            interpreter = ("--python", own) * ("uv" in installer)
            output(*installer, "install", *options, *interpreter, distribution, env=alone)
            for cpu, level in (("qemu64", "sse2"), ("Haswell,check=off", "avx2")):
                if (chosen := output("qemu-x86_64", "-cpu", cpu, own, "-c", code).strip()) != level:
                    sys.exit(f"As {cpu}, {wheel.name} loaded '{chosen}' in place of {level}.")


def compare(folder: Path, *words: str | Path) -> dict[str, Any]:
    """One comparison by `simdwheel bench`, whatever its verdict."""
    command = [sys.executable, "-m", "simdwheel", "bench", "--no-profile", "--format=json", *words]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=False)
    (found,) = json.loads(done.stdout)["comparisons"]
    if found["verdict"] == "invalid":
        sys.exit(found["reason"])
    return dict(found)


def ratio(found: dict[str, Any]) -> str:
    """A speedup with its interval."""
    return "{:.3f} ({:.3f} to {:.3f})".format(found["speedup"], *found["interval"])


def rows(name: str, folder: Path) -> Iterator[dict[str, str]]:
    """The figures of one project, for each of its Pythons."""
    wheels, (settings, module) = release(name, folder), PROJECTS[name]
    paths = {it.name: it for it in folder.glob("dist/*/*/*.whl") if it.parts[-3] != "index"}
    requires = settings.get("requires", [])
    for fused in (it for it in wheels if it["variant"] == "fused"):
        python = fused["python"] or "{}.{}".format(*sys.version_info)
        (plain,) = (
            paths[Path(it["wheel"]).name]
            for it in wheels
            if (it["variant"], it["python"]) == ("avx2", fused["python"])
        )
        wheel = folder / "dist/publish" / Path(fused["wheel"]).name
        upload_and_install(name, wheel, python, requires)
        (project,) = YAML().load(folder / "matrix.yaml")["projects"].values()
        sides = plain, wheel, f"--python={python}", *(f"--with={it}" for it in requires)
        work = compare(folder, *sides, "--workload", project["workload"])
        command = f'python -c "{TIMED_IMPORT.format(module)}"'
        load = compare(folder, *sides, "--command", command, r"--metric=(\S+)", "--better=lower")
        yield {
            "Project": name,
            "Python": python,
            "Over sse2": ratio(fused),
            "Against plain avx2": ratio(work),
            "Import, ms": f"{load['base_value']:.1f} to {load['candidate_value']:.1f}",
            "Size, kB": " to ".join(f"{it.stat().st_size / 1e3:,.0f}" for it in (plain, wheel)),
        }


def main() -> None:
    """Print a row for each fused wheel."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where each project gets a folder")
    parser.add_argument("--only", action="append", choices=PROJECTS, help="may be repeated")
    options = parser.parse_args()
    found = [
        row
        for name in options.only or PROJECTS
        for row in rows(name, options.folder.resolve() / name)
    ]
    print(tabulate(found, headers="keys", disable_numparse=True))


if __name__ == "__main__":
    main()
