"""Once any input has changed, the gate refuses the old evidence, and a release makes it anew."""

import shutil
import subprocess
from pathlib import Path

import pytest

import simdwheel as api
from tests.sample import FILES, checks, not_passed, write_sample, write_with_script
from tests.support import need, need_level, simdwheel, simdwheel_json, write_tree
from tests.verify.fixtures import wheel

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A release that has passed, and a copy to restore it from."""
    need("qemu-x86_64")
    need_level("avx2")
    place = write_with_script(tmp_path_factory.mktemp("project"))
    result = simdwheel("release", cwd=place)
    assert result.returncode == 0, result.stdout
    return place, shutil.copytree(place, tmp_path_factory.mktemp("kept") / "copy", symlinks=True)


@pytest.fixture
def project(first):
    """Always in one folder, so that each case builds only what it changes."""
    place, kept = first
    # The folder itself stays, as evidence knows it from a copy by its inode.
    for path in place.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    shutil.copytree(kept, place, symlinks=True, dirs_exist_ok=True)
    assert api.gate(place / "dist", matrix=place / "matrix.yaml").exit_code == 0
    return place


def run(command, folder, *args, **options):
    return simdwheel_json(command, *args, cwd=folder, **options)


def check_out(folder, target):
    """A copy whose files have new times, as those of a checkout or a download do."""
    subprocess.run(["cp", "-R", folder, target], check=True)
    return target


def test_a_file_that_the_workload_imports_and_then_an_ad_hoc_bench(project):
    (project / "helper.py").write_text("def of(sample): return sample.LANES")
    status, report = run("gate", project)
    assert (status, "helper.py changed" in checks(report, "avx2")["results"]["message"]) == (
        4,
        True,
    )
    status, report = run("release", project)
    assert (status, not_passed(report, "avx2")["results"]) == (4, "unverified")

    other = ("--command", "python -c 'import sample; print(sample.LANES)'", "--metric", r"(\d+)")
    assert run("bench", project, "--variant", "avx2", *other, "--better", "higher")[0] == 0
    assert run("gate", project) == (status, report)


def test_a_new_smoke_test_where_qemu_is_absent(project, tmp_path):
    for tool in Path(shutil.which("gcc")).parent.iterdir():
        if not tool.name.startswith("qemu"):
            (tmp_path / tool.name).symlink_to(tool)
    write_with_script(
        project, more="smoke_test: import sample; assert 0", policy="{require_emulation: true}"
    )
    status, report = run("release", project, env={"PATH": str(tmp_path)})
    assert (status, not_passed(report, "sse2")) == (4, {"emulation": "unverified"})


def test_a_failed_install_is_not_a_skip(project):
    write_with_script(project, more="requires: absent-package==1")
    status, report = run("release", project, env={"PIP_NO_INDEX": "1"})
    assert (status, not_passed(report, "sse2")) == (4, {"emulation": "unverified"})
    assert "absent-package" in checks(report, "sse2")["emulation"]["message"]


def test_a_rebuild_that_stops_leaves_nothing_that_passes(project):
    write_with_script(project, more="patches: absent.patch")
    assert simdwheel("release", cwd=project).returncode == 2
    write_with_script(project)
    assert run("gate", project)[0] == 4
    assert simdwheel("pick", cwd=project).returncode != 0
    assert not (project / "dist/gate.json").exists()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("avx2: ", "avx2: {level: sse4}"),
        ("avx2: ", "avx2: {flags: -O1}"),
        ("  sample:", "  other:"),
    ],
)
def test_evidence_that_contradicts_the_matrix(project, old, new):
    (project / "matrix.yaml").write_text((project / "matrix.yaml").read_text().replace(old, new))
    status, report = run("gate", project)
    assert (status, not_passed(report, "avx2")) == (4, {"evidence": "unverified"})


def test_variants_from_two_sources_do_not_make_a_release(project, tmp_path):
    write_with_script(project, {"top.c": FILES["top.c"] + "int more;\n"})
    assert run("build", project, "avx2", "--no-bench")[0] == 0
    shutil.copytree(project / "dist/sample", tmp_path / "dist")
    status, report = run("gate", tmp_path)
    assert (status, "differ in top.c" in checks(report, "avx2")["evidence"]["message"]) == (4, True)


def test_a_checkout_beside_the_workload_is_not_the_wheel(project):
    write_tree(project, {"sample/__init__.py": "ANSWER, LANES = 1, 1"})
    assert run("gate", project)[0] == 4
    status, report = run("release", project)
    assert status == 4
    assert "in place of the wheel's sample" in checks(report, "avx2")["speedup"]["message"]


def test_a_workload_that_loads_none_of_the_wheel(project):
    (project / "work.py").write_text("print('lanes 4 answer 1')")
    status, report = run("release", project)
    assert (status, "no binary" in checks(report, "avx2")["speedup"]["message"]) == (4, True)


def test_a_library_outside_the_wheel_is_named_and_audited(tmp_path):
    need_level("avx2")
    write_tree(tmp_path, {"dep.c": "int dep(int a) { return a * 1.5f; }"})
    compile_it = "gcc -O2 -march=haswell -shared -fPIC dep.c -o libdep.so"
    subprocess.run(compile_it.split(), cwd=tmp_path, check=True)
    files = {
        "Makefile": FILES["Makefile"].replace("$^", f"$^ -L{tmp_path} -ldep -Wl,-rpath,{tmp_path}"),
        "top.c": FILES["top.c"] + "int dep(int); int later(int a) { return dep(a); }\n",
    }
    status, report = run("release", write_sample(tmp_path, files, policy="{variants: sse2}"))
    assert (status, not_passed(report, "sse2")) == (1, {"level": "failed"})
    assert "libdep.so" in checks(report, "sse2")["level"]["message"]


def test_emulation_runs_a_step_of_the_workload(tmp_path):
    """The instruction is made at run time, so that no audit can see it."""
    need("qemu-x86_64")
    need_level("avx2")
    late = """
        import ctypes, mmap, sample
        page = mmap.mmap(-1, 4096, prot=7)
        page.write(bytes.fromhex("c5f877 c3"))  # vzeroupper; ret
        ctypes.CFUNCTYPE(None)(ctypes.addressof(ctypes.c_char.from_buffer(page)))()
    """
    write_tree(write_with_script(tmp_path, policy="{variants: sse2}"), {"work.py": late})
    status, report = run("release", tmp_path)
    assert (status, not_passed(report, "sse2")) == (1, {"emulation": "failed"})


def test_each_input_of_the_compiler_starts_a_build_and_nothing_else_does(tmp_path):
    write_sample(
        tmp_path, {"top.c": '#include "linked.h"\n' + FILES["top.c"]}, more="pass_env: OWN"
    )
    write_tree(tmp_path, {"outside.h": ""})
    (tmp_path / "project/linked.h").symlink_to(tmp_path / "outside.h")

    def builds(**env):
        result = simdwheel("build", "sse2", cwd=tmp_path, env=env)
        assert result.returncode == 0, result.stdout
        return "is up to date" not in result.stderr

    assert builds()
    assert not builds(UNRELATED="1")
    (tmp_path / "outside.h").write_text("#define CHANGED\n")
    assert builds()
    (tmp_path / "project/sample.py").chmod(0o755)
    assert builds()
    assert builds(OWN="-O1")  # Only its Makefile names this variable.
    assert builds(OWN="-O1", CPATH="/nowhere")


def test_headers_scripts_and_variables_that_only_the_build_names(tmp_path):
    flags = f" -I{tmp_path}/ext -isystem{tmp_path}/sys @{tmp_path}/more.rsp $(X) -c"
    makefile = "include Make.inc\n" + FILES["Makefile"].replace(" -c", flags)
    files = {"Makefile": makefile, "Make.inc": "X = $(ARCH)"}
    more = f"prepare: sh {tmp_path}/first.sh; cp {tmp_path}/some/*.txt .\n"
    included = ["far.h", "a.inl", "a.h", "link/a.h", "Core", "part.c"]
    files["top.c"] = "".join(f"#include <{name}>\n" for name in included) + FILES["top.c"]
    more += f"    env: {{CPATH: {tmp_path}/env}}\n    pass_env: ARCH"
    write_sample(tmp_path, files, more=more)
    names = ["ext/far.h", "first.sh", "sys/a.inl", "more.rsp", "some/a.txt", "env/a.h", "real/a.h"]
    names += ["ext/Core", "ext/part.c"]
    write_tree(tmp_path, dict.fromkeys(names, ""))
    (tmp_path / "ext/link").symlink_to(tmp_path / "real")

    def builds(**env):
        return "is up to date" not in simdwheel("build", "sse2", cwd=tmp_path, env=env).stderr

    assert (builds(), builds()) == (True, False)
    for name in names:
        (tmp_path / name).write_text("\n")
        report = api.gate(tmp_path / "dist", matrix=tmp_path / "matrix.yaml")
        assert f"{name} changed" in str(report), name
        (tmp_path / name).write_text("")
    (tmp_path / "more.rsp").write_text("\n")
    assert builds()
    assert builds(ARCH="-O1")


def test_a_new_source_file_and_the_users_own_samples(project):
    write_tree(project, {"project/new.c": "", "dist/sample/sse2/samples/mine.log": ""})
    status, report = run("gate", project)
    assert (status, "project/new.c changed" in str(report)) == (4, True)
    assert simdwheel("build", "sse2", cwd=project).returncode == 0
    assert (project / "dist/sample/sse2/samples/mine.log").exists()


READER = """
    import glob, os, sqlite3, subprocess
    from contextlib import suppress
    def of(sample):
        sqlite3.connect("cases.db").execute("select 1")
        open("both.txt", "r+").read(), glob.glob("data/*"), subprocess.run(["cat", "piped.txt"])
        os.system("cat shell.txt"), subprocess.run(["cat", "near.txt"], cwd="checks")
        with open("changing.txt", "r+") as file:
            file.write(file.read() + "more")
        with suppress(OSError):
            open("optional.txt")
        return sample.ANSWER
