"""`simdwheel build`, from the command line to the verdict."""

import json
import os
import signal
import subprocess
import sys
import time
import zipfile
from hashlib import sha256
from pathlib import Path

import pytest

from simdwheel.builders.script import job_count
from tests.sample import FILES, checks, not_passed, write_sample
from tests.support import ROOT, need, need_level, simdwheel, simdwheel_json, write_tree

GUARDED = """
    int wide(float *);
    float scale(float a, float b) {
        float values[16] = {a};
        return __builtin_cpu_supports("avx512f") ? wide(values) * b : a * b;
    }
    int lanes(void) { return 4; }
"""
WIDE = """
    #include <immintrin.h>
    __attribute__((visibility("hidden")))
    int wide(float *p) { return _mm512_reduce_add_ps(_mm512_loadu_ps(p)); }
"""


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def ledger_of(folder, variant, project="sample"):
    return json.loads((folder / "dist" / project / variant / "ledger.json").read_text())


@pytest.mark.slow
def test_the_default_project_through_nox(tmp_path):
    nox = [sys.executable, "-m", "nox", "-f", ROOT / "noxfile.py", "--script-mode", "none"]

    def session(*args):
        words = [*nox, "-s", "build-avx2", "--", "--no-bench", "-o", tmp_path, *args]
        return subprocess.run(words, capture_output=True, text=True)

    result = session()
    assert result.returncode == 0, result.stdout + result.stderr
    assert "avx2 reached all 5 units" in result.stdout
    assert "The instruction sets in the wheel" in result.stdout
    assert [path.name.split("-")[1] for path in tmp_path.rglob("*.whl")] == ["1.0+avx2"]

    result = session("--inject", "env")
    assert result.returncode == 1
    assert "missed 3 of 5 units: 'kernels'" in result.stdout


@pytest.mark.slow
def test_a_build_leaves_the_source_alone_and_repeats_only_after_a_change(tmp_path):
    folder = write_sample(tmp_path / "a folder")
    # An object from the user's own build, which make would take for up to date.
    subprocess.run(["make", "-s"], cwd=folder / "project", check=True)
    before = snapshot(folder / "project")
    status, report = simdwheel_json("build", "AVX2", "--no-bench", cwd=folder)
    assert (status, report["wheels"][0]["requires"]) == (0, "avx2")
    assert len(ledger_of(folder, "avx2")["units"]) == 2
    assert snapshot(folder / "project") == before
    assert "is up to date" in simdwheel("build", "avx2", "--no-bench", cwd=folder).stderr

    (folder / "project/top.c").write_text("int answer(int a) { return missing; }\n")
    result = simdwheel("build", "avx2", "--no-bench", "-v", cwd=folder)
    assert "starts afresh: " in result.stderr and "project/top.c changed" in result.stderr
    assert result.returncode == 5
    assert "top.c:1:28: error" in result.stdout
    log = Path(result.stdout.partition("The whole log is ")[2].splitlines()[0])
    assert "top.c:1:28" in log.read_text()
    (earlier,) = (folder / "dist").rglob("*.whl")
    assert sha256(earlier.read_bytes()).hexdigest() == report["wheels"][0]["sha256"]
    assert simdwheel("pick", "--cpu", "haswell", cwd=folder).returncode == 3


@pytest.mark.parametrize("flags", ["-msse4", "-mavx2"])
@pytest.mark.slow
def test_a_higher_flag_of_the_project_does_not_pass_as_sse2(tmp_path, flags):
    write_sample(tmp_path, more=f"env: {{OWN: -march=native {flags}}}")
    status, report = simdwheel_json("build", "sse2", cwd=tmp_path)
    assert (status, not_passed(report, "sse2")) == (1, {"level": "failed"})
    assert "inner/kernel.c" in checks(report, "sse2")["level"]["message"]
    assert f"`remove_flags: [{flags}]`" in checks(report, "sse2")["level"]["advice"]


@pytest.mark.slow
def test_a_kernel_behind_a_cpu_check_passes_undeclared(tmp_path):
    makefile = FILES["Makefile"].replace(": top.o", ": top.o wide.o")
    makefile += "wide.o:\n\t$(CC) -O2 -fPIC -mavx512f -c wide.c\n"
    write_sample(tmp_path, {"Makefile": makefile, "inner/kernel.c": GUARDED, "wide.c": WIDE})
    status, report = simdwheel_json("build", "sse2", cwd=tmp_path)
    assert status == 0, report
    assert "wide.c" in checks(report, "sse2")["level"]["message"]
    assert "baseline" in checks(report, "sse2")["speedup"]["message"]


