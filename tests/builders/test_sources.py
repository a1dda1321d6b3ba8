import shutil
import subprocess
import sys
import sysconfig

import pytest

from simdwheel.builders.action import apply_patches
from simdwheel.builders.sources import fetch, identity
from simdwheel.errors import BuildError, UsageError
from simdwheel.inputs.git import Repository
from simdwheel.inputs.source import BESIDE_A_PROJECT, OUTPUT_MARK, copy, listing
from simdwheel.matrix.load import validated
from simdwheel.matrix.source import SourceSpec
from tests.support import need, write_tree


def fetched(source):
    return fetch(validated(SourceSpec, source))


def commit(folder, files, *commands):
    write_tree(folder, files)
    git = "git -c user.name=x -c user.email=x@example.com -c protocol.file.allow=always"
    steps = ["init -q -b main", *commands, "add -A", "commit -qm change"]
    subprocess.run(" && ".join(f"{git} {s}" for s in steps), shell=True, cwd=folder, check=True)


@pytest.mark.parametrize("form", ["gztar", "xztar", "zip"])
def test_an_archive_by_path_and_by_url(tmp_path, form):
    write_tree(tmp_path / "in", {"thing-1.0/setup.py": form})
    archive = shutil.make_archive(tmp_path / "thing-1.0", form, tmp_path / "in")
    for source in (archive, f"file://{archive}"):
        assert (fetched(source) / "setup.py").read_text() == form
        assert validated(SourceSpec, source).project_name == "thing"
    with pytest.raises(BuildError, match="was expected"):
        fetched({"path": archive, "sha256": "0" * 64})


def test_an_archive_unpacks_on_the_systems_older_patch_release(tmp_path):
    """Debian 12 has Python 3.11.2."""
    python = f"/usr/bin/python3.{sys.version_info.minor}"
    need(python)
    write_tree(tmp_path / "in", {"setup.py": "here"})
    archive = shutil.make_archive(tmp_path / "old", "gztar", tmp_path / "in")
    code = f"""
import site; site.addsitedir({sysconfig.get_path("purelib")!r})
from simdwheel.builders.sources import SourceSpec, fetch
print((fetch(SourceSpec(path={archive!r})) / "setup.py").read_text())"""
    assert subprocess.check_output([python, "-c", code], text=True) == "here\n"


def test_a_damaged_archive_is_named(tmp_path):
    write_tree(tmp_path / "in", {"setup.py": "x" * 9999})
    archive = tmp_path / shutil.make_archive(tmp_path / "cut", "gztar", tmp_path / "in")
    archive.write_bytes(archive.read_bytes()[:60])
    with pytest.raises(UsageError, match=r"cut\.tar\.gz is not a usable"):
        fetched(str(archive))


def test_git_with_a_tag_a_moving_branch_and_a_submodule(tmp_path):
    need("git")
    inner, outer = tmp_path / "inner", tmp_path / "outer"
    commit(inner, {"inner.c": "inner"})
    commit(outer, {"version": "1"}, f"submodule add -q {inner} third")
    assert (fetched(f"git+file://{outer}@main") / "version").read_text() == "1"
    commit(outer, {"version": "2"}, "tag v1")
    tagged = fetched({"git": f"file://{outer}", "ref": "v1"})
    assert [(tagged / name).read_text() for name in ("version", "third/inner.c")] == ["1", "inner"]
    assert (fetched(f"git+file://{outer}@main") / "version").read_text() == "2"
    with pytest.raises(BuildError, match="v9"):
        fetched(f"git+file://{outer}@v9")


def test_a_branch_is_not_taken_for_one_whose_name_ends_alike(tmp_path):
    need("git")
    commit(tmp_path, {"version": "1"})
    commit(tmp_path, {"version": "2"}, "branch backport/main")
    assert (fetched(f"git+file://{tmp_path}@main") / "version").read_text() == "2"


def test_only_a_tag_in_the_history_of_the_commit_changes_a_clone(tmp_path):
    need("git")

    def seen():
        clone = fetched(f"git+file://{tmp_path}@old")
        tags = subprocess.check_output(["git", "tag"], cwd=clone, text=True).split()
        return tags, identity(clone), Repository.as_it_is_now(str(tmp_path), "old")

    commit(tmp_path, {"version": "1"})
    commit(tmp_path, {"version": "2"}, "branch old", "tag v1")
    commit(tmp_path, {"version": "3"}, "tag v2")
    first = seen()
    commit(tmp_path, {"version": "4"}, "tag v3")
    assert (seen(), first[0]) == (first, ["v1"])
    commit(tmp_path, {"version": "5"}, "tag -am final v1.1 old")
    assert all(now != before for now, before in zip(seen(), first, strict=True))


