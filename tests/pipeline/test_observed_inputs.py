"""Inputs that no compiler call names: those of `prepare`, of a child process, and of pip."""

import re
import subprocess
import sys
from textwrap import dedent

import pytest

from tests.sample import FILES, checks, not_passed, write_sample
from tests.support import need, simdwheel, simdwheel_json, write_tree
from tests.verify.fixtures import wheel

ONE = "{variants: [sse2]}"


@pytest.mark.slow
def test_a_variable_is_withheld_and_named_or_else_passed_and_recorded(tmp_path):
    makefile = FILES["inner/Makefile"].replace("$(OWN)", "$(PIPELINE_DEPTH)")
    write_sample(tmp_path, {"inner/Makefile": makefile}, policy=ONE)
    breaking = {"cwd": tmp_path, "env": {"PIPELINE_DEPTH": "-fno-such-flag"}}
    result = simdwheel("build", "sse2", **breaking)
    assert result.returncode == 0
    assert re.search("Withheld from builds: .*PIPELINE_DEPTH.*pass_env", result.stderr)
    assert simdwheel("build", "sse2", "--pass-env", "PIPELINE_*", **breaking).returncode == 5

    env = {"PIPELINE_DEPTH": "-O1"}
    write_sample(tmp_path, {"inner/Makefile": makefile}, policy=ONE, more="pass_env: PIPELINE_*")
    assert simdwheel("release", cwd=tmp_path, env=env).returncode == 0
    assert simdwheel("gate", cwd=tmp_path, env=env).returncode == 0
    result = simdwheel("gate", **breaking)
    assert (result.returncode, "$PIPELINE_DEPTH changed" in result.stdout) == (4, True)


@pytest.mark.slow
def test_a_release_that_was_not_observed_needs_a_waiver_and_is_never_reused(tmp_path):
    matrix = write_sample(tmp_path, policy=ONE) / "matrix.yaml"
    matrix.write_text(matrix.read_text().replace("cache: none", "cache: none, observe: false"))
    status, report = simdwheel_json("release", cwd=tmp_path)
    assert (status, not_passed(report, "sse2")) == (4, {"inputs": "unverified"})
    waived = "{variants: [sse2], waivers: [{check: inputs, reason: no ptrace}]}"
    matrix.write_text(matrix.read_text().replace(ONE, waived))
    result = simdwheel("release", cwd=tmp_path)
    assert (result.returncode, "is up to date" in result.stderr) == (0, False)


@pytest.mark.slow
def test_results_and_notes_beside_a_source_in_the_matrixs_folder(tmp_path):
    smoke_test = f"import sample; open({str(tmp_path / 'result.json')!r}, 'w')"
    matrix = write_sample(tmp_path, policy=ONE, more=f"smoke_test: {smoke_test}") / "matrix.yaml"
    matrix.write_text(matrix.read_text().replace("source: project", "source: ."))
    write_tree(tmp_path, FILES | {"README.md": ""})
    assert simdwheel("release", cwd=tmp_path).returncode == 0
    write_tree(tmp_path, {"README.md": "The build never opens this.", "release.log": ""})
    assert "is up to date" in simdwheel("release", cwd=tmp_path).stderr
    gate = f"{sys.executable} -m simdwheel gate > verdict.txt"
    assert subprocess.run(gate, shell=True, cwd=tmp_path).returncode == 0


@pytest.mark.slow
def test_files_at_the_top_that_prepare_names(tmp_path):
    files = {
        "config.in": "",
        "generate": "cat values.dat",
        "values.dat": "",
        "a.part": "",
        "notes.txt": "",
    }
    prepare = "prepare: ['cp config.in config.h', sh generate, 'cat *.part', 'test ! -f local.cfg']"
    write_sample(tmp_path, files, policy=ONE, more=prepare)
    assert simdwheel_json("release", cwd=tmp_path)[0] == 0
    for name in ("config.in", "values.dat", "a.part", "local.cfg", "notes.txt"):
        (tmp_path / "project" / name).write_text("changed")
        assert simdwheel_json("gate", cwd=tmp_path)[0] == (0 if name == "notes.txt" else 4), name
        (tmp_path / "project" / name).write_text("")
        if name not in files:
            (tmp_path / "project" / name).unlink()


