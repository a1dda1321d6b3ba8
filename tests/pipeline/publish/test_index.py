"""An index lists only what passed, keeps earlier releases, and touches only its own files."""

import shutil
import textwrap
from itertools import permutations

import pytest

import simdwheel as api
from tests.sample import FILES, listed, write_matrix, write_sample
from tests.support import need, simdwheel, write_tree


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


@pytest.mark.slow
def test_a_page_to_which_the_user_added_a_link_is_not_replaced(copy):
    assert gate(copy).returncode == 0
    page = copy / "site/avx2/sample/index.html"
    edited = page.read_text().replace("</body>", '<a href="mine.whl">mine</a><br>\n</body>')
    page.write_text(edited)
    assert gate(copy).returncode == 2
    assert page.read_text() == edited


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_trial_build_does_not_replace_the_released_wheel(tmp_path):
    waiver = "{check: emulation, reason: It is only built.}"
    write_sample(tmp_path, policy=f"{{variants: [sse2], waivers: [{waiver}]}}")
    assert simdwheel("build", "sse2", cwd=tmp_path).returncode == 0
    assert gate(tmp_path).returncode == 0
    (released,) = tmp_path.glob("site/sse2/*/*.whl")
    before = released.read_bytes()
    write_tree(shutil.copytree(tmp_path / "project", tmp_path / "trial"), {"sample.py": ""})
    assert simdwheel("build", "sse2", "--source", "trial", cwd=tmp_path).returncode == 0
    result = gate(tmp_path)
    assert (result.returncode, "trial/sse2" in result.stderr) == (2, True)
    assert released.read_bytes() == before


@pytest.mark.slow
def test_a_build_is_not_offered_while_another_of_its_name_has_failed(tmp_path):
    need("qemu-x86_64")
    stub = """
    import mmap
    page = mmap.mmap(-1, 4096, prot=7)
    page.write(bytes.fromhex("c5f877c3"))  # vzeroupper; ret
    ctypes.CFUNCTYPE(None)(ctypes.addressof(ctypes.c_char.from_buffer(page)))()
    """
    module = textwrap.dedent(FILES["sample.py"]) + textwrap.dedent(stub)
    write_sample(tmp_path, {"sample.py": module}, policy="{variants: [sse2]}")
    assert simdwheel("release", "--out", "a", cwd=tmp_path).returncode == 1
    env = {"CFLAGS": "-g"}
    assert simdwheel("build", "sse2", "--out", "b", cwd=tmp_path, env=env).returncode == 0
    assert simdwheel("gate", "a", "b", "--index", "site", cwd=tmp_path).returncode == 1
    assert listed(tmp_path / "site") == []
    assert simdwheel("pick", "a", "b", cwd=tmp_path).stdout == ""
