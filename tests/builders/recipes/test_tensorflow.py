"""The tensorflow recipe with real Bazel, on a small workspace laid out as TensorFlow is."""

import json
import os
import shutil
from pathlib import Path

import pytest

from simdwheel import process
from tests.builders.workshop import kernel
from tests.sample import checks
from tests.support import need, simdwheel, simdwheel_json, write_tree

pytestmark = pytest.mark.slow
PACKAGE = "tensorflow/tools/pip_package"
PACK = """
    import sys, zipfile
    library, wheel = sys.argv[1:]
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.write(library, "small/libsmall.so")
        info = "small-1.0.dist-info/"
        archive.writestr(info + "METADATA", "Metadata-Version: 2.1\\nName: small\\nVersion: 1.0\\n")
        archive.writestr(info + "WHEEL", "Wheel-Version: 1.0\\nTag: py3-none-linux_x86_64\\n")
"""
WHEEL = "small-1.0-py3-none-linux_x86_64.whl"
LIBRARY = """
cc_binary(name = "generator", srcs = ["generator.c"])
genrule(name = "made", outs = ["made.c"], tools = [":generator"],
    cmd = "$(location :generator) >$@")
cc_binary(name = "libsmall.so", srcs = ["top.c", "made.c"], deps = ["@far//:far"], linkshared = 1)
"""
TARGETS = {
    "wheel": f"""genrule(name = "wheel", srcs = ["pack.py", "libsmall.so"],
    outs = ["wheel_house/{WHEEL}"], cmd = "python3 $(SRCS) $@")""",
    "build_pip_package": """sh_binary(name = "build_pip_package", srcs = ["pack.sh"],
    data = ["libsmall.so"])""",
}


def workspace(folder, target, version):
    # Bazel would download these two, though its own C++ rules need nothing from them.
    stubs = "".join(
        f'local_repository(name = "{name}", path = "stubs/{name}")\n'
        for name in ("rules_cc", "rules_java")
    )
    files = {
        ".bazelversion": f"{version}\n",
        "WORKSPACE": f'{stubs}local_repository(name = "far", path = "far")\n',
        "stubs/rules_cc/WORKSPACE": "",
        "stubs/rules_cc/cc/BUILD": "",
        "stubs/rules_cc/cc/defs.bzl": "def cc_toolchain(**k):\n    native.cc_toolchain(**k)\n"
        "def cc_toolchain_suite(**k):\n    native.cc_toolchain_suite(**k)\n",
        "stubs/rules_java/WORKSPACE": "",
        "stubs/rules_java/java/BUILD": "",
        "stubs/rules_java/java/defs.bzl": "def java_runtime(**k):\n    native.java_runtime(**k)\n"
        "def java_import(**k):\n    native.java_import(**k)\n",
        "far/WORKSPACE": "",
        "far/BUILD": 'cc_library(name = "far", srcs = ["far.c"], alwayslink = 1, '
        'visibility = ["//visibility:public"])',
        "far/far.c": kernel("far"),
        f"{PACKAGE}/BUILD": LIBRARY + TARGETS[target] + "\n",
        f"{PACKAGE}/top.c": kernel("top"),
        f"{PACKAGE}/generator.c": "#include <stdio.h>\n#ifdef __AVX__\n#error a host tool\n#endif\n"
        'int main(void) { puts("int made;"); }\n',
        f"{PACKAGE}/pack.py": PACK,
        f"{PACKAGE}/pack.sh": "#!/bin/sh\n"
        f'python {PACKAGE}/pack.py bazel-bin/{PACKAGE}/libsmall.so "$1/{WHEEL}"\n',
    }
    write_tree(folder, files)
    (folder / PACKAGE / "pack.sh").chmod(0o755)
    home = f"--option=startup_options=--output_user_root={os.environ['SIMDWHEEL_CACHE']}/bazel"
    return ["build", "avx2", "--project", "tensorflow", "--source", folder, "--no-bench", home]


@pytest.fixture
def version(monkeypatch):
    need("bazel")
    # conda-forge's Bazel unpacks helpers that need the libraries beside it.
    monkeypatch.setenv("LD_LIBRARY_PATH", str(Path(shutil.which("bazel")).parents[1] / "lib"))
    return process.check(["bazel", "--version"], "no version").split()[1].partition("-")[0]


@pytest.mark.parametrize("target", TARGETS)
def test_flags_reach_external_code_and_no_host_tool(tmp_path, version, target):
    command = workspace(tmp_path / "tree", target, version)
    cache = tmp_path / "remote"
    status, report = simdwheel_json(*command, f"--option=disk_cache={cache}", cwd=tmp_path)
    assert (status, report["wheels"][0]["requires"]) == (0, "avx2"), report
    units = json.loads((tmp_path / "dist/tensorflow/avx2/ledger.json").read_text())["units"]
    found = {Path(unit["source"]).name: unit["subproject"] for unit in units}
    assert found == {"far.c": "far", "made.c": "tensorflow", "top.c": "tensorflow"}
    assert {(unit["level"], *unit["binaries"]) for unit in units} == {("avx2", "small/libsmall.so")}
    assert any(cache.iterdir())


def test_a_target_that_lowers_its_own_flags_is_reported(tmp_path, version):
    command = workspace(tmp_path / "tree", "wheel", version)
    build = tmp_path / "tree/far/BUILD"
    build.write_text(
        build.read_text().replace("alwayslink", 'copts = ["-march=core2"], alwayslink')
    )
    status, report = simdwheel_json(*command, cwd=tmp_path)
    assert status == 1
    assert "far.c" in checks(report, "avx2")["flags"]["message"]


def test_another_bazel_than_the_tree_names_is_refused(tmp_path, version):
    result = simdwheel(*workspace(tmp_path / "tree", "wheel", "0.1.2"), cwd=tmp_path)
    assert result.returncode == 4
    assert "Bazel 0.1.2, which .bazelversion names" in result.stdout