@pytest.mark.slow
def test_a_child_python_of_the_smoke_test(tmp_path):
    need("qemu-x86_64")
    smoke = "smoke_test: import sample, subprocess, sys; subprocess.run([sys.executable, '{}'])"
    write_tree(tmp_path, {"t/check.py": "import helper, sample", "t/helper.py": ""})
    write_sample(tmp_path, policy=ONE, more=smoke.format(tmp_path / "t/check.py"))
    status, report = simdwheel_json("release", cwd=tmp_path)
    assert (status, checks(report, "sse2")["emulation"]["result"]) == (0, "skipped")
    (tmp_path / "t/helper.py").write_text("assert 0")
    assert simdwheel_json("gate", cwd=tmp_path)[0] == 4


@pytest.mark.slow
def test_a_clean_release_takes_the_newest_dependency(tmp_path):
    need("qemu-x86_64")
    write_sample(
        tmp_path, policy=ONE, more="requires: sample_helper\n    smoke_test: import helper, sample"
    )
    # A wheel that is the same to the byte finds its old environment.
    env = {"PIP_FIND_LINKS": str(tmp_path / "links"), "SOURCE_DATE_EPOCH": "1700000000"}
    wheel(
        tmp_path / "links",
        {"helper.py": ""},
        name="sample_helper",
        version="900",
        tag="py3-none-any",
    )
    status, first = simdwheel_json("release", cwd=tmp_path, env=env)
    assert status == 0
    broken = {"helper.py": "assert 0"}
    wheel(tmp_path / "links", broken, name="sample_helper", version="901", tag="py3-none-any")
    status, report = simdwheel_json("release", "--clean", cwd=tmp_path, env=env)
    assert report["wheels"][0]["sha256"] == first["wheels"][0]["sha256"]
    assert (status, not_passed(report, "sse2")) == (4, {"emulation": "unverified"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "env"),
    [
        ("include settings.inc", {"KERNEL_ARCH": "-Werror=none"}),
        ("PART = ARCH\nOWN = $(KERNEL_$(PART))", {"KERNEL_ARCH": "-Werror=none"}),
        ("", {"MAKEFLAGS": r"-j2 OWN=-g\ -Werror=none"}),
    ],
)
def test_variables_that_reach_a_makefile_indirectly(line, env, tmp_path):
    files = {"inner/Makefile": f"{line}\n{FILES['inner/Makefile']}"}
    files["inner/settings.inc"] = "OWN = $(KERNEL_ARCH)"
    write_sample(tmp_path, files, policy=ONE, more="pass_env: KERNEL_ARCH")
    assert simdwheel_json("build", "sse2", cwd=tmp_path)[0] == 0
    assert simdwheel_json("build", "sse2", cwd=tmp_path, env=env)[0] == 5


@pytest.mark.slow
def test_an_outside_file_that_only_the_backend_opens(tmp_path):
    write_tree(tmp_path, {"site.cfg": ""})
    backend = f"open({str(tmp_path)!r} + '/site' + '.cfg').read()" + dedent(FILES["backend.py"])
    write_sample(tmp_path, {"backend.py": backend}, policy=ONE)
    assert simdwheel_json("release", cwd=tmp_path)[0] == 0
    (tmp_path / "site.cfg").unlink()
    assert simdwheel_json("gate", cwd=tmp_path)[0] == 4
    assert simdwheel_json("release", cwd=tmp_path)[0] == 5


@pytest.mark.slow
@pytest.mark.parametrize("changed", ["include/api.h", "src/inner.h"])
def test_headers_that_cpath_leads_to(changed, tmp_path):
    write_tree(tmp_path / "lib", {"include/api.h": '#include "../src/inner.h"', "src/inner.h": ""})
    write_sample(tmp_path, {"top.c": "#include <api.h>\n" + FILES["top.c"]}, policy=ONE)
    env = {"CPATH": str(tmp_path / "lib/include")}
    assert simdwheel_json("release", cwd=tmp_path, env=env)[0] == 0
    (tmp_path / "lib" / changed).write_text("#error")
    assert f"{changed} changed" in simdwheel("gate", cwd=tmp_path, env=env).stdout
    assert simdwheel_json("release", cwd=tmp_path, env=env)[0] == 5


