"""What the tracer sees of real programs, and which changes then make a record stale."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from simdwheel import store
from simdwheel.builders.state import BuildState
from simdwheel.inputs import git, source, variables
from simdwheel.inputs.programs import Search
from simdwheel.inputs.record import Inputs, Workspace
from simdwheel.inputs.staleness import why_stale
from simdwheel.inputs.trace import FileTrace, traced
from simdwheel.inputs.tracer.records import IMPORT_SIGNAL
from tests.support import need, write_tree

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="tracing needs Linux")


@pytest.fixture
def place(tmp_path):
    return write_tree(tmp_path / "place", {"in/a.txt": "a", "other/a.txt": "b", "unread.txt": ""})


def run(place, script, wrapper=()):
    command = [*wrapper, *traced(["sh", "-c", script], place.parent / "logs")]
    return subprocess.run(command, cwd=place, capture_output=True, text=True)


def inputs_of(place, script, wrapper=()):
    result = run(place, script, wrapper)
    assert result.returncode == 0, result.stderr
    observed = FileTrace(place.parent / "logs").added_to(Inputs(), [os.environ["PATH"]])
    return observed.named_from(Workspace(place))


def after(change, place, inputs):
    assert why_stale(inputs, Workspace(place)) is None
    subprocess.run(["sh", "-ec", change], cwd=place, check=True)
    return why_stale(inputs, Workspace(place))


CHANGES = [
    ("cat in/a.txt", "echo b >in/a.txt", "in/a.txt"),
    ("cat in/a.txt", "rm in/a.txt", "in/a.txt"),
    ("cd other && cat ../in/./a.txt", "echo b >in/a.txt", "in/a.txt"),
    ("cat other/../in/a.txt", "rm -r other", "other"),
    ("test ! -e in/.netrc", "touch in/.netrc", "in/.netrc"),
    ("test ! -e new/../in/a.txt", "mkdir new", "new"),
    ("cat /proc/self/cwd/in/a.txt", "echo b >in/a.txt", "in/a.txt"),
    ("grep -r a in", "echo b >in/a.txt", "in/a.txt"),
    ("test ! -e local.cfg", "touch local.cfg", "local.cfg"),
    ("echo in/*", "touch in/b.txt", "the names in in/"),
    ("find in -type f", "ln -sf ../other/a.txt in/a.txt", "the names in in/"),
    ("cat link/a.txt", "ln -sfn other link", "link/a.txt, link"),
    ('cat "$(readlink -f link)/a.txt"', "ln -sfn other link", "link"),
    ("stat -c %a in/a.txt", "chmod 600 in/a.txt", "the mode of in/a.txt"),
    ("stat -c %a in", "chmod 700 in", "the mode of in"),
    (": <>in/a.txt", "echo b >in/a.txt", "in/a.txt"),
    ("cat in/a.txt; echo more >>in/a.txt", "echo more >>in/a.txt", "in/a.txt"),
    ("sed -i s/a/b/ in/a.txt", "rm in/a.txt", "in/a.txt"),
    ("test -e data || seq 3 >data", "seq 4 >data", "data"),
    ("cat data || seq 3 >data", "seq 4 >data", "data"),
    ("echo in/*.log", "touch in/server.log", "the names in in/"),
    ("mkdir t; ln -s ../in t/m; cat t/m/a.txt; rm -r t", "echo b >in/a.txt", "in/a.txt"),
    ("mkdir t; ln -s ../in t/m; test ! -e t/m/b.txt; rm -r t", "touch in/b.txt", "in/b.txt"),
    ("find in -type f", "rm in/a.txt; mkdir in/a.txt", "the names in in/"),
    ("ls -A in", "touch in/.hidden", "the names in in/"),
    ("ln in/a.txt hard; chmod +x in/a.txt; rm hard", "echo b >in/a.txt", "in/a.txt"),
    # Writes that keep the old content.
    ("touch in/a.txt; cat in/a.txt", "echo b >in/a.txt", "in/a.txt"),
    ("touch new.h; cat new.h", "echo b >new.h", "new.h"),
    ("echo more >>in/a.txt; cat in/a.txt", "echo b >in/a.txt", "in/a.txt"),
    ("truncate -s 9 in/a.txt; cat in/a.txt", "echo b >in/a.txt", "in/a.txt"),
    ("mv in/a.txt b; cat b; cp b in/a.txt; rm b", "echo b >in/a.txt", "in/a.txt"),
    ("cat in/a.txt; rm in/a.txt", "echo b >in/a.txt", "in/a.txt"),
    # What the stage made, or made and removed.
    ("[ -d deps ] || { mkdir deps; seq 3 >deps/v; }; cat deps/v", "seq 4 >deps/v", "deps/v"),
    ("mkdir deps && seq 3 >deps/v; cat deps/v", "rm deps/v", "deps/v"),
    ("[ -e done ] || { seq 3 >v; touch done; }; cat v", "seq 4 >v", "v"),
    ("mkdir -p deps; test ! -e deps/local", "touch deps/local", "deps/local"),
    ("cat journal; seq 3 >journal; rm journal", "seq 4 >journal", "journal"),
    ("[ -e own ] || ln -s in own; cd own", "ln -sfn other own", "own"),
    ("echo b >in/report", "rm -r in", "in"),
    ("mkdir work; rmdir work", "mkdir work", "work"),
    ("mv in moved; cat moved/a.txt; mv moved in", "echo b >in/a.txt", "in/a.txt"),
    # No name is too humble to be an input.
    ("test -e .data || seq 3 >.data", "seq 4 >.data", ".data"),
    ("mkdir .cache; cat .cache/x || seq 3 >.cache/x", "seq 4 >.cache/x", ".cache/x"),
    ("touch matrix.yaml; echo *.log", "touch b.log", "b.log"),
    ("touch matrix.yaml; ls -A", "touch .hidden", ".hidden"),
    ("echo in/*", "touch in/a.txt~", "in/a.txt~"),
    ("echo in/*.o; touch in/a.c", "touch in/a.o", "in/a.o"),
    (f"test -e {IMPORT_SIGNAL.decode()}; echo in/*", "touch in/b.py", "the names in in/"),
]


@pytest.mark.parametrize(("script", "change", "name"), CHANGES)
def test_each_way_to_depend_on_a_file(place, script, change, name):
    (place / "link").symlink_to("in")
    assert after(change, place, inputs_of(place, script)) == f"{name} changed"


@pytest.mark.parametrize(
    ("script", "change"),
    [
        ("cat in/a.txt", "echo b >unread.txt; touch in/a.txt in/new.txt"),
        ("date >out.txt; cat out.txt", "echo b >out.txt"),
        ("test -e data || seq 3 >data; cat data", "rm data"),
        ("echo more >>in/a.txt", "echo more >>in/a.txt"),
        ("echo *", "mkdir __pycache__ .mypy_cache"),
        (
            "touch in/.simdwheel-output; ls -A in",
            "mkdir in/index; touch in/gate.json in/.index.lock",
        ),
        ("cat in/a.txt; chmod 600 in/a.txt; touch -c in/a.txt", "touch in/a.txt"),
        ("touch in/a.txt; date >in/a.txt; cat in/a.txt", "echo b >in/a.txt"),
        ("cat /proc/uptime /etc/mtab; head -c1 /dev/urandom >/dev/null", ":"),
        ("test ! -e made/x; mkdir new; touch new/x; mv new made", "rm -r made"),
    ],
)
def test_what_is_no_input(place, script, change):
    (place / "matrix.yaml").touch()
    assert after(change, place, inputs_of(place, script)) is None


@pytest.mark.parametrize(
    ("script", "change", "name"),
    [
        ("cat link/sub/../a.txt", "ln -sfn other link", "link"),
        ("env -C link/sub cat ../a.txt", "ln -sfn other link", "link"),
        ("test ! -e link/sub/../b.txt", "ln -sfn other link", "link"),
        ("env -C chain/sub true", "ln -sfn other link", "link"),
        ("./script", "ln -sfn /bin/true shell", "shell"),
        ("env -C link true; ln -sfn chain/sub own; env -C own true", "rm chain", "chain"),
    ],
)
def test_each_link_on_the_way_counts(place, script, change, name):
    write_tree(place, {"in/sub/x": "", "other/sub/x": "", "script": f"#!{place}/shell\n"})
    (place / "script").chmod(0o755)
    for link, target in {"link": "in", "chain": "link", "shell": "/bin/sh"}.items():
        (place / link).symlink_to(target)
    assert name in re.split(",? ", after(change, place, inputs_of(place, script)))


def test_the_loader_that_the_kernel_opens_counts(place):
    assert any("/ld-" in name for name in inputs_of(place, ":").files)


def test_a_later_stage_may_write_again_what_the_first_wrote_in_its_new_folder(place):
    script = "mkdir -p out; date +%N >out/result; cat out/result"
    first = stage(place, script)
    second = stage(place, script, first)
    second = stage(place, script, first, second)
    assert why_stale(first, Workspace(place), siblings=[second]) is None
    assert why_stale(second, Workspace(place), siblings=[first]) is None


@pytest.mark.parametrize("name", ["CCACHE_TEMPDIR", "CCACHE_DIR", "SCCACHE_DIR", "PIP_CACHE_DIR"])
def test_the_users_own_files_in_a_folder_that_a_tool_was_given(place, monkeypatch, name):
    monkeypatch.setenv(name, str(place))
    inputs = inputs_of(place, "cat in/a.txt")
    assert after("echo b >in/a.txt", place, inputs) == "in/a.txt changed"


@pytest.mark.parametrize(
    ("change", "is_stale"), [("mkdir -p a/b; touch a/b/c.py", True), ("mkdir a; touch a/b", False)]
)
def test_a_new_folder_counts_for_imports_if_it_holds_a_module(place, change, is_stale):
    inputs = inputs_of(place, f"test -e {IMPORT_SIGNAL.decode()}; echo *")
    assert bool(after(change, place, inputs)) == is_stale


@pytest.mark.parametrize(
    "script", ["sed -i s/a/aa/ in/a.txt", "test -e in/a.txt; date +%N >in/a.txt"]
)
def test_a_later_stage_may_rewrite_what_an_earlier_one_rewrote(place, script):
    first = inputs_of(place, script)
    shutil.rmtree(place.parent / "logs")
    second = inputs_of(place, script)
    assert why_stale(first, Workspace(place), siblings=[second]) is None
    (place / "in/a.txt").write_text("edited")
    assert why_stale(first, Workspace(place), siblings=[second]) == "in/a.txt changed"


def test_a_folder_of_the_users_that_is_named_like_our_temporary_ones(place):
    with tempfile.TemporaryDirectory(prefix="simdwheel-") as folder:
        inputs = inputs_of(place, f"test ! -e {folder}/a.txt")
        assert after(f"touch {folder}/a.txt", place, inputs) == f"{folder}/a.txt changed"


def test_the_users_own_files_in_the_cache_folder(place, monkeypatch):
    monkeypatch.setenv("SIMDWHEEL_CACHE", str(place))
    write_tree(place, {"builds/ours.txt": ""})
    inputs = inputs_of(place, "cat in/a.txt builds/ours.txt")
    assert after("echo b | tee in/a.txt >builds/ours.txt", place, inputs) == "in/a.txt changed"


@pytest.mark.parametrize(
    ("name", "is_an_input"),
    [
        *((name, True) for name in ("CCACHE_COMPILER", "CCACHE_PREFIX", "CCACHE_BASEDIR")),
        *((name, False) for name in ("CCACHE_MAXSIZE", "CCACHE_DIR", "CCACHE_REMOTE_STORAGE")),
    ],
)
def test_a_setting_of_ccache_counts_if_it_may_change_an_object(name, is_an_input, monkeypatch):
    monkeypatch.setenv(name, "1")
    assert name in variables.environment(variables.FOR_BUILDS)
    assert (name in variables.digests(variables.FOR_BUILDS)) == is_an_input


@pytest.mark.parametrize("folder", [".ccache", ".cache/ccache"])
def test_the_settings_in_ccaches_usual_folder_count_and_its_objects_do_not(
    place, monkeypatch, folder
):
    monkeypatch.setenv("HOME", str(place))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    write_tree(place / folder, {"ccache.conf": "", "a/object": ""})
    inputs = inputs_of(place, f"cat {folder}/ccache.conf {folder}/a/object")
    edit = f"echo '# New' | tee {folder}/ccache.conf >{folder}/a/object"
    assert after(edit, place, inputs) == f"{folder}/ccache.conf changed"


def test_a_log_that_a_stage_names_through_dots_is_its_own(place):
    inputs = inputs_of(place, "echo a >>in/../runs.log; echo b >>in/../runs.log")
    assert inputs.outputs == ("runs.log",)
    assert why_stale(inputs, Workspace(place)) is None


def test_a_file_whose_name_is_not_utf8(place):
    name = os.fsdecode(b"caf\xe9.txt")
    (place / name).touch()
    store.save(place.parent / "state.json", BuildState(inputs_of(place, "cat caf*")))
    inputs = store.load(place.parent / "state.json", BuildState).inputs
    assert "changed" in after("for name in caf*; do echo b >$name; done", place, inputs)


def test_a_static_program_and_its_threads(place):
    need("gcc")
    code = """
        #include <pthread.h>
        #include <stdio.h>
        void *work(void *name) { return fopen(name, "r"); }
        int main(void) { pthread_t t; pthread_create(&t, 0, work, "in/a.txt"); pthread_join(t, 0); }
    """
    write_tree(place, {"main.c": code})
    subprocess.run(["gcc", "-static", "-pthread", "main.c"], cwd=place, check=True)
    assert after("echo b >in/a.txt", place, inputs_of(place, "./a.out")) == "in/a.txt changed"


@pytest.mark.parametrize("afterwards", [":", "chmod 600 in/a.txt", "touch in/a.txt"])
@pytest.mark.parametrize("edit", ["echo edited >in/a.txt", "cp -p other/a.txt in/a.txt"])
def test_a_file_that_another_process_edits_during_the_stage(place, edit, afterwards):
    """The two files have one size and one time."""
    shutil.copystat(place / "in/a.txt", place / "other/a.txt")
    run(place, "cat in/a.txt")
    subprocess.run(["sh", "-ec", edit], cwd=place, check=True)
    assert why_stale(inputs_of(place, afterwards), Workspace(place)) == "in/a.txt changed"


OWN_WRITES = [
    "touch in/a.txt; cat in/a.txt",
    "cat in/a.txt; echo more >>in/a.txt",
    "sed -i s/a/b/ in/a.txt",
    "exec 3<>in/a.txt",  # It stays open.
    "rm in/a.txt; cat in/a.txt || seq 3 >in/a.txt",
]


@pytest.mark.parametrize("edit", [":", "echo edited >in/a.txt", "sed -i s/$/b/ in/a.txt"])
@pytest.mark.parametrize("afterwards", [":", "echo more >>in/a.txt"])
@pytest.mark.parametrize("script", OWN_WRITES)
def test_an_edit_during_a_run_is_not_taken_for_the_runs_own(place, script, afterwards, edit):
    # The tracer has caught up with the script once it has handled another write.
    waiting = f"{script}; : >/dev/null; echo ready; read go; {afterwards}"
    command = traced(["sh", "-c", waiting], place.parent / "logs")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=place, text=True, **pipes) as running:
        assert any(line.endswith("ready\n") for line in running.stdout)
        subprocess.run(["sh", "-ec", edit], cwd=place, check=True)
        running.communicate("go\n")
    reason = why_stale(inputs_of(place, ":"), Workspace(place))
    assert reason == (None if edit == ":" else "in/a.txt changed")


@pytest.mark.parametrize("has_untraced_runs", [False, True])
@pytest.mark.parametrize(
    ("script", "each_run_writes"),
    [
        ("touch in/a.txt; cat in/a.txt", False),
        ("cat in/new || seq 3 >in/new", False),
        ("cat in/a.txt; echo more >>in/a.txt", True),
    ],
)
def test_an_edit_after_the_last_traced_run(place, script, each_run_writes, has_untraced_runs):
    def reason_after(command):
        subprocess.run(["sh", "-c", command], cwd=place, capture_output=True)
        trace = FileTrace(place.parent / "logs", has_untraced_runs=has_untraced_runs)
        inputs = trace.added_to(Inputs(), [os.environ["PATH"]]).named_from(Workspace(place))
        return why_stale(inputs, Workspace(place))

    run(place, script)
    run(place, script)
    assert reason_after(script if has_untraced_runs else ":") is None
    is_stale = bool(reason_after("for name in in/*; do echo edited >>$name; done"))
    assert is_stale == (not (has_untraced_runs and each_run_writes))


def stage(place, script, *earlier):
    """The record of one more stage."""
    shutil.rmtree(place.parent / "logs", ignore_errors=True)
    return inputs_of(place, script).following(earlier, Workspace(place))


@pytest.mark.parametrize("script", ["touch in/a.txt; cat in/a.txt", "sed -i s/$/a/ in/a.txt"])
def test_a_later_stage_does_not_make_a_users_edit_pass(place, script):
    first = stage(place, script)
    second = stage(place, script, first)
    second = stage(place, script, first, second)
    assert why_stale(first, Workspace(place), siblings=[second]) is None
    (place / "in/a.txt").write_text("edited")
    second = stage(place, script, first, second)
    assert why_stale(first, Workspace(place), siblings=[second]) == "in/a.txt changed"


def test_a_later_stage_may_leave_a_hidden_file_in_a_listed_folder(place):
    (place / "matrix.yaml").touch()
    first, script = stage(place, "ls -A"), "cat .data || seq 3 >.data"
    second = stage(place, script, first)
    second = stage(place, script, first, second)  # This run only reads it.
    assert why_stale(first, Workspace(place), siblings=[second]) is None


@pytest.mark.parametrize(("script", "is_an_input"), [("test -f out", False), ("cat out", True)])
def test_the_file_that_simdwheel_prints_to_counts_only_if_it_is_read(place, script, is_an_input):
    usual = os.dup(1)
    with (place / "out").open("w") as file:
        os.dup2(file.fileno(), 1)
        try:
            inputs = inputs_of(place, script)
        finally:
            os.dup2(usual, 1)
            os.close(usual)
    assert ("out" in inputs.files) == is_an_input


def test_the_names_in_a_system_folder_count(place):
    assert "/usr/lib" in inputs_of(place, "ls /usr/lib").listings


COMMIT = "git add -A; git -c user.name=a -c user.email=a@example.com commit -qm a"


# Modes are not compared there, and a file that git does not track is not expected.
@pytest.mark.parametrize(
    ("script", "change"),
    [row[:2] for row in CHANGES if "mode" not in row[2] and row[1] != "rm deps/v"],
)
def test_each_change_of_a_tracked_file_counts_in_another_checkout_too(place, script, change):
    need("git")
    (place / "link").symlink_to("in")
    (place / "matrix.yaml").touch()
    subprocess.run(["sh", "-ec", f"git init -q; {COMMIT}"], cwd=place, check=True)
    inputs = inputs_of(place, f"cat unread.txt; {script}")
    subprocess.run(["cp", "-r", place, other := place.parent / "clone"], check=True)
    assert after(f"{change}; git add -A", other, inputs)


def test_another_checkout_has_its_own_logs_but_not_its_own_tracked_files(place):
    need("git")
    (place / "matrix.yaml").touch()
    subprocess.run(["sh", "-ec", f"git init -q; {COMMIT}; touch job-1.log"], cwd=place, check=True)
    inputs = inputs_of(place, "ls -A; cat other/a.txt; touch in/a.txt; cat in/a.txt")
    subprocess.run(["git", "clone", "-q", place, other := place.parent / "clone"], check=True)
    assert after("touch job-2.log .notes", other, inputs) is None
    assert after("git add job-2.log", other, inputs) == "job-2.log changed"
    (other / "in/a.txt").write_text("edited")
    assert "in/a.txt" in why_stale(inputs, Workspace(other))


@pytest.mark.parametrize("untracked", [".coverage", "generated.txt"])
def test_an_untracked_file_hides_no_other_name_from_another_checkout(place, untracked):
    need("git")
    script = f"git init -q; {COMMIT}; touch in/{untracked}"
    subprocess.run(["sh", "-ec", script], cwd=place, check=True)
    inputs = inputs_of(place, "grep -r a in")
    subprocess.run(["git", "clone", "-q", place, other := place.parent / "clone"], check=True)
    assert after(f"touch in/{untracked}", other, inputs) is None
    assert after("touch in/b.txt", other, inputs) == "the names in in/ changed"


def test_a_checkout_with_any_file_of_the_project_must_have_all(place):
    need("git")
    subprocess.run(["sh", "-ec", f"git init -q; {COMMIT}"], cwd=place, check=True)
    tests = inputs_of(place, "cat in/a.txt")
    build = Inputs().with_files([place / "other/a.txt"]).named_from(Workspace(place))
    subprocess.run(["git", "clone", "-q", place, other := place.parent / "clone"], check=True)
    shutil.rmtree(other / "in")
    assert why_stale(tests, Workspace(other), siblings=[build]) == "in/a.txt changed"
    shutil.rmtree(other / "other")
    assert why_stale(tests, Workspace(other), siblings=[build]) is None


@pytest.mark.parametrize(
    ("copy", "change", "name"),
    [
        ("git clone -q place clone", "echo c >../other/a.txt", "../other/a.txt"),
        ("git clone -q place clone", "rm ../other/a.txt", "../other/a.txt, the names in ../other/"),
        ("git clone -q place clone", "touch ../other/b.txt", "the names in ../other/"),
        ("cp -r place clone", "echo c >../other/a.txt", "{clone}/other/a.txt"),
    ],
)
def test_another_checkout_is_compared_above_the_matrix_too(place, copy, change, name):
    need("git")
    if copy.startswith("git"):
        subprocess.run(["sh", "-ec", f"git init -q; {COMMIT}"], cwd=place, check=True)
    run(place, "cd in; cat a.txt; grep -r b ../other")
    observed = FileTrace(place.parent / "logs").added_to(Inputs(), [os.environ["PATH"]])
    inputs = observed.named_from(Workspace(place / "in"))
    subprocess.run(["sh", "-ec", copy], cwd=place.parent, check=True)
    clone = place.parent / "clone"
    assert after(change, clone / "in", inputs) == f"{name.format(clone=clone)} changed"


@pytest.mark.parametrize("copy", ["git clone -q", "cp -r"])
def test_another_checkout_has_its_own_copy_of_a_source_beside_the_matrix(place, copy):
    need("git")
    if copy.startswith("git"):
        subprocess.run(["sh", "-ec", f"git init -q; {COMMIT}"], cwd=place, check=True)
    recorded = source.Source(str(place / "other"), (), source.listing(place / "other"))
    inputs = Inputs(sources=(recorded,)).named_from(Workspace(place / "in"))
    subprocess.run(["sh", "-ec", f"{copy} place clone"], cwd=place.parent, check=True)
    assert "other/a.txt" in after("echo c >../other/a.txt", place.parent / "clone/in", inputs)


@pytest.mark.parametrize(
    ("used", "change", "reason"),
    [
        (".git", "git tag v2", "refs/tags/v2 in git changed"),
        (".git", f"{COMMIT} --allow-empty", "HEAD in git changed"),
        (".git", "git tag -d v1", "refs/tags/v1 in git changed"),
        (".git", "git tag -d v1; git rev-parse HEAD >.git/shallow", None),
        (".git", "git switch -qc stable", "the branch in git changed"),
        (".git", "git switch -q --detach", None),
        (".git", "git rm -q --cached unread.txt", "the index in git changed"),
        ("in", "git tag v2", None),
    ],
)
def test_another_checkout_is_held_to_the_commit_that_a_build_asked_about(
    place, used, change, reason
):
    need("git")
    subprocess.run(["sh", "-ec", f"git init -q; {COMMIT}; git tag v1"], cwd=place, check=True)
    recorded = source.Source(".", (), source.listing(place), (used,), head=git.head(place))
    inputs = Inputs(sources=(recorded,)).named_from(Workspace(place))
    subprocess.run(["git", "clone", "-q", place, other := place.parent / "clone"], check=True)
    assert after(change, other, inputs) == reason


def test_a_shallow_clone_is_held_to_what_was_staged(place):
    need("git")
    staging = f"git init -q; {COMMIT}; git rm -q --cached unread.txt"
    subprocess.run(["sh", "-ec", staging], cwd=place, check=True)
    recorded = source.Source(".", (), source.listing(place), (".git",), head=git.head(place))
    inputs = Inputs(sources=(recorded,)).named_from(Workspace(place))
    other = place.parent / "clone"
    subprocess.run(["git", "clone", "-q", "--depth=1", place.as_uri(), other], check=True)
    assert why_stale(inputs, Workspace(other)) == "the index in git changed"


@pytest.mark.parametrize("others", ["in/a.txt", ""])
def test_another_checkout_must_have_the_submodules_that_were_used(place, others):
    need("git")
    add = "git -c protocol.file.allow=always submodule -q add ../library library"
    script = f"cp -r in ../library; (cd ../library; git init -q; {COMMIT}); git init -q; {add}"
    subprocess.run(["sh", "-ec", f"{script}; {COMMIT}"], cwd=place, check=True)
    inputs = inputs_of(place, f"cat {others} library/a.txt")
    subprocess.run(["git", "clone", "-q", place, other := place.parent / "clone"], check=True)
    assert why_stale(inputs, Workspace(other)) == "library/a.txt changed"
    shutil.copy(place / "library/a.txt", other / "library")
    assert why_stale(inputs, Workspace(other)) is None


def test_another_checkout_on_this_machine_sees_a_repository_move(place):
    need("git")
    subprocess.run(["sh", "-ec", f"git init -q; {COMMIT}"], cwd=place / "other", check=True)
    repository = git.Repository.as_it_is_now(str(place / "other"), "HEAD")
    inputs = Inputs(repositories=(repository,)).named_from(Workspace(place / "in"))
    (clone := place / "clone").mkdir()
    assert "HEAD of" in after(f"cd ../other; {COMMIT} --allow-empty", clone, inputs)


@pytest.mark.parametrize("copy", ["cp -a", "cp -r"])
@pytest.mark.parametrize("change", ["echo c >a.txt", "rm a.txt", "touch b.txt", "touch local.cfg"])
def test_a_copy_of_a_workspace_has_its_own_neighbours(place, copy, change):
    run(place, "cd in; cat a.txt; cat ../other/*.txt; test ! -e ../other/local.cfg")
    observed = FileTrace(place.parent / "logs").added_to(Inputs(), [os.environ["PATH"]])
    inputs = observed.named_from(Workspace(place / "in"))
    subprocess.run(["sh", "-ec", f"{copy} place clone"], cwd=place.parent, check=True)
    assert "clone/other/" in after(f"cd ../other; {change}", place.parent / "clone/in", inputs)


def test_a_link_out_of_a_clean_checkout_leaves_its_copy_clean(place):
    need("git")
    (place.parent / "outside.txt").write_text("a")
    script = f"ln -s ../outside.txt link; git init -q; {COMMIT}"
    subprocess.run(["sh", "-ec", script], cwd=place, check=True)
    source.copy(place, source.listing(place), copy := place.parent / "copy")
    assert not (copy / "link").is_symlink()
    assert subprocess.check_output(["git", "status", "--short"], cwd=copy) == b""


@pytest.mark.parametrize(
    "move",
    [
        "mv place moved",
        "touch place/*; mv place moved",
        "cp -a place moved; rm -r place",  # As `mv` does between two disks.
    ],
)
def test_a_folder_that_was_moved_is_no_other_checkout(place, move):
    need("git")
    subprocess.run(["sh", "-ec", f"git init -q; {COMMIT}; touch local.h"], cwd=place, check=True)
    inputs = inputs_of(place, "cat in/a.txt local.h")
    subprocess.run(["sh", "-ec", f"{move}; rm moved/local.h"], cwd=place.parent, check=True)
    assert why_stale(inputs, Workspace(place.parent / "moved")) == "local.h changed"


def test_a_stage_may_have_named_a_file_by_the_folders_old_path(place):
    inputs = inputs_of(place, f"cat {place}/in/a.txt")
    subprocess.run(["cp", "-a", place, copy := place.parent / "copy"], check=True)
    assert after(f"rm -r {place}", copy, inputs) == f"{place}, where it ran, changed"


def test_path_counts_by_what_it_finds(place, monkeypatch):
    inputs = inputs_of(place, "cat in/a.txt")
    monkeypatch.setenv("PATH", f"{place}/other:{os.environ['PATH']}")
    assert after("cp /bin/true other/cat", place, inputs) == "the cat on PATH changed"


@pytest.fixture
def tools(place, monkeypatch):
    """The first folder on PATH. It has one program, `gen`."""
    folder = write_tree(place.parent / "tools", {"gen": '#!/bin/sh\ncat "$0.conf" || :'})
    (folder / "gen").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    return folder


@pytest.mark.parametrize("script", ["gen", "command -v gen"])
def test_a_program_that_left_path(place, tools, monkeypatch, script):
    inputs = inputs_of(place, script)
    monkeypatch.setenv("PATH", os.environ["PATH"].partition(os.pathsep)[2])
    assert why_stale(inputs, Workspace(place)) == "the gen on PATH changed"


def test_a_script_that_path_now_reaches_through_a_link(place, tools, monkeypatch):
    inputs = inputs_of(place, "gen")
    monkeypatch.setenv("PATH", f"{place}/other", prepend=os.pathsep)
    assert after(f"ln -s {tools}/gen other", place, inputs) == "the gen on PATH changed"


@pytest.mark.parametrize(
    ("file", "is_stale"),
    [
        ("lib/cmake/Foo/FooConfig.cmake", True),
        ("share/foo-1.0/cmake/foo-config.cmake", True),
        ("lib/cmake/Bar/BarConfig.cmake", False),
    ],
)
def test_path_counts_by_the_packages_that_cmake_finds(place, monkeypatch, file, is_stale):
    need("cmake")
    write_tree(place, {"in/find.cmake": "find_package(Foo CONFIG QUIET)"})
    inputs = inputs_of(place, "cmake -P in/find.cmake")
    prefix = write_tree(place.parent / "prefix", {file: "", "bin/tool": ""})
    monkeypatch.setenv("PATH", f"{prefix}/bin", prepend=os.pathsep)
    expected = "the CMake package Foo that PATH leads to changed" if is_stale else None
    assert why_stale(inputs, Workspace(place)) == expected


@pytest.mark.parametrize("stage", [variables.FOR_BUILDS, variables.FOR_RUNS])
def test_the_users_cache_folder_may_hold_data(stage, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "/data")
    assert "XDG_CACHE_HOME" in variables.digests(stage)


def test_a_file_that_a_program_seeks_beside_itself(place, tools):
    assert "gen.conf" in after(f"touch {tools}/gen.conf", place, inputs_of(place, "gen"))


def test_path_counts_by_what_lies_behind_a_compiler_caches_link(place, tools, monkeypatch):
    inputs = inputs_of(place, "gen")
    shutil.copy(tools / "gen", place / "ccache")
    (place / "in/gen").symlink_to(place / "ccache")
    monkeypatch.setenv("PATH", f"{place}/in:{place}/other", prepend=os.pathsep)
    assert after(f"cp {tools}/gen other", place, inputs) == "the gen on PATH changed"


def test_a_build_looks_up_only_the_names_that_get_past_its_own_folders(place, tools):
    """A shim stands for what PATH gave, and a program of the build's environment does not."""
    for name in ("shims/cc", "env/python"):
        (place / name).parent.mkdir()
        shutil.copy("/bin/true", place / name)
    assert run(place, f"PATH={place}/shims:{place}/env:$PATH; cc; python; gen").returncode == 0
    search = Search((os.environ["PATH"],), f"{place}/env", {f"{place}/shims/cc"})
    programs = FileTrace(place.parent / "logs").added_to(Inputs(), search).programs
    assert programs.keys() == {"cc", "gen", "cat"}