"""


def test_each_way_in_which_a_workload_or_a_smoke_test_reads(project):
    names = ["cases.db", "both.txt", "piped.txt", "checks/mine.py", "shell.txt", "checks/near.txt"]
    smoke_test = f"smoke_test: import sys, sample; sys.path += ['{project}/checks']; import mine"
    write_with_script(project, more=smoke_test)
    write_tree(
        project, dict.fromkeys([*names, "changing.txt", "data/1"], "") | {"helper.py": READER}
    )
    assert run("release", project)[0] == 0
    as_it_was_left = (project / "changing.txt").read_text()
    (project / "changing.txt").write_text("edited")
    assert "changing.txt changed" in str(run("gate", project)[1])
    (project / "changing.txt").write_text(as_it_was_left)
    for name in (*names, "data/2", "optional.txt"):
        (project / name).write_text("\n")
        assert api.gate(project / "dist", matrix=project / "matrix.yaml").exit_code == 4, name
        (project / name).write_text("") if name in names else (project / name).unlink()
    assert run("gate", project)[0] == 0


def test_built_wheels_that_are_older_than_the_source_are_not_released(project):
    (project / "project/top.c").write_text("#error")
    status, report = run("release", project, "--built")
    assert (status, not_passed(report, "sse2")) == (4, {"evidence": "unverified"})
    assert simdwheel("release", "--built", "--import-guard", cwd=project).returncode == 2


def test_a_folder_that_holds_another_variant_is_not_taken_as_built(project):
    shutil.rmtree(project / "dist/sample/sse2")
    shutil.copytree(project / "dist/sample/avx2", project / "dist/sample/sse2")
    result = simdwheel("release", "--built", cwd=project)
    assert (result.returncode, "holds a build of avx2" in result.stderr) == (4, True)


def test_a_release_with_another_workload_does_not_answer_for_the_matrix(project):
    (project / "quick.py").write_text("import sample\ndef run(): return sample.ANSWER")
    report = run("release", project, "--workload", "quick.py", "--pairs", "2")[1]
    assert "another workload" in checks(report, "sse2")["workload"]["message"]
    status, report = run("gate", project)
    assert (status, not_passed(report, "sse2")) == (4, {"emulation": "unverified"})
    assert "on the command line changed" in checks(report, "avx2")["results"]["message"]


def test_the_gate_names_a_source_that_stood_in_for_the_matrixs(project):
    assert "source" not in checks(run("gate", project)[1], "sse2")
    shutil.copytree(project / "project", project / "other")
    run("build", project, "sse2", "--no-bench", "--project", "sample", "--source", "other")
    assert "other, in place of" in checks(run("gate", project)[1], "sse2")["source"]["message"]


def test_the_table_names_a_minimum_that_an_option_lowered(project):
    result = simdwheel("release", "--min-speedup", "1.1", cwd=project)
    assert (result.returncode, "passed; skipped minimum" in result.stdout) == (0, True)


def test_the_gate_names_an_option_that_the_matrix_lacks(project):
    run("build", project, "sse2", "--no-bench", "--option", "fast=off")
    assert "--option fast" in checks(run("gate", project)[1], "sse2")["options"]["message"]


def test_the_gate_names_an_option_that_changed_how_the_wheel_was_finished(project):
    run("build", project, "sse2", "--no-bench", "--import-guard")
    assert "--import-guard" in checks(run("gate", project)[1], "sse2")["settings"]["message"]


def test_a_comparison_depends_on_its_memory_limit(project):
    matrix = project / "matrix.yaml"
    matrix.write_text(matrix.read_text().replace("pairs: 6", "pairs: 6, memory: 1MB"))
    assert not_passed(run("gate", project)[1], "avx2")["speedup"] == "unverified"


def test_gate_and_release_agree_on_the_pairs_that_a_comparison_needs(project):
    matrix = project / "matrix.yaml"
    text = matrix.read_text()
    for pairs, is_enough in ((4, True), (7, False)):
        matrix.write_text(text.replace("pairs: 6", f"pairs: {pairs}"))
        assert run("gate", project)[0] == (0 if is_enough else 4)
        result = simdwheel("release", cwd=project)
        assert (result.returncode, "Trying" not in result.stderr) == (0, is_enough)
        assert run("gate", project)[0] == 0


def test_a_build_depends_on_its_containers_network(project):
    matrix = project / "matrix.yaml"
    matrix.write_text(matrix.read_text().replace("cache: none", "cache: none, network: host"))
    assert not_passed(run("gate", project)[1], "sse2") == {"evidence": "unverified"}


def test_a_renamed_project_still_checks_its_variables(project):
    moved = project.rename(project.with_name("moved"))
    try:
        assert "where it ran" in str(run("gate", moved)[1])
        assert "$CFLAGS changed" in str(run("gate", moved, env={"CFLAGS": "-O1"})[1])
    finally:
        moved.rename(project)


KEEPS_HIDDEN_STATE = """
    import pathlib
    def of(sample):
        state = pathlib.Path(".state")
        state.write_text(state.read_text() + "+" if state.exists() else "")
        list(pathlib.Path().glob("*.log"))
        return sample.ANSWER
