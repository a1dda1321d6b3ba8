"""The tensorflow recipe with real Bazel, on a small workspace laid out as TensorFlow is."""

import json
import os
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from simdwheel import process
from simdwheel.builders import log
from simdwheel.builders.shim.install import SCRIPTS
from simdwheel.cpus import host_cpu
from simdwheel.levels import LEVELS
from tests.builders.recipes.bazel_workspace import PACKAGE, workspace
from tests.sample import checks
from tests.support import need, simdwheel, simdwheel_json, write_tree

pytestmark = pytest.mark.slow
PROJECT = "projects: {tensorflow: {recipe: tensorflow, source: tree}}\n"


@pytest.fixture
def version():
    need("bazel", "nasm")
    return process.check(["bazel", "--version"], "no version").split()[1].partition("-")[0]


@pytest.fixture
def http_cache():
    """Bazel's HTTP cache protocol is GET and PUT. Yields its address, and the paths it served."""
    stored, served = {}, []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def reply(self, status, body=b""):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_PUT(self):
            stored[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
            self.reply(200)

        def do_GET(self):
            served.extend([self.path] if self.path in stored else [])
            self.reply(200 if self.path in stored else 404, stored.get(self.path, b""))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", served
        server.shutdown()


def units(folder, variant):
    ledger = json.loads((folder / f"dist/tensorflow/{variant}/ledger.json").read_text())
    assert {(*unit["binaries"],) for unit in ledger["units"]} == {("small/libsmall.so",)}
    return {Path(u["source"]).name: (u["subproject"], u["status"]) for u in ledger["units"]}


def build_log(result):
    return Path(re.search(r"log is (\S+)", result.stderr)[1]).read_text()


@pytest.mark.long
def test_a_current_tree_at_avx2_and_again_from_a_remote_cache(tmp_path, version, http_cache):
    address, served = http_cache
    options = [*workspace(tmp_path / "tree", "wheel", version), f"--option=remote_cache={address}"]
    result = simdwheel("build", "avx2", *options, cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "run in oneDNN" in result.stderr
    expected = {
        **dict.fromkeys(("lite.c", "made.c", "top.c"), ("tensorflow", "reached")),
        "far.c": ("far", "reached"),
        "sse2_kernel.c": ("XNNPACK", "kept"),
        "avx512_kernel.c": ("highway", "dispatched"),
        "jidct.asm": ("libjpeg_turbo", "assembly"),
    }
    assert units(tmp_path, "avx2") == expected
    assert log.last_step(build_log(result).encode())

    served.clear()
    status, report = simdwheel_json("build", "avx2", *options, "--clean", cwd=tmp_path)
    assert (status, report["wheels"][0]["requires"]) == (0, "avx2"), report
    assert sum(path.startswith("/ac/") for path in served) >= len(expected)
    assert units(tmp_path, "avx2") == expected


@pytest.mark.long
def test_an_older_tree_at_sse2_resumes_after_a_failure(tmp_path, version):
    options = workspace(tmp_path / "tree", "build_pip_package", version)
    options.append("--option=contractions=eigen")
    pack = tmp_path / "tree" / PACKAGE / "pack.sh"
    fails_once = f"\nmkdir {tmp_path}/tried && exit 1\npython"
    pack.write_text(pack.read_text().replace("\npython", fails_once))
    assert simdwheel("build", "sse2", *options, cwd=tmp_path).returncode == 5
    result = simdwheel("build", "sse2", *options, cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Resuming" in result.stderr
    assert "oneDNN" not in result.stderr
    assert "1 process: 1 internal" in build_log(result)
    found = units(tmp_path, "sse2")
    assert {found[name][1] for name in ("top.c", "lite.c", "eigen.c")} == {"reached"}


@pytest.mark.long
def test_a_target_that_lowers_its_own_flags_is_reported_before_compiling(tmp_path, version):
    options = workspace(tmp_path / "tree", "wheel", version)
    build = tmp_path / "tree/vendored/far_source/BUILD"
    build.write_text(build.read_text().replace("copts = []", 'copts = ["-march=core2"]'))
    cache = {"SIMDWHEEL_CACHE": str(tmp_path / "cache")}
    status, report = simdwheel_json("build", "avx2", *options, cwd=tmp_path, env=cache)
    assert status == 1
    assert "far.c" in checks(report, "avx2")["flags"]["message"]
    assert not list(tmp_path.glob("cache/builds/*/*/build/execroot/**/*.o"))

    (tmp_path / "matrix.yaml").write_text(
        f"variants: {{sse2: , avx2: }}\n{PROJECT}"
        "policy: {waivers: [{check: flags, reason: It is cold code.}]}\n"
    )
    status, report = simdwheel_json("build", "avx2", "--no-bench", cwd=tmp_path, env=cache)
    assert (status, checks(report, "avx2")["flags"]["result"]) == (0, "waived"), report
    assert "far.c" in checks(report, "avx2")["flags"]["message"]


def test_another_bazel_than_the_tree_names_is_refused(tmp_path, version):
    result = simdwheel(
        "build", "avx2", *workspace(tmp_path / "tree", "wheel", "0.1.2"), cwd=tmp_path
    )
    assert result.returncode == 4
    assert "Bazel 0.1.2, which the tree needs" in result.stdout


def test_a_tree_that_imports_its_own_build_is_refused_above_this_cpu(tmp_path):
    variant = next(name for name in ("avx512", "sve2") if not host_cpu().runs(LEVELS[name]))
    options = workspace(tmp_path / "tree", "build_pip_package", "6.5.0")
    (tmp_path / "tree/tensorflow/BUILD").write_text("\ngen_api_init_files(\n)\n")
    (tmp_path / "matrix.yaml").write_text(f"variants: {{{variant}: }}\n" + PROJECT)
    result = simdwheel("build", variant, *options, cwd=tmp_path)
    assert result.returncode == 4
    assert f"this CPU cannot run {variant}" in " ".join(result.stdout.split())


def test_bazel_starts_for_a_user_without_a_name(tmp_path, version):
    nameless = ["unshare", "--map-user=54321"]
    if subprocess.run([*nameless, "true"]).returncode:
        pytest.skip("this kernel allows no user namespace")
    root = f"--output_user_root={tmp_path}/share/bazel"
    script = f". {SCRIPTS}/bazel.sh; choose_bazel {version} {tmp_path}; $bazel {root} --batch help"
    env = {name: value for name, value in os.environ.items() if name != "USER"}
    assert subprocess.run([*nameless, "sh", "-ec", script], env=env, cwd=tmp_path).returncode == 0


def test_llvm_may_also_come_from_bazels_mirror_under_the_same_digest(tmp_path):
    archive = "github.com/llvm/llvm-project/archive/abc.tar.gz"
    own, bazels = "storage.googleapis.com/mirror.tensorflow.org/", "mirror.bazel.build/"

    def rule(*mirrors):
        urls = "".join(f'    "https://{mirror}{archive}",\n' for mirror in (*mirrors, ""))
        return f'sha256 = "3f98"\nurls = [\n{urls}]\n'

    file = "third_party/xla/third_party/llvm/workspace.bzl"
    write_tree(tmp_path, {file: rule(own)})
    words = ("build", "avx2", "--project", "tensorflow", "--dry-run", "--no-bench")
    script = simdwheel_json(*words, cwd=tmp_path)[1]["plans"][0]["script"]
    (step,) = (line for line in script.splitlines() if "llvm/workspace.bzl" in line)
    for _attempt in ("first", "resumed"):
        subprocess.run(["sh", "-ec", step], cwd=tmp_path, check=True)
        assert (tmp_path / file).read_text() == rule(own, bazels)