@pytest.mark.slow
def test_a_table_at_the_top_that_code_includes(tmp_path):
    code = 'int table[] = {\n#include "../values.txt"\n};\n' + FILES["inner/kernel.c"]
    write_sample(tmp_path, {"inner/kernel.c": code, "values.txt": "3"}, policy=ONE)
    assert simdwheel_json("build", "sse2", cwd=tmp_path)[0] == 0
    (tmp_path / "project/values.txt").write_text("4")
    assert "values.txt changed" in simdwheel("gate", cwd=tmp_path).stdout
    assert simdwheel_json("release", "--built", cwd=tmp_path)[0] == 4


@pytest.mark.slow
@pytest.mark.parametrize("by_pragma", [False, True])
@pytest.mark.parametrize(
    ("warning", "body", "edit"),
    [
        (
            "implicit-fallthrough",
            "switch (n) { case 0: n++; /* fall through */\ndefault: n++; }",
            ("fall through", "and then"),
        ),
        ("misleading-indentation", "\n    if (n)\n\tn++;\n n--;", ("\n n--", "\n\tn--")),
    ],
    ids=["a comment", "an indentation"],
)
def test_spelling_that_decides_a_warning_behind_a_cache(tmp_path, by_pragma, warning, body, edit):
    need("ccache")
    code = f"int f(int n) {{ {body}\nreturn n; }}"
    code = f'#pragma GCC diagnostic error "-W{warning}"\n' * by_pragma + code
    write_tree(tmp_path, {"include/warns.h": code})
    files = {"top.c": "#include <warns.h>\n" + FILES["top.c"]}
    matrix = write_sample(tmp_path, files, policy=ONE) / "matrix.yaml"
    matrix.write_text(matrix.read_text().replace("cache: none", "cache: ccache"))
    env = {"CPATH": f"{tmp_path}/include", "CCACHE_DIR": f"{tmp_path}/c"}
    env["CFLAGS"] = f"-W{warning}" if by_pragma else f"-Werror={warning}"
    assert simdwheel("build", "sse2", cwd=tmp_path, env=env).returncode == 0
    write_tree(tmp_path, {"include/warns.h": code.replace(*edit)})
    assert simdwheel("build", "sse2", cwd=tmp_path, env=env).returncode == 5


@pytest.mark.slow
@pytest.mark.parametrize("cache", ["ccache", "sccache"])
def test_a_new_header_that_hides_one_behind_a_compiler_cache(cache, tmp_path):
    need(cache)
    write_tree(tmp_path, {"first/other.h": "", "second/api.h": ""})
    files = {"top.c": "#include <api.h>\n" + FILES["top.c"]}
    matrix = write_sample(tmp_path, files, policy=ONE) / "matrix.yaml"
    matrix.write_text(matrix.read_text().replace("cache: none", f"cache: {cache}"))
    env = {"CPATH": f"{tmp_path}/first:{tmp_path}/second", f"{cache.upper()}_DIR": f"{tmp_path}/c"}
    assert simdwheel("build", "sse2", cwd=tmp_path, env=env).returncode == 0
    assert "is up to date" in simdwheel("build", "sse2", cwd=tmp_path, env=env).stderr
    write_tree(tmp_path, {"first/api.h": "#error"})
    assert simdwheel("build", "sse2", cwd=tmp_path, env=env).returncode == 5


@pytest.mark.slow
def test_the_branch_of_a_repository_on_this_machine(tmp_path):
    need("git")
    matrix = write_sample(tmp_path, policy=ONE) / "matrix.yaml"
    source = f"source: {{git: {tmp_path / 'project'}}}"
    matrix.write_text(matrix.read_text().replace("source: project", source))
    commit = "git init -q; git add .; git -c user.name=a -c user.email=a@example.com commit -qm a"
    subprocess.run(["sh", "-ec", commit], cwd=tmp_path / "project", check=True)
    assert simdwheel("build", "sse2", cwd=tmp_path).returncode == 0
    (tmp_path / "project/top.c").write_text("#error")
    assert " changed" not in simdwheel("gate", cwd=tmp_path).stdout.replace("has changed", "")
    subprocess.run(["sh", "-ec", commit], cwd=tmp_path / "project", check=True)
    assert f"HEAD of {tmp_path}/project changed" in simdwheel("gate", cwd=tmp_path).stdout


