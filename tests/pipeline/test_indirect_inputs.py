"""Inputs that no compiler call names: those of `prepare`, of a child process, and of pip."""

import pytest

from simdwheel.builders.inputs import named_files
from simdwheel.verify.bench.usage import files_named
from tests.sample import FILES, checks, not_passed, write_sample
from tests.support import need, simdwheel_json, write_tree
from tests.verify.fixtures import wheel

ONE = "{variants: [sse2]}"


def test_no_path_leads_to_the_root_or_into_the_kernel(tmp_path):
    write_tree(tmp_path, {"include/own.h": ""})
    (tmp_path / "include/root").symlink_to("/")
    (tmp_path / "include/time.h").symlink_to("/proc/uptime")
    texts = ["echo // /./ /etc/.. /etc/", "/proc/uptime //proc/uptime", f"-I{tmp_path}/include"]
    assert list(named_files(texts)) == [tmp_path / "include/own.h"]
    assert files_named(["open('/proc/uptime')"]) == []


@pytest.mark.slow
def test_files_at_the_top_that_prepare_names(tmp_path):
    files = {"config.in": "", "generate": "cat values.dat", "values.dat": "", "a.part": ""}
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
    write_sample(tmp_path, files, policy=ONE)
    assert simdwheel_json("build", "sse2", cwd=tmp_path)[0] == 0
    assert simdwheel_json("build", "sse2", cwd=tmp_path, env=env)[0] == 5


@pytest.mark.slow
@pytest.mark.parametrize("as_an_option", [True, False])
def test_an_outside_file_that_configures_the_build(as_an_option, tmp_path):
    write_tree(tmp_path, {"site.cmake": ""})
    site = str(tmp_path / "site.cmake")
    write_sample(tmp_path, policy=ONE, more=f"options: {{include: {site}}}" * as_an_option)
    env = {} if as_an_option else {"CMAKE_TOOLCHAIN_FILE": site}
    assert simdwheel_json("release", cwd=tmp_path, env=env)[0] == 0
    write_tree(tmp_path, {"site.cmake": "add_compile_options(-mavx2)"})
    assert simdwheel_json("gate", cwd=tmp_path)[0] == 4


@pytest.mark.slow
@pytest.mark.parametrize("changed", ["include/api.h", "src/inner.h"])
def test_headers_that_cpath_leads_to(changed, tmp_path):
    write_tree(tmp_path / "lib", {"include/api.h": '#include "../src/inner.h"', "src/inner.h": ""})
    write_sample(tmp_path, {"top.c": "#include <api.h>\n" + FILES["top.c"]}, policy=ONE)
    env = {"CPATH": str(tmp_path / "lib/include")}
    assert simdwheel_json("release", cwd=tmp_path, env=env)[0] == 0
    (tmp_path / "lib" / changed).write_text("#error")
    assert simdwheel_json("gate", cwd=tmp_path)[0] == 4
    assert simdwheel_json("release", cwd=tmp_path, env=env)[0] == 5


@pytest.mark.slow
def test_a_table_at_the_top_that_code_includes(tmp_path):
    code = 'int table[] = {\n#include "../values.txt"\n};\n' + FILES["inner/kernel.c"]
    write_sample(tmp_path, {"inner/kernel.c": code, "values.txt": "3"}, policy=ONE)
    assert simdwheel_json("build", "sse2", cwd=tmp_path)[0] == 0
    (tmp_path / "project/values.txt").write_text("4")
    assert simdwheel_json("gate", cwd=tmp_path)[0] == 4
    assert simdwheel_json("release", "--built", cwd=tmp_path)[0] == 4
