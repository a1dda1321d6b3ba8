"""An index lists only what passed, keeps earlier releases, and touches only its own files."""

import shutil
from itertools import permutations

import simdwheel as api
from tests.sample import listed, write_matrix
from tests.support import simdwheel, write_tree


def gate(folder):
    return simdwheel("gate", "dist", "--index", "site", cwd=folder)


def test_the_users_pages_are_left_alone(copy):
    theirs = {"site/index.html": "Home", "site/docs/index.html": "Docs", "site/a/b/index.html": "B"}
    write_tree(copy, theirs)
    assert gate(copy).returncode == 0
    assert {name: (copy / name).read_text() for name in theirs} == theirs
    assert len(listed(copy / "site")) == 2


def test_a_page_of_the_user_in_the_way_is_an_error(copy):
    write_tree(copy, {"site/avx2/index.html": "Mine"})
    result = gate(copy)
    assert (result.returncode, "avx2/index.html" in result.stderr) == (2, True)
    assert (copy / "site/avx2/index.html").read_text() == "Mine"


def test_a_wheel_that_no_longer_passes_is_withdrawn_and_not_picked(copy):
    assert gate(copy).returncode == 0
    write_matrix(copy, policy="{min_speedup: 5}")
    assert gate(copy).returncode == 1
    assert listed(copy / "site") == ["sample-1.0+sse2-py3-none-linux_x86_64.whl"]
    assert "+sse2" in simdwheel("pick", "--cpu", "zen2", cwd=copy).stdout


def test_the_index_outlives_the_evidence(copy):
    assert gate(copy).returncode == 0
    shutil.rmtree(copy / "dist")
    assert len(listed(copy / "site")) == 2


def test_the_order_of_folders_does_not_matter(copy, monkeypatch):
    monkeypatch.chdir(copy)
    folders = [shutil.copytree(copy / "dist", copy / name) for name in "abc"]
    (folders[1] / "sample/avx2/bench.json").write_text("{")
    shutil.rmtree(folders[2] / "sample/sse2")
    (report,) = {repr(api.gate(*order)) for order in permutations(folders)}
    assert "bench.json" in report
    assert api.gate(*folders).exit_code == 4