def test_path_counts_by_what_a_build_seeks_beside_its_folders(place, monkeypatch):
    (place / "shims/bin").mkdir(parents=True)
    seek = 'IFS=:; for folder in $PATH; do cat "$folder/../share/foo.h" && break; done; true'
    assert run(place, f"PATH={place}/shims/bin:$PATH; {seek}").returncode == 0
    search = Search((os.environ["PATH"],), front_prefix=f"{place}/shims")
    inputs = FileTrace(place.parent / "logs").added_to(Inputs(), search)
    inputs = inputs.named_from(Workspace(place))
    prefix = write_tree(place.parent / "prefix", {"share/bar.h": "", "bin/tool": ""})
    monkeypatch.setenv("PATH", f"{prefix}/bin", prepend=os.pathsep)
    assert after(f"touch {prefix}/share/foo.h", place, inputs) == (
        "the ../share/foo.h on PATH changed"
    )


def test_path_counts_by_a_folder_that_a_build_seeks_beside_it(place, monkeypatch):
    (place / "shims/bin").mkdir(parents=True)
    seek = 'IFS=:; for folder in $PATH; do ls "$folder/../share/kernels"; done; true'
    assert run(place, f"PATH={place}/shims/bin:$PATH; {seek}").returncode == 0
    search = Search((os.environ["PATH"],), front_prefix=f"{place}/shims")
    inputs = FileTrace(place.parent / "logs").added_to(Inputs(), search)
    prefix = write_tree(place.parent / "prefix", {"bin/tool": ""})
    monkeypatch.setenv("PATH", f"{prefix}/bin", prepend=os.pathsep)
    reason = after(f"mkdir -p {prefix}/share/kernels", place, inputs.named_from(Workspace(place)))
    assert reason == "the ../share/kernels on PATH changed"


