"""`simdwheel gate` on evidence that was moved, split, damaged or swapped."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import simdwheel as api
from simdwheel.pipeline.evidence.folder import (
    AUDIT,
    BASE_PROFILE,
    BENCH,
    EMULATION,
    LEDGER,
    PROFILE,
    Folder,
)
from simdwheel.verify.profile.results import Op
from tests.sample import FILES, checks, not_passed, write_matrix, write_sample
from tests.support import simdwheel, simdwheel_json

PIECES = ["manifest", "ledger", "audit", "emulation", "bench"]


def judged(folder, *roots):
    """The gate's JSON, through the Python API."""
    matrix = folder / "matrix.yaml"
    report = api.gate(*roots or [folder / "dist"], matrix=matrix if matrix.exists() else None)
    return report.exit_code, api.store.to_json(report)


@pytest.fixture(autouse=True)
def away_from_any_matrix(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rewrite(folder, kind, record):
    """Put another record in the place of one, as if the same inputs had given it."""
    folder.save(kind, record, folder.manifest().evidence[kind.name].made_from)


def wheel(folder, variant):
    (path,) = (folder / "dist/sample" / variant).glob("*.whl")
    return path


def test_it_needs_no_toolchain_and_no_matrix(copy):
    status, report = simdwheel_json("gate", "dist", cwd=copy, env={"PATH": ""})
    assert (status, [each["speedup"] for each in report["wheels"]]) == (0, [None, 2.0])


@pytest.mark.parametrize("piece", PIECES)
@pytest.mark.parametrize(
    "harm",
    [
        Path.unlink,
        lambda path: path.write_bytes(path.read_bytes()[:100]),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_text('{"schema": 1}'),
        lambda path: path.write_text(re.sub(r'"schema": \d', '"schema": 99', path.read_text())),
    ],
    ids=["missing", "cut", "empty", "hollow", "too-new"],
)
def test_harmed_evidence_never_passes(copy, piece, harm):
    harm(copy / f"dist/sample/avx2/{piece}.json")
    status, report = judged(copy)
    assert (status, not_passed(report, "avx2")) == (4, {"evidence": "unverified"})
    assert f"{piece}.json" in checks(report, "avx2")["evidence"]["message"]
    assert not_passed(report, "sse2") == {}


@pytest.mark.parametrize("kind", [LEDGER, AUDIT, EMULATION, BENCH])
def test_a_run_that_died_before_a_stage_does_not_pass(copy, kind):
    Folder(copy / "dist/sample/avx2").drop(kind)
    assert judged(copy)[0] == 4


def test_a_wheel_that_was_never_emulated_passes_only_with_a_waiver(copy):
    Folder(copy / "dist/sample/sse2").drop(EMULATION)
    write_matrix(copy)
    status, report = judged(copy)
    assert (status, not_passed(report, "sse2")) == (4, {"emulation": "unverified"})
    write_matrix(copy, policy="{waivers: [{check: emulation, reason: no qemu}]}")
    status, report = judged(copy)
    assert (status, not_passed(report, "sse2")) == (0, {"emulation": "waived"})


def test_a_stale_wheel_counts_only_while_its_variant_is_released(copy):
    Folder(copy / "dist/sample/avx2").drop(AUDIT)
    write_matrix(copy)
    assert judged(copy)[0] == 4
    write_matrix(copy, policy="{variants: [sse2]}")
    status, report = judged(copy)
    assert (status, [each["variant"] for each in report["wheels"]]) == (0, ["sse2"])
    shutil.rmtree(copy / "dist/sample/sse2")
    assert judged(copy)[0] == 4


def test_an_edited_result_is_noticed(copy):
    file = copy / "dist/sample/avx2/bench.json"
    file.write_text(file.read_text().replace('"speedup": 2.0', '"speedup": 9.0'))
    status, report = judged(copy)
    assert (status, report["wheels"][1]["speedup"]) == (4, None)


def test_a_swapped_wheel_does_not_pass(copy):
    shutil.copy(wheel(copy, "avx2"), wheel(copy, "sse2"))
    status, report = judged(copy)
    assert status == 4
    assert "is not the wheel" in checks(report, "sse2")["evidence"]["message"]


def test_evidence_about_another_wheel_does_not_pass(copy):
    folder = Folder(copy / "dist/sample/avx2")
    rewrite(folder, AUDIT, Folder(copy / "dist/sample/sse2").load(AUDIT))
    assert "about another wheel" in checks(judged(copy)[1], "avx2")["evidence"]["message"]


def test_a_missing_variant_a_stray_wheel_and_an_empty_folder_do_not_pass(copy):
    (copy / "dist/other-1-py3-none-any.whl").write_text("unknown")
    assert judged(copy)[0] == 4
    (copy / "dist/other-1-py3-none-any.whl").unlink()
    for variant in ("avx2", "sse2"):
        shutil.rmtree(copy / "dist/sample" / variant)
        assert judged(copy)[0] == 4
    assert simdwheel("gate", "nowhere", cwd=copy).returncode == 2


def test_windows_line_ends_change_nothing(copy):
    files = list(copy.rglob("*.json"))
    assert len(files) > len(PIECES)
    for file in files:
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert judged(copy)[0] == 0


def test_another_machine_supplies_what_the_builder_could_not_run(copy):
    shutil.copytree(copy / "dist/sample/avx2", copy / "other job")
    folder = Folder(copy / "dist/sample/avx2")
    for kind in (BENCH, EMULATION):
        folder.drop(kind)
    folder.write(replace(folder.manifest(), builder_runs_it=False))
    assert not_passed(judged(copy)[1], "avx2").keys() == {"emulation", "speedup"}
    status, report = judged(copy, copy / "dist", copy / "other job")
    assert (status, len(report["wheels"])) == (0, 2)


def test_the_matrix_at_hand_overrides_the_saved_policy(copy):
    write_matrix(copy, policy="{min_speedup: 3}")
    assert not_passed(judged(copy)[1], "avx2") == {"speedup": "failed"}


@pytest.mark.parametrize(("seconds", "expected"), [(0.11, {}), (0.5, {"ops": "failed"})])
def test_one_slower_op_fails_a_faster_wheel(copy, seconds, expected):
    write_matrix(copy, policy="{max_op_slowdown: 1.5}")
    assert not_passed(judged(copy)[1], "avx2") == {"ops": "unverified"}
    folder = Folder(copy / "dist/sample/avx2")
    for kind, times in ((BASE_PROFILE, (2.0, 0.1)), (PROFILE, (1.0, seconds))):
        ops = (Op("aten::mm", times[0], 1), Op("aten::bmm", times[1], 1))
        rewrite(folder, kind, replace(folder.load(kind), ops=ops, ops_seconds=sum(times)))
    assert not_passed(judged(copy)[1], "avx2") == expected


def test_a_rise_in_level_since_the_last_release_fails(copy):
    shutil.copytree(copy / "dist", (released := copy / "earlier") / "dist")
    write_matrix(copy, policy=f"{{previous: {released / 'dist'}}}")
    assert checks(judged(copy)[1], "avx2")["history"]["result"] == "passed"
    shutil.rmtree(copy / "dist/sample/sse2")
    for previous in (released / "dist", wheel(released, "sse2")):
        write_matrix(copy, policy=f"{{variants: avx2, previous: {previous}}}")
        assert not_passed(judged(copy)[1], "avx2") == {"history": "failed", "speedup": "unverified"}


@pytest.mark.parametrize(("cpu", "variant"), [("nehalem", "sse2"), ("zen2", "avx2")])
def test_pick_names_the_best_wheel(copy, cpu, variant):
    result = simdwheel("pick", "--cpu", cpu, cwd=copy)
    assert copy / result.stdout.strip() == wheel(copy, variant)


def test_pick_says_when_nothing_fits(copy):
    assert simdwheel("pick", "--cpu", "neoverse_n1", cwd=copy).returncode == 3


@pytest.mark.parametrize(("installer", "variant"), [("pip", "avx2"), ("uv", "sse2")])
@pytest.mark.slow
def test_an_installer_takes_its_variant_from_the_index(copy, installer, variant):
    assert simdwheel("gate", "dist", "--index", "site/simple", cwd=copy).returncode == 0
    words = ["pip"] if installer == "pip" else ["uv", "--no-config", "pip"]
    index = (copy / "site/simple" / variant).as_uri()
    options = ["--no-cache-dir", "--index-url", index, "--target", copy / "target", "sample==1.0"]
    env = {"PATH": os.path.dirname(sys.executable), "PIP_CONFIG_FILE": os.devnull}  # noqa: PTH120
    subprocess.run([sys.executable, "-m", *words, "install", *options], env=env, check=True)
    assert (copy / f"target/sample-1.0+{variant}.dist-info").is_dir()


@pytest.mark.slow
def test_names_from_a_wheel_stay_text_in_every_format(copy):
    folder, name = Folder(copy / "dist/sample/avx2"), "<img src=x>[a](b)|\x1b[2J"
    ledger = folder.load(LEDGER)
    units = [replace(unit, subproject=name, status="missed") for unit in ledger.units]
    rewrite(folder, LEDGER, replace(ledger, units=tuple(units)))
    for form in ("table", "markdown", "html", "junit", "json"):
        result = simdwheel("report", "--format", form, cwd=copy)
        assert (result.returncode, "img src=x" in result.stdout) == (1, True)
        assert "\x1b" not in result.stdout
        assert form in ("table", "json") or "<img" not in result.stdout
        assert form != "markdown" or "[a](b)|" not in result.stdout
    assert json.dumps(name)[1:-1] in result.stdout


def test_the_page_holds_every_part_and_loads_nothing(released):
    page = (released / "dist/report.html").read_text()
    for part in (
        "2.00x (2.00 to 2.00)",
        "Instruction sets per library",
        "What really ran",
        "Where the avx2 flags arrived",
        "Which CPUs run which wheel",
    ):
        assert part in page
    assert not any(word in page for word in ("<script", "src=", "href=", "url("))


def test_a_strict_policy_takes_no_inference_for_a_proof(copy):
    folder = Folder(copy / "dist/sample/avx2")
    (target,) = (report := folder.load(AUDIT)).targets
    inferred = replace(target, inferred_features=("avx512f",), rules=("stored-answer",))
    rewrite(folder, AUDIT, replace(report, targets=(inferred,)))
    assert not_passed(judged(copy)[1], "avx2") == {}
    write_matrix(copy, policy="{strict: true}")
    assert not_passed(judged(copy)[1], "avx2") == {"unresolved": "unverified"}


@pytest.mark.slow
def test_a_stale_binary_for_another_system_is_named_and_not_judged(tmp_path):
    packs = 'wheel.write("libsample.so", "sample/libsample.so")'
    stale = r'wheel.writestr("sample/old.darwin.so", b"\xcf\xfa\xed\xfe and so on")'
    write_sample(tmp_path, {"backend.py": FILES["backend.py"].replace(packs, f"{packs}; {stale}")})
    result = simdwheel("build", "sse2", "--no-bench", cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "its platform cannot load them: sample/old.darwin.so" in result.stdout
