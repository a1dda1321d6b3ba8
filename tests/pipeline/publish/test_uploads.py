"""From a project to files that an index takes, and that installers choose among rightly."""

import os
import shutil
import socket
import subprocess
import sys
import time

import pytest

import simdwheel as api
from simdwheel.envs import find_python
from simdwheel.errors import UnverifiableError, UsageError
from simdwheel.pipeline.evidence.folder import BENCH, Folder
from simdwheel.pipeline.evidence.uploads import replace_uploads
from tests import hosts
from tests.builders.publish.modules import source_of, worker
from tests.sample import FILES, checks, listed
from tests.support import absent, need, need_level, simdwheel, simdwheel_json, write_tree
from tests.verify.fixtures import PRELUDE, wheel

pytestmark = pytest.mark.slow

HERE = "{}.{}".format(*sys.version_info)
OTHER = "3.12" if HERE == "3.11" else "3.11"
BACKEND = """
    import os, subprocess, sys, zipfile

    def build_wheel(folder, config_settings=None, metadata_directory=None):
        subprocess.run("cc -O3 -shared -fPIC top.c -o top.so $LDFLAGS", shell=True, check=True)
        version, own = open("VERSION").read(), "cp3%d" % sys.version_info[1]
        tag = ("cp38-abi3" if os.path.exists("ABI3") else f"{own}-{own}") + "-linux_x86_64"
        with zipfile.ZipFile(f"{folder}/top-{version}-{tag}.whl", "w") as wheel:
            wheel.write("top.so")
            info = f"top-{version}.dist-info/"
            metadata = f"Metadata-Version: 2.1\\nName: top\\nVersion: {version}\\n"
            wheel.writestr(info + "METADATA", metadata)
            about = f"Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\nTag: {tag}\\n"
            wheel.writestr(info + "WHEEL", about)
            wheel.writestr(info + "RECORD", "".join(it + ",,\\n" for it in wheel.namelist()))
        return os.path.basename(wheel.filename)
"""
MATRIX = """
    variants: {{sse2: , avx2: }}
    pythons: {pythons}
    policy: {{publish: {publish}, min_speedup: 1.5}}
    projects:
      top:
        source: project
        execution: {{cache: none}}
        workload:
          command: [python, -c, "import top; print(4 + 4 * (top.level() == 'avx2'))"]
          metric: (\\d+)
          better: higher
        bench: {{pairs: 4}}
"""
LEVEL = "import top; print(top.level())"


def write_project(folder, publish, pythons=(), more=None):
    need("qemu-x86_64")
    need_level("avx2")
    try:
        list(map(find_python, pythons))
    except UnverifiableError as error:
        absent(str(error))
    own = (
        f"#ifdef __AVX2__\n{worker('own', 'avx2')[0]}\n#else\n{worker('own', 'sse2')[0]}\n#endif\n"
    )
    files = {"pyproject.toml": FILES["pyproject.toml"], "backend.py": BACKEND, "VERSION": "1.0"}
    write_tree(
        folder / "project", files | {"top.c": PRELUDE + own + source_of("top")} | (more or {})
    )
    return write_tree(
        folder, {"matrix.yaml": MATRIX.format(pythons=list(pythons), publish=publish)}
    )


def release(folder, *words):
    status, report = simdwheel_json("release", *words, cwd=folder)
    assert status == 0, [it for it in report["wheels"] if it["verdict"] != "passed"]
    return report


def uploads(folder):
    return sorted((folder / "dist/publish").glob("[!.]*"))


def installed(installer, index, target, *options):
    words = {"pip": ["pip"], "uv": ["uv", "--no-config", "pip"]}[installer]
    options = ["--no-cache-dir", "--index-url", index, "--target", target, *options]
    env = {"PATH": os.path.dirname(sys.executable), "PIP_CONFIG_FILE": os.devnull}  # noqa: PTH120
    subprocess.run([sys.executable, "-m", *words, "install", *options, "top"], env=env, check=True)
    return target


@pytest.fixture(scope="module")
def fused(tmp_path_factory):
    folder = write_project(tmp_path_factory.mktemp("fused"), "[fused]", [HERE, OTHER])
    return folder, release(folder)