"""


def test_a_workload_that_keeps_hidden_state_and_looks_for_logs(project):
    write_tree(project, {"helper.py": KEEPS_HIDDEN_STATE})
    assert run("release", project)[0] == 0
    assert run("release", project, "--pairs", "7")[0] == 0  # The comparison alone runs again.
    as_it_was_left = (project / ".state").read_text()
    assert run("release", project)[0] == 0
    assert (project / ".state").read_text() == as_it_was_left
    assert run("gate", project, "--index", "site")[0] == 0
    assert run("gate", project)[0] == 0
    write_tree(project, {"new.log": ""})
    assert "new.log changed" in str(run("gate", project)[1])
    write_tree(project, {".state": "edited"})
    assert ".state" in str(run("gate", project)[1])


def test_an_outside_header_that_each_variants_build_touches(tmp_path):
    need_level("avx2")
    header = write_tree(tmp_path, {"local.h": "// 1"}) / "local.h"
    files = {"top.c": f'#include "{header}"\n' + FILES["top.c"]}
    write_sample(tmp_path, files, more=f"prepare: touch {header}")

    def builds(*variants):
        return simdwheel("build", *variants, "--no-bench", cwd=tmp_path).stderr.count("Building")

    assert [builds("sse2"), builds("avx2"), builds("sse2")] == [1, 1, 0]
    header.write_text("// 2")
    assert [builds("sse2"), builds("avx2")] == [1, 1]


@pytest.mark.parametrize("change", ["touch setup.cfg", "rm top.c", "rm -r inner"])
def test_another_checkout_with_other_files(change, project, tmp_path):
    other = check_out(project, tmp_path / "other")
    assert run("gate", other)[0] == 0
    subprocess.run(change, shell=True, cwd=other / "project", check=True)
    assert (run("gate", other)[0], run("release", other, "--built")[0]) == (4, 4)


def test_another_checkout_may_lack_what_git_does_not_track(tmp_path):
    """A submodule, for one, or what an earlier step of the job made."""
    need("git", "qemu-x86_64")
    first = write_sample(tmp_path / "first", policy="{variants: sse2}")
    git = "git init -q; git add matrix.yaml project ':!project/inner'"
    subprocess.run(["sh", "-ec", git], cwd=first, check=True)
    assert run("build", first, "sse2")[0] == 0
    other = check_out(first, tmp_path / "other")
    shutil.rmtree(other / "project/inner")
    (other / "project/.left-by-this-job").touch()
    assert run("release", other, "--built")[0] == 0
    (other / "project/top.c").unlink()
    assert "project/top.c changed" in str(run("gate", other)[1])


def test_a_release_is_not_its_own_previous_one(project):
    write_with_script(project, policy="{previous: dist}")
    assert not_passed(run("gate", project)[1], "sse2") == {"history": "unverified"}
    assert simdwheel("release", cwd=project).returncode == 2


def test_a_local_package_that_the_emulation_requires(project):
    dependency = wheel(project, {"far.py": ""}, name="far", tag="py3-none-any")
    write_with_script(project, more=f"requires: {dependency}")
    assert run("release", project)[0] == 0
    wheel(project, {"far.py": "x = 1"}, name="far", tag="py3-none-any")
    assert not_passed(run("gate", project)[1], "sse2") == {"emulation": "unverified"}


def test_a_new_file_in_a_listed_folder_counts_unless_it_is_a_report(project):
    def status():
        return api.gate(project / "dist", matrix=project / "matrix.yaml").exit_code

    write_tree(project / "project", {"junit.xml": "", "release.log": ""})
    assert status() == 0
    folder = next(Path(it).parts[0] for it in FILES if "/" in it)
    write_tree(project / "project", {f"{folder}/models/new.json": "{}"})
    assert status() == 4


def test_a_source_that_is_edited_during_its_release(project):
    source = project / "project/top.c"
    write_with_script(project, more=f"smoke_test: open({str(source)!r}, 'a').write('//')")
    status, report = run("release", project)
    assert (status, not_passed(report, "sse2")["evidence"]) == (4, "unverified")


def test_a_file_that_is_opened_within_an_open_folder(project):
    write_tree(project, {"tables/n.txt": "1"})
    opens = f"os.open('n.txt', 0, dir_fd=os.open({str(project / 'tables')!r}, 0))"
    write_with_script(project, more=f"smoke_test: import os, sample; {opens}")
    assert run("release", project)[0] == 0
    write_tree(project, {"tables/n.txt": "2"})
    assert run("gate", project)[0] == 4


def test_the_files_of_an_extra_source_count(tmp_path):
    write_sample(tmp_path, more="prepare: cat tables/*")
    matrix = tmp_path / "matrix.yaml"
    both = "source: {path: project, extra: {tables: tables}}"
    matrix.write_text(matrix.read_text().replace("source: project", both))
    write_tree(tmp_path, {"tables/n.txt": "1"})
    assert simdwheel("build", "sse2", cwd=tmp_path).returncode == 0
    for name in ("n.txt", "new.txt"):
        write_tree(tmp_path, {f"tables/{name}": "2"})
        assert f"{name} changed" in str(api.gate(tmp_path / "dist", matrix=matrix))


def test_the_gate_finds_the_source_from_another_folder(project):
    assert run("gate", project.parent, project / "dist")[0] == 0
    (project / "project/top.c").write_text("#error")
    assert run("gate", project.parent, project / "dist")[0] == 4