def test_a_missing_folder_is_not_taken_for_a_package(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(UsageError, match=r"src does not exist.*src==1\.0"):
        fetched("src")
    for source in ("src==1", "src>=0", {"requirement": "src"}):
        assert validated(SourceSpec, source).requirement


@pytest.mark.slow
def test_a_requirement_gives_its_sdist():
    assert (fetched("markupsafe==2.1.5") / "src/markupsafe/_speedups.c").is_file()


SDIST = {
    "tiny-1/pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "b"\n'
    'backend-path = ["."]\n',
    "tiny-1/b.py": """
        import pathlib
        def prepare_metadata_for_build_wheel(folder, config_settings=None):
            (info := pathlib.Path(folder, "tiny-1.dist-info")).mkdir()
            (info / "METADATA").write_text("Metadata-Version: 2.1\\nName: tiny\\nVersion: 1\\n")
            return info.name
    """,
}


@pytest.mark.slow
def test_a_local_sdist_that_is_made_again_is_fetched_again(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "links"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    for text in ("old", "new"):
        tree = write_tree(tmp_path / "tree", SDIST | {"tiny-1/k.h": text})
        shutil.make_archive(str(tmp_path / "links/tiny-1"), "gztar", tree, "tiny-1")
        assert (fetched("tiny==1") / "k.h").read_text() == text


def test_a_copy_keeps_only_the_modes_that_are_recorded(tmp_path):
    source = write_tree(tmp_path / "source", {"private/a.c": "", "run.sh": ""})
    for name, mode in {"private": 0o700, "private/a.c": 0o400, "run.sh": 0o700}.items():
        (source / name).chmod(mode)
    copy(source, listing(source), tree := tmp_path / "copy")
    modes = {path.name: path.stat().st_mode & 0o777 for path in tree.rglob("*")}
    assert modes == {"private": 0o755, "a.c": 0o644, "run.sh": 0o755}


def test_a_copy_is_patched_and_drops_what_an_earlier_build_left(tmp_path):
    files = {"a.c": "old\n", "a.o": "", "blob.o": "", "out/CMakeCache.txt": "", "build/make.sh": ""}
    source = write_tree(tmp_path / "source", files)
    (source / "link").symlink_to(source / "a.c")
    write_tree(tmp_path, {"fix.patch": "--- a/a.c\n+++ b/a.c\n@@ -1 +1 @@\n-old\n+new\n"})
    copy(source, listing(source), tree := tmp_path / "copy")
    apply_patches(tree, [tmp_path / "fix.patch"])
    kept = {path.relative_to(tree).as_posix() for path in tree.rglob("*") if path.is_file()}
    assert kept == {"a.c", "blob.o", "build/make.sh", "link"}
    assert ((tree / "link").read_text(), (source / "a.c").read_text()) == ("new\n", "old\n")
    with pytest.raises(BuildError, match="does not apply"):
        apply_patches(tree, [tmp_path / "fix.patch"])


def test_only_the_source_itself_is_listed(tmp_path):
    before = listing(write_tree(tmp_path, {"a.c": "one"}), BESIDE_A_PROJECT)
    write_tree(tmp_path, {"matrix.yaml": "x", f"dist/{OUTPUT_MARK}": "", ".nox/x": ""})
    artifact = ("manifest.json", "audit.json", "a.whl")
    write_tree(tmp_path / "job/sample/sse2", dict.fromkeys(artifact, ""))
    assert listing(tmp_path, BESIDE_A_PROJECT) == before
    assert listing(write_tree(tmp_path, {"a.c": "two"}), BESIDE_A_PROJECT) != before


def test_what_is_excluded_is_neither_listed_nor_copied(tmp_path):
    names = ["a.log", "b.log", "data/c.log", "docs/a.md", "docs/b.c", "x/docs/a.md", "x/big/a"]
    source = write_tree(tmp_path / "source", dict.fromkeys(names, ""))
    found = listing(source, (*BESIDE_A_PROJECT, "docs/*.md", "big/", "!b.log"))
    copy(source, found, tmp_path / "copy")
    assert listing(tmp_path / "copy") == found
    files = [name for name in found if "." in name]
    assert (files, "x/big" in found) == (["b.log", "data/c.log", "docs/b.c", "x/docs/a.md"], False)


def test_links_that_loop_are_walked_once(tmp_path):
    write_tree(tmp_path, {"include/a.h": "a", "source/a.c": ""})
    for name in ("lib", "compat"):
        (tmp_path / "include" / name).symlink_to(".")
    (tmp_path / "source/include").symlink_to(tmp_path / "include")
    found = listing(tmp_path / "source")
    copy(tmp_path / "source", found, tmp_path / "copy")
    assert len(found) == 5
    assert (tmp_path / "copy/include/lib/compat/a.h").read_text() == "a"


@pytest.mark.parametrize("checkout", ["main", "linked"])
def test_git_finds_a_copy_as_clean_as_its_checkout(tmp_path, checkout):
    need("git")

    def git(folder, words):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *words.split()]
        return subprocess.check_output(command, cwd=tmp_path / folder, text=True)

    write_tree(tmp_path / "main", {"a.c": "", "gone.c": "", "matrix.yaml": "", "docs/a.md": ""})
    for words in ("init -q", "add .", "commit -qm a", "worktree add -q ../linked"):
        git("main", words)
    (tmp_path / checkout / "gone.c").unlink()
    entries = listing(tmp_path / checkout, (*BESIDE_A_PROJECT, "docs/"))
    copy(tmp_path / checkout, entries, tmp_path / "copy")
    assert git("copy", "status -s") == git(checkout, "status -s") == " D gone.c\n"
    assert "S " not in git(checkout, "ls-files -v")