def test_path_counts_by_the_program_that_a_wrapper_runs_next(place, monkeypatch):
    scripts = {"wrap": "PATH=${PATH#*:} exec gen", "one": "echo 1", "two": "echo 2"}
    for folder, script in scripts.items():
        (write_tree(place / folder, {"gen": f"#!/bin/sh\n{script}"}) / "gen").chmod(0o755)
    usual = os.environ["PATH"]
    monkeypatch.setenv("PATH", f"{place}/wrap:{place}/one:{usual}")
    inputs = inputs_of(place, "gen")
    monkeypatch.setenv("PATH", f"{place}/wrap:{place}/two:{usual}")
    assert why_stale(inputs, Workspace(place)) == "the gen on PATH changed"


def test_the_python_that_a_version_stands_for(place, tools, monkeypatch):
    def install(folder):
        answers = f"case $2 in *executable*) echo {folder}/real;; *) echo 3.99;; esac"
        (write_tree(folder, {"python3.99": f"#!/bin/sh\n{answers}"}) / "python3.99").chmod(0o755)
        monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)

    install(tools)
    inputs = Inputs().with_python("3.99").named_from(Workspace(place))
    assert why_stale(inputs, Workspace(place)) is None
    install(place / "other")
    assert why_stale(inputs, Workspace(place)) == "the interpreter for Python 3.99 changed"


