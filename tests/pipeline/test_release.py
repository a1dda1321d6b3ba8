"""`simdwheel release` fails for the right reason, and one variant does not hide another."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from simdwheel.cpus import host_cpu
from simdwheel.levels import LEVELS
from tests.sample import FILES, checks, not_passed, write_sample
from tests.support import need_level, simdwheel, simdwheel_json, write_tree

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """One folder for every case, so that the baseline is built once."""
    need_level("avx2")
    return tmp_path_factory.mktemp("project")


def release(folder, *args, **matrix):
    write_sample(folder, **matrix)
    status, report = simdwheel_json("release", *args, cwd=folder)
    assert report == json.loads((folder / "dist/gate.json").read_text())
    indexed = {page.parts[-3] for page in folder.glob("dist/index/*/sample/index.html")}
    assert indexed == {w["variant"] for w in report["wheels"] if w["verdict"] == "passed"}
    return status, report


def test_no_speedup_fails_until_it_is_waived_with_a_reason(project):
    status, report = release(project, avx2="{flags: -DNARROW}")
    assert (status, not_passed(report, "avx2")) == (1, {"speedup": "failed"})
    assert not_passed(report, "sse2") == {}
    assert "The minimum is 1.5x" in checks(report, "avx2")["speedup"]["message"]

    policy = "{min_speedup: 1.5, waivers: [{check: speedup, reason: ticket 12 <b>}]}"
    status, report = release(project, avx2="{flags: -DNARROW}", policy=policy)
    assert (status, not_passed(report, "avx2")) == (0, {"speedup": "waived"})
    for name in ("report.html", "report.md", "junit.xml"):
        assert "Waived: ticket 12 &lt;b&gt;" in (project / "dist" / name).read_text()


def test_wrong_results_do_not_pass_even_with_the_speedup_waived(project):
    policy = "{waivers: [{check: speedup, reason: no gain is expected}]}"
    status, report = release(project, avx2="{flags: -DBIAS=1}", policy=policy)
    assert (status, not_passed(report, "avx2")["results"]) == (4, "unverified")
    assert "result" in checks(report, "avx2")["results"]["message"]
    suite = ElementTree.parse(project / "dist/junit.xml").getroot()
    assert [case.get("name") for case in suite.findall(".//error/..")] == ["results"]


def test_a_variant_that_does_not_build_does_not_hide_the_other(project):
    status, report = release(project, avx2="{flags: -fno-such-flag}")
    assert (status, not_passed(report, "avx2")) == (5, {"build": "failed"})
    assert "-fno-such-flag" in checks(report, "avx2")["build"]["message"]
    assert not_passed(report, "sse2") == {}


def test_lost_flags_are_named(project):
    status, report = release(project, "--inject", "env")
    assert (status, not_passed(report, "avx2")["flags"]) == (1, "failed")
    assert "'inner' (inner/kernel.c)" in checks(report, "avx2")["flags"]["message"]


def test_a_native_leak_fails_the_baseline(tmp_path):
    need_level("avx2")
    more, policy = "env: {OWN: -march=native}", "{variants: sse2}"
    status, report = release(tmp_path, "--inject", "env", more=more, policy=policy)
    found = not_passed(report, "sse2")
    assert (status, found["flags"], found["level"]) == (1, "failed", "failed")
    assert "-march=native" in checks(report, "sse2")["flags"]["message"]


def test_a_second_run_does_only_what_changed(released, tmp_path):
    summary = tmp_path / "summary.md"
    result = simdwheel("release", cwd=released, env={"GITHUB_STEP_SUMMARY": str(summary)})
    assert result.returncode == 0
    assert result.stderr.count("is up to date") == 3
    assert not any(word in result.stderr for word in ("Building", "Installing", "Trying"))
    assert result.stdout.splitlines()[-1].split()[:6] == ["sample", "avx2", "2", "of", "2", "avx2"]
    assert summary.read_text().strip() == (released / "dist/report.md").read_text().strip()


def test_two_runs_at_once_both_end_with_sound_evidence(released, tmp_path):
    command = [sys.executable, "-m", "simdwheel", "build", "sse2", "-o", tmp_path]
    runs = [subprocess.Popen(command, cwd=released, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    report = simdwheel_json("gate", tmp_path, cwd=tmp_path)[1]
    assert checks(report, "sse2")["flags"]["result"] == "passed"


def test_a_full_disk_leaves_nothing_that_passes(released, tmp_path):
    command = f"ulimit -f 2; exec {sys.executable} -B -m simdwheel release -o {tmp_path}"
    result = subprocess.run(command, shell=True, cwd=released, capture_output=True, text=True)
    assert (result.returncode, "File too large" in result.stderr) == (4, True), result.stderr
    assert [path for path in tmp_path.rglob("*") if path.suffix in (".whl", ".partial")] == []
    assert simdwheel("gate", tmp_path, cwd=tmp_path).returncode == 4


def test_a_level_above_this_cpu_builds_and_stays_unverified(tmp_path):
    if host_cpu().runs(LEVELS["avx512"]):
        pytest.skip("this CPU runs every x86 level")
    status, report = release(tmp_path, avx2="{level: avx512}")
    assert status == 4
    assert not_passed(report, "avx2") == {"emulation": "unverified", "speedup": "unverified"}
    assert "on a CPU with avx512" in checks(report, "avx2")["speedup"]["advice"]


@pytest.mark.long
def test_init_leads_to_a_passed_release(tmp_path):
    need_level("avx2")
    write_tree(tmp_path, FILES)
    assert simdwheel("init", "--variants", "AVX2,x86-64", cwd=tmp_path).returncode == 0
    nox = [sys.executable, "-m", "nox", "-s", "release"]
    assert subprocess.run(nox, cwd=tmp_path).returncode == 0
    result = simdwheel("gate", cwd=tmp_path)
    assert (result.returncode, "passed; skipped results, speedup" in result.stdout) == (0, True)

    before = (tmp_path / "matrix.yaml").read_text()
    assert simdwheel("init", cwd=tmp_path).returncode == 2
    assert (tmp_path / "matrix.yaml").read_text() == before
