"""simdwheel itself on Windows and on Arm, installed from wheels alone."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from simdwheel.verify.core import compiler
from tests import hosts
from tests.support import ROOT, need, simdwheel_json, write_tree
from tests.verify.fixtures import GUARDED, KERNELS, UNGUARDED, library, wheel

pytestmark = [pytest.mark.slow, pytest.mark.long]

WINDOWS = {
    "compiler": "clang --target=x86_64-pc-windows-msvc",
    "link": "-nostdlib -fuse-ld=lld -Wl,/noentry",
}


class Host:
    def __init__(self, name, folder):
        self.name, self.folder, self.is_windows = name, folder, name == "windows"
        platform = "x86_64-pc-windows-msvc" if self.is_windows else "aarch64-manylinux_2_28"
        # Later releases of pydantic need a library that wine 8 lacks.
        more = ["pydantic==2.7.0"] * self.is_windows
        options = [f"--python-platform={platform}", "--python-version=3.11", "--only-binary=:all:"]
        where = [f"--target={folder / 'site'}", "--compile-bytecode"]
        what = [self.released_wheel()] if self.is_windows else ["-r", ROOT / "pyproject.toml"]
        uv = [sys.executable, "-m", "uv", "pip", "install", "-q", f"--python={sys.executable}"]
        subprocess.run([*uv, *options, *where, *what, *more], check=True)
        if not self.is_windows:
            self.copy_with_arm_core(folder / "site/simdwheel")

    def released_wheel(self):
        """zig compiles its core. The script fails unless the wheel passes its own audit."""
        script = ROOT / "core/tools/make_wheels.py"
        subprocess.run([sys.executable, script, self.folder / "own", "win_amd64"], check=True)
        return next(self.folder.glob("own/*-py3-none-win_amd64.whl"))

    def copy_with_arm_core(self, package):
        """GCC compiles this core, as zig would first spend minutes on its C++ library."""
        need("aarch64-linux-gnu-g++")
        shutil.copytree(ROOT / "simdwheel", package)
        shutil.copy(ROOT / "matrix.yaml", package)
        subprocess.run([sys.executable, "-m", "compileall", "-q", package])
        core = package / "verify/core/simdwheel_core.so"
        compiler.build(ROOT / "core", core, ["aarch64-linux-gnu-g++", "-static-libstdc++"], ["-Og"])

    def path(self, path):
        return f"Z:{path}".replace("/", "\\") if self.is_windows else str(path)

    def __call__(self, *words):
        python = hosts.windows() if self.is_windows else [hosts.hosts() / "arm/bin/emulated-python"]
        env = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
        del env["SIMDWHEEL_CORE"]
        env |= {"PYTHONPATH": self.path(self.folder / "site"), "QEMU_CPU": "cortex-a53"}
        env |= {"SIMDWHEEL_CACHE": self.path(self.folder / "cache"), "PIP_NO_INDEX": "1"}
        env |= {"PIP_FIND_LINKS": self.path(self.folder / "index"), "PIP_CONFIG_FILE": "none"}
        # A run that hangs says where each thread is.
        command = ["timeout", "-s", "ABRT", "200", *python, "-X", "faulthandler"]
        command += ["-m", "simdwheel", *map(str, words)]
        options = {"input": "", "capture_output": True, "text": True, "timeout": 220}
        result = subprocess.run(command, cwd=self.folder, env=env, **options)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def json(self, command, *words):
        result = self(command, "--format=json", *words)
        assert result.stdout, result.stderr
        return result.returncode, json.loads(result.stdout)


@pytest.fixture(scope="module", params=["windows", "arm"])
def host(request, tmp_path_factory):
    """Its index has x86 wheels of `core`, of which version 2 needs AVX2."""
    hosts.hosts()
    host = Host(request.param, tmp_path_factory.mktemp(request.param))
    options, tag = (WINDOWS, "win_amd64") if host.is_windows else ({}, "manylinux2014_x86_64")
    for version, units in (("1", [GUARDED, *KERNELS]), ("2", [UNGUARDED, KERNELS[1]])):
        built = library(host.folder / version / "core.dll", *units, **options)
        files = {"core/core.dll" if host.is_windows else "core/libcore.so": built}
        path = wheel(
            host.folder / "index", files, name="core", version=version, tag=f"py3-none-{tag}"
        )
        shutil.copy(path, host.folder / f"{version}.whl")
    return host


def test_x86_code_is_audited_and_compared(host):
    status, report = host.json("audit", "1.whl", "2.whl", "--cpu", "nehalem")
    assert (status, [it["verdict"] for it in report["checks"]]) == (1, ["passed", "failed"])
    assert report["targets"][1]["binaries"][0]["evidence"][0]["instruction"].startswith("v")
    assert host("diff", "1.whl", "2.whl").returncode == 1


def test_the_findings_are_those_of_this_machine(host):
    there = host.json("audit", "1.whl", "2.whl")[1]["targets"]
    here = simdwheel_json("audit", "1.whl", "2.whl", cwd=host.folder)[1]["targets"]
    assert [target["binaries"] for target in there] == [target["binaries"] for target in here]


def test_find_and_doctor(host):
    status, report = host.json("find", "core<2", "--cpu", "nehalem")
    assert (status, report["packages"][0]["version"]) == (0, "1")
    site = "Lib/site-packages" if host.is_windows else "lib/python3.11/site-packages"
    write_tree(host.folder, {"env/pyvenv.cfg": "version = 3.11.0"})
    zipfile.ZipFile(host.folder / "2.whl").extractall(host.folder / "env" / site)
    program = ["cmd", "/c", "exit 3"] if host.is_windows else ["sh", "-c", "exit 3"]
    status, report = host.json("doctor", "--env", "env", "--cpu", "nehalem", "--", *program)
    assert (status, report["command"].split()[-1]) == (1, "core==1")
    # Neither wine nor qemu-user has ptrace.
    assert (report["run"]["status"], bool(report["run"]["untraced"])) == (3, True)


def test_the_cpu_is_read(host):
    from simdwheel.cpus import host_cpu

    machine = host.json("host")[1]["machine"]
    expected = ("x86_64", host_cpu().level.name) if host.is_windows else ("aarch64", "armv8")
    assert (machine["arch"], machine["level"]) == expected


@pytest.mark.parametrize("host", ["windows"], indirect=True)
def test_windows_plans_a_build_and_declines_to_run_it(host):
    plan = host("build", "avx2", "--dry-run")
    assert (plan.returncode, "-march=" in plan.stdout) == (0, True)
    refusal = host("build", "avx2")
    assert (refusal.returncode > 0, "Linux" in refusal.stdout) == (True, True), refusal