@pytest.fixture
def server(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (tmp_path / "served").mkdir()
    words = ["run", "-i127.0.0.1", f"-p{port}", "-a.", "-P.", "--disable-fallback", "served"]
    with subprocess.Popen([sys.executable, "-m", "pypiserver", *words], cwd=tmp_path) as process:
        with socket.socket() as client:
            while client.connect_ex(("127.0.0.1", port)) and process.poll() is None:
                time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/"
        process.kill()


@pytest.mark.long
def test_each_python_has_its_baseline_and_a_fused_wheel_that_was_judged(fused):
    folder, report = fused
    rows = [it for it in report["wheels"] if it["variant"] == "fused"]
    assert {it["sha256"] for it in rows} == set(map(api.store.sha256, uploads(folder)))
    assert {(it["python"], it["speedup"]) for it in rows} == {(HERE, 2), (OTHER, 2)}
    assert checks({"wheels": rows[:1]}, "fused")["emulation"]["result"] == "passed"
    assert all("manylinux" in it.name and "+" not in it.name for it in uploads(folder))
    assert f"cp{OTHER.replace('.', '')}" in simdwheel("pick", "--python", OTHER, cwd=folder).stdout


@pytest.mark.long
def test_twine_uploads_it_and_one_installed_copy_suits_every_cpu(fused, server, tmp_path):
    twine, files = [sys.executable, "-m", "twine"], uploads(fused[0])
    subprocess.run([*twine, "check", *files], check=True)
    subprocess.run([*twine, "upload", "--repository-url", server, "-ux", "-px", *files], check=True)
    for installer in ("pip", "uv"):
        site = installed(installer, f"{server}simple", tmp_path / installer)
        assert hosts.printed(hosts.x86("qemu64"), LEVEL, site) == ["sse2"]
        assert hosts.printed(hosts.x86("Haswell"), LEVEL, site) == ["avx2"]


@pytest.mark.long
def test_the_gate_judges_the_very_bytes(fused, tmp_path):
    dist = shutil.copytree(fused[0] / "dist/top", tmp_path / "top")
    assert simdwheel("gate", dist, cwd=tmp_path).returncode == 0
    with next(dist.glob("fused*/*.whl")).open("ab") as wheel:
        wheel.write(b"\0")
    assert simdwheel("gate", dist, cwd=tmp_path).returncode == 4


@pytest.mark.long
def test_uv_takes_its_variant_and_pip_the_baseline(tmp_path):
    release(write_project(tmp_path, "[baseline, variants]"))
    index = (tmp_path / "dist/index/publish").as_uri()
    site = installed("uv", index, tmp_path / "uv", "--preview-features=wheel-variants")
    assert hosts.printed([sys.executable], LEVEL, site) == ["avx2"]
    assert hosts.printed([sys.executable], LEVEL, installed("pip", index, tmp_path / "pip")) == [
        "sse2"
    ]
    env = {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": index}
    found = simdwheel_json("audit", "top", "--all-files", env=env)[1]["targets"]
    levels = [("x86_64_v3" in target["name"], target["requires"]["level"]) for target in found]
    assert sorted(levels) == [(False, "sse2"), (True, "avx2")]

    (tmp_path / "project/VERSION").write_text("1.1")
    release(tmp_path)
    assert {it.name.split("-")[1] for it in uploads(tmp_path)} == {"1.1"}
    assert {it.split("-")[1] for it in listed(tmp_path / "dist/index")} == {
        version + label for version in ("1.0", "1.1") for label in ("", "+sse2", "+avx2")
    }

    (tmp_path / "project/top.c").write_text("#error")
    assert simdwheel("release", cwd=tmp_path).returncode == 5
    assert uploads(tmp_path) == []


@pytest.mark.long
def test_separate_jobs_of_an_abi3_project_give_one_wheel_with_its_library(tmp_path, monkeypatch):
    write_project(tmp_path, "[fused]", [HERE, OTHER], {"ABI3": ""})
    script = (
        "mkdir first lib; cd lib; ln -s libdep.so.1 libdep.so; ln -s libdep.so.1.0 libdep.so.1; "
    )
    script += "echo 'int dep;' | cc -xc -shared - -olibdep.so.1.0 -Wl,-soname,libdep.so.1"
    subprocess.run(script, shell=True, cwd=tmp_path, check=True)
    lib = tmp_path / "lib"
    monkeypatch.setenv(
        "LDFLAGS", f"-L{tmp_path}/first -L{lib} -Wl,--no-as-needed,-rpath,{lib} -ldep"
    )
    for python in (HERE, OTHER):
        assert (
            simdwheel(
                "build", "sse2", "avx2", "--no-bench", "--python", python, cwd=tmp_path
            ).returncode
            == 0
        )
    report = release(tmp_path, "--built")
    assert (len(report["wheels"]), checks(report, "sse2")["pythons"]["result"]) == (3, "skipped")
    (target,) = api.audit(*uploads(tmp_path)).targets
    assert sum("top.libs/libdep" in it.path for it in target.binaries) == 1

    (earlier := tmp_path / "first/libdep.so").write_text("another")
    assert "first/libdep.so changed" in simdwheel("gate", cwd=tmp_path).stdout
    (lib / "libdep.so.1").unlink()
    (lib / "libdep.so.1").symlink_to(earlier.rename(lib / "libdep.so.1.1"))
    assert "lib/libdep.so.1" in simdwheel("gate", cwd=tmp_path).stdout


@pytest.mark.long
def test_the_folder_of_uploads_holds_just_what_was_judged(fused, tmp_path):
    dist = shutil.copytree(fused[0] / "dist", tmp_path / "dist")
    upload, fast = uploads(tmp_path)[0], next(dist.glob("top/avx2*/*.whl"))
    assert simdwheel("gate", cwd=tmp_path).returncode == 0
    extra = shutil.copy(fast, dist / "publish")
    assert simdwheel("gate", cwd=tmp_path).returncode == 4
    shutil.move(extra, upload)
    assert simdwheel("gate", cwd=tmp_path).returncode == 4
    upload.unlink()
    assert simdwheel("gate", cwd=tmp_path).returncode == 4


@pytest.mark.long
def test_a_waiver_covers_a_fused_wheel_only_for_the_build_that_was_timed(fused, tmp_path):
    matrix, found = tmp_path / "matrix.yaml", {}
    shutil.copytree(fused[0], tmp_path, dirs_exist_ok=True)
    text = matrix.read_text()
    for folder in tmp_path.glob("dist/top/fused*"):
        Folder(folder).drop(BENCH)
    for variant in ("sse2", "avx2"):
        waiver = f"waivers: [{{check: speedup, variant: {variant}, reason: known}}], min_speedup"
        matrix.write_text(text.replace("min_speedup", waiver))
        found[variant] = api.gate(tmp_path / "dist", matrix=matrix).exit_code
    assert found == {"sse2": 4, "avx2": 0}


def test_a_failed_release_or_a_stranger_among_the_uploads_blocks_no_later_one(tmp_path):
    matrix = write_project(tmp_path, "[fused]") / "matrix.yaml"
    text = matrix.read_text()
    release(tmp_path)
    (tmp_path / "dist/top/fused/notes.txt").write_text("mine")
    matrix.write_text(text.replace("min_speedup: 1.5", "min_speedup: 99"))
    assert simdwheel("release", cwd=tmp_path).returncode == 1
    assert not (tmp_path / "dist/top/fused/samples").exists()
    matrix.write_text(text)
    (stranger := tmp_path / "dist/publish/top-0.9-py3-none-any.whl").write_text("")
    result = simdwheel("release", cwd=tmp_path)
    assert (result.returncode, uploads(tmp_path)) == (4, [stranger])
    assert "which no release put there" in result.stdout


def test_an_upload_that_the_user_has_replaced_is_not_deleted(tmp_path):
    made = wheel(tmp_path, {}, name="top")
    replace_uploads(tmp_path / "publish", "top", [made])
    (upload := tmp_path / "publish" / made.name).write_text("signed")
    with pytest.raises(UsageError, match="is in the way"):
        replace_uploads(tmp_path / "publish", "top", [])
    assert upload.read_text() == "signed"


def test_a_release_withdraws_another_project_that_no_longer_passes(tmp_path):
    write_project(tmp_path, "[baseline]")
    shutil.copytree(tmp_path / "project", tmp_path / "other")
    (tmp_path / "other/VERSION").write_text("2.0")
    projects = "{top: {source: project}, other: {source: other}}"
    matrix = f"variants: {{sse2: }}\npolicy: {{publish: [baseline]}}\nprojects: {projects}"
    (tmp_path / "matrix.yaml").write_text(matrix)

    def versions():
        return [path.name.split("-")[1] for path in uploads(tmp_path)]

    release(tmp_path, "--project", "other")
    release(tmp_path, "--project", "top")
    assert versions() == ["1.0", "2.0"]
    (tmp_path / "other/VERSION").write_text("2.1")
    release(tmp_path, "--project", "top")
    assert versions() == ["1.0"]
    (tmp_path / "matrix.yaml").write_text(matrix.replace("top: {source: project}, ", ""))
    release(tmp_path)
    assert versions() == ["2.1"]


def test_the_name_of_another_projects_wheel_is_not_taken_over(tmp_path):
    first, second = (wheel(tmp_path / name, {"x.py": name}) for name in ("old", "new"))
    replace_uploads(tmp_path / "publish", "old", [first])
    with pytest.raises(UsageError, match="belongs to the project old"):
        replace_uploads(tmp_path / "publish", "new", [second])
    assert (tmp_path / "publish" / first.name).read_bytes() == first.read_bytes()