@pytest.mark.slow
def test_what_pip_and_auditwheel_looked_for_during_a_build(tmp_path):
    files = {"lib/k.c": "#include <stdio.h>\nint k(void) { return fflush(0); }", "pins.lock": ""}
    write_tree(tmp_path, files | {"constraints.txt": "-c pins.lock"})
    library = "gcc -shared -fPIC lib/k.c -Wl,-soname,libk.so -o lib/libk.so"
    subprocess.run(library, shell=True, cwd=tmp_path, check=True)
    linked = f"$^ -Wl,--no-as-needed -L{tmp_path}/lib -lk"
    changes = {
        "Makefile": FILES["Makefile"].replace("$^", linked),
        "backend.py": FILES["backend.py"].replace("Tag:", "Root-Is-Purelib: false\\nTag:"),
    }
    write_sample(tmp_path, changes, policy=ONE, more="repair: true")
    env = {
        "LD_LIBRARY_PATH": f"{tmp_path}/first:{tmp_path}/lib",
        "PIP_CONSTRAINT": str(tmp_path / "constraints.txt"),
    }
    (tmp_path / "first").mkdir()
    assert simdwheel("build", "sse2", cwd=tmp_path, env=env).returncode == 0
    write_tree(tmp_path, {"first/libk.so": "", "pins.lock": "six==1.17.0"})
    verdict = simdwheel("gate", cwd=tmp_path, env=env).stdout
    assert re.search(r"built, (first/libk.so, pins.lock|pins.lock, first/libk.so) changed", verdict)


@pytest.mark.slow
def test_the_script_of_a_repair_command(tmp_path):
    write_tree(tmp_path, {"repair.sh": 'cp "$1" "$2"'})
    more = "repair: true\n    repair_command: [sh, repair.sh, '{wheel}', '{dest_dir}']"
    write_sample(tmp_path, policy=ONE, more=more)
    assert simdwheel("build", "sse2", cwd=tmp_path).returncode == 0
    write_tree(tmp_path, {"repair.sh": "exit 1"})
    assert "repair.sh changed" in simdwheel("gate", cwd=tmp_path).stdout
    assert simdwheel("build", "sse2", cwd=tmp_path).returncode == 5


@pytest.mark.slow
def test_a_release_does_not_pass_by_a_matrix_that_changed_while_it_ran(tmp_path):
    makefile = FILES["Makefile"] + f"$(shell echo >>{tmp_path}/matrix.yaml)\n"
    write_sample(tmp_path, {"Makefile": makefile}, policy=ONE)
    result = simdwheel("release", cwd=tmp_path)
    assert (result.returncode, "changed during the release" in result.stderr) == (4, True)


def test_tests_that_would_never_run_are_refused(tmp_path):
    result = simdwheel("release", cwd=write_sample(tmp_path, more="test_command: 'false'"))
    assert (result.returncode, "`policy.publish` names none" in result.stderr) == (2, True)


@pytest.mark.slow
def test_a_last_release_from_a_local_folder_is_an_input(tmp_path):
    write_sample(tmp_path, policy="{variants: [sse2], previous: sample==0.9.87}")
    env = {"PIP_FIND_LINKS": str(tmp_path / "links")}
    wheel(tmp_path / "links", {"sample.py": ""}, version="0.9.87", tag="py3-none-any")
    assert simdwheel("release", cwd=tmp_path, env=env).returncode == 0
    wheel(tmp_path / "links", {"sample.py": "# Again"}, version="0.9.87", tag="py3-none-any")
    assert simdwheel("gate", cwd=tmp_path, env=env).returncode == 4


def test_a_workloads_requirement_that_is_a_bare_path_is_refused_before_the_builds(tmp_path):
    write_sample(tmp_path)
    matrix = tmp_path / "matrix.yaml"
    matrix.write_text(matrix.read_text().replace("workload:", "workload:\n      requires: ./lib"))
    result = simdwheel("release", cwd=tmp_path)
    assert (result.returncode, "NAME @ file://" in result.stderr) == (2, True)
    assert not (tmp_path / "dist/sample").exists()
