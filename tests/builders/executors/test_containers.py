"""Both container executors. dockerfiles/local-engine.sh prepares an engine for them."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import tomllib
from textwrap import dedent

import docker
import pytest
from cibuildwheel.util import resources

from simdwheel.builders.executors.engine import LABEL, connected
from simdwheel.builders.plan import Job
from simdwheel.matrix.model import Project, Variant
from tests.sample import FILES, write_sample
from tests.support import ROOT, absent, simdwheel, simdwheel_json, write_tree

pytestmark = pytest.mark.slow
EXECUTORS = ("docker", "cibuildwheel")


@pytest.fixture(scope="module")
def engine():
    if not os.environ.get("SIMDWHEEL_BASE_IMAGE"):
        absent("needs a Docker engine, and SIMDWHEEL_BASE_IMAGE set to a Debian image")
    client = docker.from_env()
    yield client
    client.close()


def containers(engine):
    """Those of the tests' own builds."""
    found = engine.api.containers(all=True, filters={"label": LABEL})
    cache = os.path.realpath(os.environ["SIMDWHEEL_CACHE"])
    return [c for c in found if any(m["Source"].startswith(cache) for m in c["Mounts"])]


@pytest.mark.long
@pytest.mark.parametrize("executor", EXECUTORS)
def test_the_default_project_gives_the_same_ledger(engine, tmp_path, executor):
    arguments = ("build", "avx2", "--no-bench", "--executor", executor)
    status, report = simdwheel_json(*arguments, cwd=tmp_path)
    assert status == 0, report
    (wheel,) = report["wheels"]
    assert (wheel["units"], wheel["units_reached"], wheel["requires"]) == (5, 5, "avx2")
    assert ("manylinux" in wheel["wheel"]) == (executor == "cibuildwheel")
    ledger = json.loads((tmp_path / "dist/demo/avx2/ledger.json").read_text())
    assert {u["subproject"] for u in ledger["units"] if not u["reached_by_env"]} == {"kernels"}
    assert containers(engine) == []


@pytest.mark.parametrize("executor", EXECUTORS)
def test_it_sees_only_the_cache_streams_its_log_and_ends_on_ctrl_c(engine, tmp_path, executor):
    makefile = "wait:\n\techo started as $$(id -u); sleep 600\n" + FILES["Makefile"]
    write_sample(tmp_path, {"Makefile": makefile})
    command = [sys.executable, "-m", "simdwheel", "build", "sse2", "--executor", executor]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as build:
        announcement = next(line for line in build.stderr if "The log is " in line)
        log = tmp_path / announcement.partition("The log is ")[2].strip()
        while not (log.exists() and f"started as {os.getuid()}" in log.read_text()):
            assert build.poll() is None, log.read_text()
            time.sleep(0.2)
        (container,) = containers(engine)
        build.send_signal(signal.SIGINT)
        build.communicate()
    assert build.returncode == 130
    cache = os.path.realpath(os.environ["SIMDWHEEL_CACHE"])
    assert all(mount["Source"].startswith(cache) for mount in container["Mounts"])
    assert containers(engine) == []


def test_a_projects_own_dockerfile_is_used_and_is_an_input(engine, tmp_path):
    job = Job("sample", Project(source="."), "sse2", Variant(level="sse2"))
    with connected(job) as ours:
        base = ours.builder_image("manylinux", os.environ["SIMDWHEEL_BASE_IMAGE"], print)
    write_sample(tmp_path, {"Makefile": FILES["Makefile"].replace("$^", "$^ $$MINE")})
    execution = f"{{executor: docker, dockerfile: own, base_image: '{base}'}}"
    matrix = (
        f"variants: [sse2]\nprojects:\n  mine:\n    source: project\n    execution: {execution}"
    )
    for flag, status in (("-s", 0), ("--no-such-flag", 5)):
        write_tree(
            tmp_path, {"matrix.yaml": matrix, "own": f"ARG BASE\nFROM $BASE\nENV MINE={flag}"}
        )
        result = simdwheel("build", "sse2", cwd=tmp_path)
        assert result.returncode == status, result.stdout + result.stderr


def test_cibuildwheel_runs_the_projects_hooks_and_keeps_to_its_list(engine, tmp_path):
    settings = """
[tool.cibuildwheel]
build = "cp311-*"
before-all = "mkdir made && echo 'int made;' > made/it.h && sed -i 1d top.c && touch ~/tool"
before-build = "touch $(python -c 'import site; print(site.getsitepackages()[0])')/from_a_hook.py"
"""
    files = {
        "pyproject.toml": dedent(FILES["pyproject.toml"]) + settings,
        "top.c": '#error a hook deletes this line\n#include "made/it.h"\n' + FILES["top.c"],
        "Makefile": FILES["Makefile"].replace("$^", "$^; ls ~/tool && python -m from_a_hook"),
    }
    write_sample(tmp_path, files, avx2="{python: '3.12'}")
    words = ("--no-bench", "--executor", "cibuildwheel")
    result = simdwheel("build", "sse2", *words, cwd=tmp_path)
    assert result.returncode == 0, result.stdout
    result = simdwheel("build", "avx2", *words, cwd=tmp_path)
    assert (result.returncode, "list: cp311-manylinux" in result.stderr) == (2, True)


def test_the_documented_audit_command_stops_plain_cibuildwheel(engine, tmp_path):
    manual = (ROOT / "docs/cibuildwheel.md").read_text()
    settings = re.search(r"(?s)```toml\n(\[tool.cibuildwheel]\naudit.*?)```", manual)[1]
    write_tree(tmp_path, FILES | {"pyproject.toml": dedent(FILES["pyproject.toml"]) + settings})
    # cibuildwheel would download virtualenv from GitHub. This runs the installed one.
    version = tomllib.loads(resources.VIRTUALENV.read_text())["default"]["version"]
    zipapp = f"import runpy, sys; sys.path += {sys.path}\n"
    zipapp += "runpy.run_module('virtualenv', run_name='__main__')"
    write_tree(tmp_path, {f"cache/virtualenv-{version}.pyz": zipapp})
    job = Job("sample", Project(source="."), "sse2", Variant(level="sse2"))
    with connected(job) as ours:
        image = ours.builder_image("manylinux", os.environ["SIMDWHEEL_BASE_IMAGE"], print)
    env = os.environ | {
        "CIBW_CACHE_PATH": str(tmp_path / "cache"),
        "CIBW_MANYLINUX_X86_64_IMAGE": image,
        "CIBW_CONTAINER_ENGINE": "docker; disable_host_mount: true; create_args: --network=none",
        "CIBW_BUILD_FRONTEND": "build; args: --no-isolation",
        "CIBW_DEPENDENCY_VERSIONS": "latest",
        "CIBW_REPAIR_WHEEL_COMMAND": "",
    }
    command = [sys.executable, "-m", "cibuildwheel", "--only", "cp311-manylinux_x86_64"]
    for flags, fails in (("-mavx2", True), ("-O3", False)):
        env["CIBW_ENVIRONMENT"] = f"OWN={flags}"
        result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert ("Audit command failed with exit code 1" in result.stdout) == fails, result.stderr
        assert (result.returncode != 0) == fails, result.stderr


@pytest.mark.parametrize("executor", EXECUTORS)
def test_with_no_engine_it_says_what_to_do(tmp_path, executor):
    write_sample(tmp_path)
    env = {"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"}
    result = simdwheel("build", "sse2", "--executor", executor, cwd=tmp_path, env=env)
    assert result.returncode == 4
    assert "No Docker engine answers" in result.stdout
    assert "--executor host" in result.stdout
