"""The package as it is installed, and the files that describe it."""

import subprocess
import sys
import tomllib
import zipfile

import nox
import pytest

import simdwheel as api
from tests.support import ROOT, need


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the sdist, where the links to builders/ and verify/ are absent."""
    folder = tmp_path_factory.mktemp("package")
    command = [sys.executable, "-m", "build", "--installer", "uv", "--outdir", folder, ROOT]
    subprocess.run(command, check=True)
    return next(folder.glob("*.whl"))


def test_the_noxfile_lists_the_same_dependencies():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert nox.project.load_toml(ROOT / "noxfile.py")["dependencies"] == project["dependencies"]


@pytest.mark.slow
def test_the_wheel_holds_every_file_under_one_name(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"simdwheel"}
    for folder in ("builders", "verify", "dockerfiles", "simdwheel/demo", "simdwheel/report"):
        files = [path for path in (ROOT / folder).rglob("*.*") if path.suffix != ".pyc"]
        expected = {path.relative_to(ROOT).as_posix().removeprefix("simdwheel/") for path in files}
        assert expected and {f"simdwheel/{name}" for name in expected} <= names
    assert {"simdwheel/py.typed", "simdwheel/matrix.yaml"} <= names


@pytest.mark.slow
def test_the_installed_package_builds_the_default_in_an_empty_folder(wheel, tmp_path):
    need("g++")
    zipfile.ZipFile(wheel).extractall(site := tmp_path / "site")
    code = f"""
import sys; sys.path.insert(0, {str(site)!r})
import simdwheel
from simdwheel.builders import build
assert build.__file__.startswith(sys.path[0])
(verdict,) = simdwheel.build("sse2").wheels
(target,) = simdwheel.audit(verdict.wheel).targets
print(verdict.verdict, target.requires.level, simdwheel.gate().verdict)
"""
    (empty := tmp_path / "empty").mkdir()
    output = subprocess.check_output([sys.executable, "-c", code], cwd=empty, text=True)
    assert output.split() == ["passed", "sse2", "unverified"]  # The policy wants avx2 too.


def test_every_public_name_resolves():
    assert all(callable(getattr(api, name)) for name in api.__all__)
    assert not hasattr(api, "nothing")


@pytest.mark.parametrize(
    ("words", "unwanted"),
    [(["--help"], {"pydantic", "numpy", "rich", "nox"}), (["audit", "--help"], {"docker", "nox"})],
)
def test_a_command_imports_only_what_it_needs(words, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "simdwheel", *words]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "simdwheel.errors" in imported
    assert not imported & unwanted


def test_the_release_workflow_is_valid():
    need("actionlint")
    result = subprocess.run(["actionlint", ROOT / ".github/workflows/release.yml"])
    assert result.returncode == 0
