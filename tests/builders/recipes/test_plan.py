"""The plan that a dry run and a long build lead with."""

import pytest

from simdwheel.builders.recipes.trials import trial_of
from simdwheel.matrix.load import load_matrix, shipped_matrix
from simdwheel.matrix.model import Project
from simdwheel.matrix.ports import port_folders
from tests.support import simdwheel, simdwheel_json, write_tree

PROJECT = {"mine/setup.py": "", "work.py": ""}


def summary_of(result):
    """The text before the first script, on one line."""
    assert result.returncode == 0, result.stdout + result.stderr
    summary, heading, _ = result.stdout.partition("The script for")
    assert heading
    return " ".join(summary.split())


@pytest.mark.slow
def test_a_dry_run_leads_with_each_variant_its_reason_and_all_its_flags(tmp_path):
    matrix = """
        variants:
          slow: {level: sse2, flags: -fno-tree-vectorize}
          fast: {level: sse2, flags: -O3 -funroll-loops, env: {MODE: a b}, compiler: clang}
        baseline: slow
        policy: {contract: false}
        projects: {mine: {source: mine, workload: work.py}}
    """
    write_tree(tmp_path, {**PROJECT, "matrix.yaml": matrix})
    summary = summary_of(simdwheel("build", "fast", "--dry-run", cwd=tmp_path))
    common = "-march=x86-64 -ffp-contract=off"
    assert f"slow the baseline to compare with {common} -fno-tree-vectorize" in summary
    assert f"fast asked for {common} -O3 -funroll-loops MODE='a b' CC=clang" in summary
    assert "simdwheel profile" in summary
    assert "never" not in summary

    plans = simdwheel_json("release", "--dry-run", cwd=tmp_path)[1]["plans"]
    assert [plan["reason"] for plan in plans] == ["in the release"] * 2
    assert plans[1]["flags"] == [*common.split(), "-O3", "-funroll-loops"]


@pytest.mark.slow
def test_a_port_says_what_it_lacks_what_it_took_and_when_that_may_not_hold(tmp_path):
    words = ("build", "avx2", "--project", "torch-trixie", "--dry-run", "--no-bench")
    summary = summary_of(simdwheel(*words, cwd=tmp_path))
    for fact in ("will lack: - oneDNN", "0.43x", "110 minutes"):
        assert fact in summary
    assert "differs" not in summary

    summary = summary_of(simdwheel(*words, "--option", "USE_MKLDNN=ON", cwd=tmp_path))
    assert "differs from the port in: options." in summary
    assert "- oneDNN" not in summary


def test_a_long_build_gives_its_plan_before_it_fetches_anything(tmp_path):
    matrix = "variants: [sse2]\nprojects: {torch: {recipe: torch, source: absent.tar.gz}}"
    write_tree(tmp_path, {"matrix.yaml": matrix, "absent.tar.gz": "not an archive"})
    result = simdwheel("build", "sse2", cwd=tmp_path)
    assert result.stderr.startswith("Plan for torch: 1 build")
    assert "never been run" in result.stderr
    assert "libopenblas-dev" in result.stderr.partition("never been run")[0]
    assert "not a usable tar or zip archive" in result.stderr


def test_list_marks_the_recipes_that_were_never_run(tmp_path):
    projects = simdwheel_json("list", cwd=tmp_path)[1]["projects"]
    extents = {project["name"]: project["run"] for project in projects}
    assert extents.keys() == load_matrix(shipped_matrix()).projects.keys()
    assert [extents[name] for name in ("torch", "tensorflow", "tflite")] == ["never"] * 3
    assert (extents["torch-trixie"], extents["demo"]) == ("yes", None)
    rows = simdwheel("list", cwd=tmp_path).stdout.splitlines()
    assert any(row.split()[:4] == ["torch", "torch", "host", "never"] for row in rows)


@pytest.mark.parametrize("port", port_folders())
def test_every_port_has_a_record(port):
    assert trial_of(Project.model_validate({"port": port})).history