@pytest.mark.parametrize(
    ("script", "change", "is_stale"),
    [
        ("git rev-parse --abbrev-ref HEAD", "git checkout -qb release", True),
        ("git describe --always", "git tag v2", True),
        ("git config remote.origin.url || :", "git remote add origin ../x", True),
        ("git rev-parse stable", "git branch -f stable HEAD", True),
        ("cat .git/refs/heads/stable", "git branch -f stable HEAD", True),
        ("cat .git/packed-refs || :", "git branch -f stable HEAD; git pack-refs --all", True),
        ("git rev-list --count HEAD", "git rev-parse HEAD >.git/shallow", True),
        ("git status --porcelain", "echo scratch >>.git/info/exclude", True),
        ("git archive HEAD >/dev/null", "echo 'new export-ignore' >.git/info/attributes", True),
        ("git status; git log; git describe --always --dirty", "git fetch -q .; git gc -q", False),
        ("git branch --contains", "git branch other", True),
        ("git log -1 --format=%D", "git update-ref refs/remotes/origin/main HEAD", True),
        ("git rev-parse --abbrev-ref @{u} || :", "git branch -qu stable", True),
        ("git describe --always --dirty", "git update-index --assume-unchanged new", True),
        ("git describe --always", "git config branch.stable.remote origin", False),
        ("git rev-list HEAD --not --remotes", "git update-ref refs/remotes/o/main HEAD", True),
        ("git describe --all", "git branch -m stable renamed", True),
        ("git describe --always", "git branch -f stable HEAD; git gc -q; git status", False),
    ],
)
def test_what_a_build_learns_from_git(place, script, change, is_stale):
    need("git")
    history = f"git init -q; {COMMIT}; git branch stable; touch new; {COMMIT}"
    subprocess.run(["sh", "-ec", history], cwd=place, check=True)
    recorded = source.Source(str(place), (), source.listing(place))
    source.copy(place, recorded.files, tree := place.parent.resolve() / "tree")
    assert run(tree, script).returncode == 0
    narrowed = FileTrace(place.parent / "logs").narrowed(recorded, tree)
    inputs = Inputs(sources=(narrowed,)).named_from(Workspace(place))
    assert bool(after(change, place, inputs)) == is_stale


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("sh -c 'seq 3 >whole'; sh -c '{ seq 3; false; } >half'", {"half": True}),
        ("seq 3 >whole; exec 3>half; seq 3; kill -KILL $$", {"half": True}),
        (f'{sys.executable} -c \'with open("half", "w"): 1 / 0\'', {"half": True}),
        ("{ seq 3; false; } >unread.txt", {"unread.txt": False}),
        ("seq 3 >whole; sleep 0; { seq 3; false; } >>log", {}),
        ("sh -c 'false >again'; seq 3 >again", {}),
    ],
)
def test_the_files_that_a_command_left_half_written(place, script, expected):
    run(place, script)
    found = FileTrace(place.parent / "logs").unfinished_files()
    assert {path.name: is_new for path, is_new in found.items()} == expected