@pytest.mark.slow
def test_setuptools_keeps_its_optimisation_and_needs_no_matrix(tmp_path):
    need_level("avx2")
    files = {
        "setup.py": "from setuptools import Extension, setup\n"
        "module = Extension('fast', ['fast.c'], extra_compile_args=['-march=native'])\n"
        "setup(name='fast', version='2', ext_modules=[module])\n",
        "fast.c": "#ifndef __OPTIMIZE__\n#error\n#endif\nfloat f(float a) { return a * a; }\n",
    }
    write_tree(tmp_path / "fast", files)
    status, report = simdwheel_json("build", "avx2", "--source", "fast", cwd=tmp_path)
    assert status == 0, report
    assert "no workload" in checks(report, "avx2")["speedup"]["message"]
    (unit,) = ledger_of(tmp_path, "avx2", "fast")["units"]
    assert (unit["removed"], unit["optimised"]) == (["-march=native"], True)


@pytest.mark.slow
def test_a_long_build_is_not_thrown_away_unasked(tmp_path):
    needed = tmp_path / "needed"
    makefile = FILES["Makefile"].replace("\t$(MAKE)", f"\ttest -e {needed}\n\t$(MAKE)")
    write_sample(tmp_path, {"Makefile": makefile})
    options = {"cwd": tmp_path, "env": {"SIMDWHEEL_CACHE": str(tmp_path / "cache")}}
    assert simdwheel("build", "sse2", **options).returncode == 5
    (state,) = tmp_path.glob("cache/builds/*/sse2/state.json")
    state.write_text(json.dumps({**json.loads(state.read_text()), "seconds": 3600}))
    needed.touch()
    result = simdwheel("build", "sse2", **options)
    assert (result.returncode, "needed changed" in result.stderr) == (2, True), result.stderr
    assert list(state.parent.rglob("top.o"))
    assert simdwheel("build", "sse2", "--clean", **options).returncode == 0


@pytest.mark.parametrize("execution", ["{cache: none}", "{cache: none, observe: false}"])
@pytest.mark.slow
def test_a_failed_build_does_not_pass_on_what_it_left_half_written(tmp_path, execution):
    rule = "top.o: table.h\ntable.h:\n\t{ echo 'int first;'; false; } >$@\n"
    write_sample(tmp_path, {"Makefile": FILES["Makefile"] + rule})
    matrix = tmp_path / "matrix.yaml"
    matrix.write_text(matrix.read_text().replace("{cache: none}", execution))
    assert [simdwheel("build", "sse2", cwd=tmp_path).returncode for _ in range(2)] == [5, 5]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_an_interrupted_build_resumes_with_a_whole_ledger(tmp_path, number):
    tally, halfway = tmp_path / "tally", tmp_path / "halfway"
    makefile = FILES["Makefile"].replace("-c top.c", f"-c top.c && echo top >>{tally}")
    signal_it = f"echo $$PPID >{halfway}.new; mv {halfway}.new {halfway}"
    pause = f"test -e {halfway} || {{ {signal_it}; sleep 600; }}"
    write_sample(tmp_path, {"Makefile": makefile.replace("\t$(MAKE)", f"\t{pause}\n\t$(MAKE)")})
    command = [sys.executable, "-m", "simdwheel", "build", "avx2", "--no-bench"]
    with subprocess.Popen(command, cwd=tmp_path) as first:
        while not halfway.exists():
            assert first.poll() is None
            time.sleep(0.1)
        first.send_signal(number)
    assert first.returncode == (130 if number == signal.SIGINT else -number)
    assert list(tmp_path.rglob("*.whl")) == []

    another_shell = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SSH_TTY": "1", "LANG": "C"}
    (tmp_path / "project/sample.py").write_text("# The build had not come to this file.")
    result = simdwheel("build", "avx2", "--no-bench", cwd=tmp_path, env=another_shell)
    (built,) = (tmp_path / "dist").rglob("*.whl")
    assert b"had not come" in zipfile.ZipFile(built).read("sample/__init__.py")
    assert (result.returncode, "Resuming" in result.stderr) == (0, True)
    assert tally.read_text() == "top\n"
    ledger = ledger_of(tmp_path, "avx2")
    assert sorted(unit["source"] for unit in ledger["units"]) == ["inner/kernel.c", "top.c"]
    status = Path("/proc", halfway.read_text().strip(), "status")
    assert not status.exists() or "zombie" in status.read_text(), "the first make still runs"


@pytest.mark.slow
def test_a_rule_that_fails_after_writing_its_target_fails_again(tmp_path):
    rule = "top.o: table.h\ntable.h:\n\techo 'int first;' >$@\n\tfalse\n"
    write_sample(tmp_path, {"Makefile": FILES["Makefile"] + rule})
    assert [simdwheel("build", "sse2", cwd=tmp_path).returncode for _ in range(2)] == [5, 5]


