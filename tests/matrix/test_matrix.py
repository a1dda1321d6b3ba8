"""matrix.yaml as people write and save it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from simdwheel.errors import UsageError
from simdwheel.matrix.load import load_matrix, shipped_matrix
from simdwheel.matrix.model import Matrix
from simdwheel.matrix.yaml import read_yaml
from tests.support import ROOT, STORED, simdwheel, simdwheel_json, write_tree

CLEAN = """\
variants:
  sse2:
  avx2:
    python: "3.10"
    flags: ["-O3", "-DNAME=a b"]
    env: {FEATURE: "OFF", COUNT: "010"}
baseline: sse2
projects:
  mine:
    source: .
"""


def loaded(folder, data):
    (path := folder / "matrix.yaml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return load_matrix(path)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        f"# café\n{CLEAN}".encode("cp1252"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("  ", "\xa0\xa0"),
        CLEAN.replace('"3.10"', "3.10").replace('"OFF"', "OFF").replace('"010"', "010"),
        CLEAN.replace('"3.10"', "\u201c3.10\u201d"),
        CLEAN.replace("avx2", "AVX2").replace("baseline: sse2", "Baseline: SSE2"),
        CLEAN.replace('["-O3", "-DNAME=a b"]', "-O3 '-DNAME=a b'"),
        f"---\n{CLEAN}...\n",
        f"```yaml\n{CLEAN}```\n",
    ],
)
def test_every_way_to_save_it_means_the_same(tmp_path, saved):
    matrix = loaded(tmp_path, saved)
    assert matrix.model_dump() == loaded(tmp_path, CLEAN).model_dump()
    assert matrix.variants["avx2"].python == "3.10"
    assert matrix.variants["avx2"].env == {"FEATURE": "OFF", "COUNT": "010"}


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("  avx2:", "  axv2:", 3, "Did you mean 'avx2'?"),
        ("flags:", "flag:", 5, "Did you mean 'flags'?"),
        ("baseline: sse2", "baseline: sse", 7, "Did you mean 'sse2'?"),
        ("  avx2:", "  SSE2:", 3, "given twice"),
        ("    python", "\tpython", 4, "not tabs"),
        ("    source: .", "    recipe: torch", 9, "source: this key is required"),
        ("source: .", 'source: "C:\\Users\\me"', 10, "single quotes"),
        ("source: .", "source: .\n    recipe: tourch", 11, "Did you mean 'torch'?"),
        ("source: .", "source: .\n    execution: {executor: doker}", 11, "Did you mean 'docker'?"),
        ("source: .", "source: {git: x, path: y}", 10, "exactly one of"),
        ("baseline: sse2", "policy: {waivers: [{check: speedup}]}", 7, "reason: this key is"),
        (
            "baseline: sse2",
            "policy: {waivers: [{check: ops, reason: x, project: min}]}",
            7,
            "'mine'",
        ),
        ("baseline: sse2", "policy: {min_speedup: fast}", 7, "not 'fast'"),
        ("baseline: sse2", "policy: {min_speedup: inf}", 7, "finite"),
        ("baseline: sse2", "version: 2", 7, "Upgrade simdwheel"),
    ],
)
def test_a_mistake_is_reported_with_its_line(tmp_path, old, new, line, words):
    with pytest.raises(UsageError) as caught:
        loaded(tmp_path, CLEAN.replace(old, new))
    assert str(caught.value).startswith(f"{tmp_path / 'matrix.yaml'}:{line}: ")
    assert words in str(caught.value)


@pytest.mark.parametrize("data", [b"", b"- a list", b"\x00\x01\x02\xff", b"a: &a [*a]", b"a: ["])
@pytest.mark.slow
def test_what_is_no_matrix_gets_a_message(tmp_path, data):
    (tmp_path / "matrix.yaml").write_bytes(data)
    result = simdwheel("list", cwd=tmp_path)
    assert (result.returncode, "matrix.yaml" in result.stderr) == (2, True)


def test_paths_start_from_the_matrix_file(tmp_path):
    project = loaded(tmp_path, CLEAN + "    patches: fixes\\a.patch\n").projects["mine"]
    assert (project.source.path, project.patches) == (tmp_path, (tmp_path / "fixes/a.patch",))


def test_the_shipped_matrix_has_its_sessions():
    variants = load_matrix(shipped_matrix()).variants
    assert list(variants) == ["sse2", "sse4", "avx", "avx2", "avx512"]


@pytest.mark.slow
def test_another_noxfile_gets_sessions_for_its_own_variants(tmp_path):
    noxfile = "from simdwheel.sessions import register\nregister('ci/wheels.yaml')\n"
    matrix = CLEAN.replace("  avx2:", "  fast:\n    level: x86-64-v3")
    write_tree(tmp_path, {"noxfile.py": noxfile, "ci/wheels.yaml": matrix, "ci/setup.py": ""})

    def nox(*args):
        command = [sys.executable, "-m", "nox", *args]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    names = {session["session"] for session in json.loads(nox("-l", "--json", "-k", "not none"))}
    expected = {f"{kind}-{v}" for kind in ("build", "verify", "bench") for v in ("sse2", "fast")}
    assert names == expected | {"release", "audit"}
    assert "-march=x86-64-v3" in nox("-s", "build-fast", "--", "mine", "--dry-run")


def test_github_gets_one_job_per_variant(tmp_path):
    jobs = json.loads(simdwheel("list", "--release", "--format", "github", cwd=tmp_path).stdout)
    assert [job["variant"] for job in jobs["include"]] == ["sse2", "avx2"]
    assert len(simdwheel_json("list", cwd=tmp_path)[1]["variants"]) == 5


@pytest.mark.parametrize(
    "source", ["a dir: #1", "hnswlib>=0.8,<1", "git+https://example.com/a.git@v1"]
)
@pytest.mark.slow
def test_init_writes_a_matrix_that_loads_and_keeps_a_noxfile(tmp_path, source):
    write_tree(tmp_path, {"a dir: #1/pyproject.toml": "[project]\nname = 'A_b'", "noxfile.py": "x"})
    assert "register(" in simdwheel("init", "--source", source, cwd=tmp_path).stdout
    (project,) = load_matrix(tmp_path / "matrix.yaml").projects.values()
    assert str(project.source).endswith(source.removeprefix("git+"))
    assert (tmp_path / "noxfile.py").read_text() == "x"


def test_init_in_a_folder_with_no_project_says_so(tmp_path):
    result = simdwheel("init", cwd=tmp_path)
    assert (result.returncode, "--source" in result.stderr, list(tmp_path.iterdir())) == (
        2,
        True,
        [],
    )


def test_a_port_supplies_what_the_project_does_not_say(tmp_path):
    own = "port: torch-debian\n    options: {BLAS: OpenBLAS}\n    needs: make"
    project = loaded(tmp_path, CLEAN.replace("source: .", own)).projects["mine"]
    assert (project.recipe, project.needs) == ("torch", ("make",))
    assert (project.options["BLAS"], project.options["profile"]) == ("OpenBLAS", "minimal")
    assert [patch.is_file() for patch in project.patches] == [True] * 3
    with pytest.raises(UsageError, match=r"10: .* Did you mean 'torch-debian'"):
        loaded(tmp_path, CLEAN.replace("source: .", "port: torch-debain"))


def test_a_port_is_extended_by_more_sources_and_another_base(tmp_path):
    own = "port: torch-trixie\n    execution: {base_image: mine}\n    source: {extra: {more: .}}"
    project = loaded(tmp_path, CLEAN.replace("source: .", own)).projects["mine"]
    assert list(project.source.extra) == ["debian", "third_party/eigen", "more"]
    assert (project.execution.base_image, project.dockerfiles[0].is_file()) == ("mine", True)


def test_the_matrix_that_a_release_shipped_still_finds_its_files():
    released = STORED / "v1/shipped-matrix.yaml"
    matrix = Matrix.model_validate(read_yaml(released)[0], context={"folder": ROOT})
    assert set(matrix.projects) <= set(load_matrix(shipped_matrix()).projects)
    files = [patch for project in matrix.projects.values() for patch in project.patches]
    files += [Path(it.workload.name) for it in matrix.projects.values() if it.workload]
    assert [file.is_file() for file in files if file.is_absolute()] == [True] * 8


def test_an_option_of_pip_may_share_an_entry_with_its_value(tmp_path):
    entries = '    test_requires: ["-r my tests.txt", "numpy >= 2", --pre]\n'
    project = loaded(tmp_path, CLEAN + entries).projects["mine"]
    assert project.test_requires == ("-r", "my tests.txt", "numpy >= 2", "--pre")