def test_the_command_ends_as_it_would_untraced(place):
    assert run(place, "exit 7").returncode == 7
    assert run(place, "kill -ILL $$").returncode == -signal.SIGILL
    assert run(place, "yes | head -1").stderr == ""


def test_a_server_that_the_command_started_ends_with_it(place):
    script = "setsid sh -c 'echo $$ >pid; exec sleep 600' & until [ -s pid ]; do :; done"
    assert run(place, script).returncode == 0
    status = Path("/proc", (place / "pid").read_text().strip(), "status")
    assert not status.exists() or "zombie" in status.read_text()


def test_it_needs_no_privilege(place):
    need("setpriv")
    bare = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    inputs = inputs_of(place, "cat in/a.txt", bare)
    assert (inputs.unobserved, "in/a.txt" in inputs.files) == (None, True)


def test_a_stage_that_cannot_be_traced_runs_and_is_not_reused(place):
    """A process has one tracer at most, so a second one is refused."""
    inputs = inputs_of(place, "cat in/a.txt", traced([], place.parent / "outer"))
    reason = why_stale(inputs, Workspace(place), action="")
    assert reason == "its files were not observed, as this system does not allow ptrace"


@pytest.mark.parametrize(
    ("script", "change", "names"),
    [
        ("cat in/a.txt", "echo b >unread.txt; touch new.txt in/new.txt", []),
        ("cat in/a.txt", "rm -r in other", ["in", "in/a.txt"]),
        ("echo *", "touch new.txt .hidden in/new.txt", [".hidden", "new.txt"]),
        ("echo .patches/*", "touch .patches/new", [".patches/new"]),
        ("test ! -e gen/deep/x.h", "mkdir -p gen/deep; touch gen/deep/x.h", ["gen"]),
        ("mv in moved; cat moved/a.txt", "echo b >in/a.txt", ["in/a.txt"]),
    ],
)
def test_a_source_counts_as_far_as_its_copy_was_used(place, script, change, names):
    (place / ".patches").mkdir()
    recorded = source.Source(str(place), (), source.listing(place))
    source.copy(place, recorded.files, tree := place.parent.resolve() / "tree")
    assert run(tree, script).returncode == 0
    narrowed = FileTrace(place.parent / "logs").narrowed(recorded, tree)
    subprocess.run(["sh", "-ec", change], cwd=place, check=True)
    assert narrowed.differences(source.listing(place)) == names


@pytest.mark.parametrize("folder", ["../linked", "library"], ids=["a worktree", "a submodule"])
def test_git_works_in_the_copy_where_a_submodule_points_out_of_it(place, folder):
    need("git")
    submodule = "git -c protocol.file.allow=always submodule -q"
    script = f"""cp -r in ../library; (cd ../library; git init -q; {COMMIT})
        git init -q; {submodule} add ../library library; {COMMIT}
        git worktree add -q ../linked; cd ../linked; {submodule} update --init"""
    subprocess.run(["sh", "-ec", script], cwd=place, check=True)
    copy = place.parent / "deep/down/copy"
    source.copy(place / folder, source.listing(place / folder), copy)

    def described(checkout):
        return subprocess.check_output(["git", "describe", "--always", "--dirty"], cwd=checkout)

    assert described(copy) == described(place / folder)