@pytest.mark.parametrize(
    ("more", "rule", "reason"),
    [
        ("prepare: ['echo >>top.c', 'PAUSE']", "", "before `prepare` had ended"),
        ("", "top.o: edit\nedit:\n\tsed -i '1i\\ ' top.c\n\tPAUSE\n", "edited its copy of top.c"),
        ("", "top.o: a.h\na.h:\n\techo >$@\n\tPAUSE\n\techo >>$@\n", "a.h may be only partly"),
    ],
)
@pytest.mark.slow
def test_a_short_build_starts_again_where_resuming_is_unsafe(tmp_path, more, rule, reason):
    halfway = tmp_path / "halfway"
    pause = f"test -e {halfway} || {{ touch {halfway}; sleep 600; }}"
    files = {"Makefile": FILES["Makefile"] + rule.replace("PAUSE", pause)}
    write_sample(tmp_path, files, more=more.replace("PAUSE", pause))
    with subprocess.Popen(
        [sys.executable, "-m", "simdwheel", "build", "sse2"], cwd=tmp_path
    ) as first:
        while not halfway.exists():
            assert first.poll() is None
            time.sleep(0.1)
        first.kill()
    result = simdwheel("build", "sse2", cwd=tmp_path)
    assert (result.returncode, reason in result.stderr) == (0, True), result.stderr


@pytest.mark.slow
def test_every_missing_tool_is_named_at_once(tmp_path):
    write_sample(tmp_path, more="needs: [make, no-such-tool (some-package), no/such.h, stdio.h]")
    result = simdwheel("build", "sse2", cwd=tmp_path)
    assert result.returncode == 4
    listed = result.stdout.partition("cannot be built without:")[2].split("- Next")[0].split()
    assert listed == ["|", "no-such-tool", "(some-package)", "|", "no/such.h"]


@pytest.mark.slow
def test_a_cross_build_is_audited_and_its_code_runs_under_qemu(tmp_path):
    need("aarch64-linux-gnu-gcc", "qemu-aarch64")
    atomic = "int bump(int *p) { return __atomic_add_fetch(p, 1, __ATOMIC_SEQ_CST); }\n"
    write_sample(tmp_path, {"top.c": FILES["top.c"] + atomic})
    status, report = simdwheel_json("build", "armv8.1", cwd=tmp_path)
    (wheel,) = report["wheels"]
    assert (wheel["requires"], wheel["wheel"].endswith("linux_aarch64.whl")) == ("armv8.1", True)
    assert (status, not_passed(report, "armv8.1")) == (4, {"speedup": "unverified"})
    assert "lacks armv8.1" in checks(report, "armv8.1")["speedup"]["message"]

    main = "int bump(int *); int main(void) { int n = 41; return bump(&n); }"
    write_tree(tmp_path, {"main.c": main})
    subprocess.run([sys.executable, "-m", "zipfile", "-e", wheel["wheel"], "."], cwd=tmp_path)
    link = ["aarch64-linux-gnu-gcc", "main.c", "sample/libsample.so"]
    subprocess.run(link, cwd=tmp_path, check=True)
    for cpu, expected in (("neoverse-n1", 42), ("cortex-a53", -signal.SIGILL)):
        qemu = f"ulimit -c 0; exec qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu {cpu} a.out"
        assert subprocess.run(qemu, shell=True, cwd=tmp_path).returncode == expected


@pytest.mark.parametrize(
    "project",
    [
        "demo",
        "torch",
        "torch-debian",
        "torch-trixie",
        "tensorflow",
        "tflite-debian",
        "tflite-xnnpack",
    ],
)
@pytest.mark.slow
def test_a_dry_run_prints_a_valid_script_and_fetches_nothing(tmp_path, project):
    env = {"SIMDWHEEL_CACHE": str(tmp_path / "cache")}
    arguments = ("build", "avx2", "--project", project, "--dry-run", "--no-bench")
    status, output = simdwheel_json(*arguments, cwd=tmp_path, env=env)
    (plan,) = output["plans"]
    assert (status, plan["flags"]) == (0, ["-march=x86-64-v3"])
    subprocess.run(["sh", "-n"], input=plan["script"], text=True, check=True)
    assert all(Path(patch).is_file() for patch in plan["patches"])
    assert bool(plan["patches"]) == project.startswith("torch-")
    assert snapshot(tmp_path) == {}


@pytest.mark.parametrize(("cores", "gigabytes", "jobs"), [(16, 8, 4), (2, 64, 2), (4, 1, 1)])
def test_the_job_count_respects_memory_and_cores(cores, gigabytes, jobs):
    assert job_count(cores, gigabytes * 2**30, gigabytes_per_job=2) == jobs
