"""What pip takes from this machine is known, however its arguments name it."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from textwrap import dedent

import pytest

from simdwheel import envs
from simdwheel.errors import InstallError
from simdwheel.inputs import limits, pip_settings, requirements, variables
from simdwheel.inputs.record import Inputs, Workspace
from simdwheel.inputs.staleness import why_stale
from simdwheel.inputs.variables import FOR_PIP
from simdwheel.inputs.watching import watching
from tests.support import write_tree
from tests.verify.fixtures import wheel


@pytest.fixture
def place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PIP_CONSTRAINT", raising=False)
    files = {
        "dep/setup.py": "",
        "dep-1-py3-none-any.whl": "",
        "lists/all.txt": "-r base.txt  # not ./dep\n-r all.txt\n",
        "lists/base.txt": "numpy",
        "lists/top.lock": "-c pins.lock",
        "lists/pins.lock": "",
    }
    return write_tree(tmp_path, files)


def why_stale_after(edit, arguments, place):
    inputs, key = requirements.inputs_of(arguments), requirements.key(arguments)
    write_tree(place, {edit: "edited"})
    # The stage records the variables, and so has the patterns for them.
    reason = why_stale(replace(inputs, passes=FOR_PIP), Workspace(place), action="")
    assert (requirements.key(arguments) != key) == bool(reason)
    return reason


@pytest.mark.parametrize(
    ("arguments", "edit"),
    [
        (["dep-1-py3-none-any.whl"], "dep-1-py3-none-any.whl"),
        (["./dep[fast]"], "dep/setup.py"),
        (["-e", "./dep"], "dep/new.py"),
        (["dep @ file://{}/dep"], "dep/setup.py"),
        (["-r", "lists/base.txt"], "lists/base.txt"),
        (["--requirement=lists/all.txt"], "lists/base.txt"),
        (["-r", "lists/top.lock"], "lists/pins.lock"),
    ],
)
def test_each_way_to_name_a_local_requirement(place, arguments, edit):
    arguments = [word.format(place) for word in arguments]
    assert why_stale_after(edit, arguments, place) == f"{place / edit} changed"


@pytest.mark.parametrize(
    ("arguments", "edit"),
    [
        (["dep"], "dep/setup.py"),
        (["-r", "lists/all.txt"], "dep/setup.py"),
        (["./dep"], "dep/build/lib/dep.py"),
        (["./dep"], "dep/dep.egg-info/PKG-INFO"),
    ],
)
def test_what_pip_does_not_take(place, arguments, edit):
    assert why_stale_after(edit, arguments, place) is None


def test_constraints(place, monkeypatch):
    monkeypatch.setenv("PIP_CONSTRAINT", "lists/base.txt")
    assert "base.txt changed" in why_stale_after("lists/base.txt", ["numpy"], place)


def test_pips_settings_count_unless_they_are_about_the_network(place, monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", str(place / "pip.conf"))
    inputs = Inputs(pip_settings=pip_settings.key())

    def is_stale_with(setting):
        write_tree(place, {"pip.conf": f"[global]\n{setting}"})
        return bool(why_stale(inputs, Workspace(place), action=""))

    assert not is_stale_with("index-url = https://example.invalid/simple")
    assert is_stale_with("find-links = wheels")
    assert is_stale_with("constraint = pins.txt")
    assert is_stale_with("no-deps = true")
    assert not is_stale_with("timeout = 5")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    write_tree(place, {"pip.conf": ""})
    inputs = Inputs(pip_settings=pip_settings.key())
    assert not is_stale_with(f"index-url = file://{place}")
    monkeypatch.delenv("PIP_NO_INDEX")
    assert is_stale_with(f"index-url = file://{place}")


def test_the_settings_in_another_folder_of_ccache_count(place, monkeypatch):
    inputs = Inputs(passes=variables.FOR_BUILDS, variables=variables.digests(variables.FOR_BUILDS))
    monkeypatch.setenv("CCACHE_DIR", str(place))
    assert why_stale(inputs, Workspace(place), action="") is None
    (place / "ccache.conf").write_text("compiler = clang")
    assert why_stale(inputs, Workspace(place), action="") == "$CCACHE_DIR/ccache.conf changed"


@pytest.mark.slow
def test_a_module_that_was_removed_from_a_local_package_is_gone(place):
    def installed_modules():
        with watching(None):
            python = envs.environment(Path(sys.executable), [[str(place / "parts")]])
        return {path.name for path in python.parents[1].glob("lib/*/site-packages/parts/*.py")}

    project = '[project]\nname = "parts"\nversion = "1"'
    files = {"pyproject.toml": project, "parts/__init__.py": "", "parts/old.py": ""}
    write_tree(place / "parts", files)
    assert installed_modules() == {"__init__.py", "old.py"}
    (place / "parts/parts/old.py").unlink()
    assert installed_modules() == {"__init__.py"}


ANY = "py3-none-any"
HELPER = {
    "helper/pyproject.toml": """
        [build-system]
        requires = []
        build-backend = "backend"
        backend-path = ["."]
    """,
    "helper/backend.py": """
        import os, shutil
        def build_wheel(folder, config_settings=None, metadata_directory=None):
            open("../table.txt").read()
            os.makedirs("build", exist_ok=True)
            shutil.copy("../helper-1-py3-none-any.whl", "build")
            return os.path.basename(shutil.copy("build/helper-1-py3-none-any.whl", folder))
    """,
    "table.txt": "",
}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="tracing needs Linux")
def test_what_pip_took_for_an_environment_is_an_input_of_each_stage_in_it(place, monkeypatch):
    def offer(name, version, folder=place / "links"):
        wheel(folder, {f"{name}.py": ""}, name=name, version=version, tag=ANY)

    def stage():
        with watching(None) as watch:
            python = envs.environment(Path(sys.executable), [["./helper", "picked"]])
            return watch.inputs().named_from(Workspace(place)), envs.packages(python)["picked"]

    write_tree(place, HELPER)
    offer("helper", "1", place)
    offer("picked", "1")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(place / "links"))
    inputs, _ = stage()
    offer("unrelated", "1")
    write_tree(place, {"notes.py": ""})
    assert why_stale(inputs, Workspace(place)) is None
    assert stage()[0].files == inputs.files  # This one finds the environment in the cache.
    assert not [name for name in inputs.files if name.endswith(("rustc", "/etc/fstab"))]

    write_tree(place, {"table.txt": "edited"})
    offer("picked", "2")
    reason = why_stale(inputs, Workspace(place))
    assert reason == f"the packages in {place}/links/, table.txt changed"
    assert stage()[1] == "2"


def installing(place, *arguments):
    with watching(None) as watch:
        python = envs.environment(Path(sys.executable), [["--no-index", *arguments]])
        return watch.inputs().named_from(Workspace(place)), python


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="tracing needs Linux")
def test_the_dependency_that_a_newer_version_lacked(place, monkeypatch):
    def offer(name, version, *requires):
        files = {f"{name}.py": ""}
        wheel(place / "links", files, name=name, version=version, tag=ANY, requires=requires)

    offer("picked", "1")
    offer("picked", "1.1", "lacking")
    monkeypatch.setenv("PIP_FIND_LINKS", str(place / "links"))
    inputs, python = installing(place, "picked")
    assert envs.packages(python)["picked"] == "1"
    assert why_stale(inputs, Workspace(place)) is None
    offer("lacking", "1")
    assert why_stale(inputs, Workspace(place)) == f"the packages in {place}/links/ changed"
    assert envs.packages(installing(place, "picked")[1])["picked"] == "1.1"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="tracing needs Linux")
@pytest.mark.parametrize("edit", ["helper/build/config.h", "helper/build/new.py"])
def test_the_users_own_build_folder_in_a_local_package(place, edit):
    reads = "open('build/config.h').read(); import os; os.listdir('build')"
    backend = reads + dedent(HELPER["helper/backend.py"])
    write_tree(place, HELPER | {"helper/backend.py": backend, "helper/build/config.h": ""})
    wheel(place, {"helper.py": ""}, name="helper", version="1", tag=ANY)
    inputs, _ = installing(place, "./helper")
    assert why_stale(inputs, Workspace(place)) is None
    write_tree(place, {edit: "edited"})
    assert "helper/build" in why_stale(inputs, Workspace(place))


@pytest.mark.slow
def test_a_package_that_pip_builds_gets_only_recorded_variables(place, monkeypatch):
    def stage(requirement):
        with watching(None) as watch:
            envs.environment(Path(sys.executable), [["--no-index", requirement]])
            return watch.inputs().named_from(Workspace(place))

    write_tree(place, HELPER)
    built = wheel(place, {"helper.py": ""}, name="helper", version="1", tag=ANY)
    with (place / "helper/backend.py").open("a") as backend:
        backend.write("\nassert 'LANES' not in os.environ and os.environ['CFLAGS'] == '-DA'\n")
    monkeypatch.setenv("LANES", "4")
    monkeypatch.setenv("CFLAGS", "-DA")
    from_source, from_a_wheel = stage("./helper"), stage(built)
    monkeypatch.setenv("CFLAGS", "-DB")
    assert why_stale(from_source, Workspace(place)) == "$CFLAGS changed"
    assert why_stale(from_a_wheel, Workspace(place)) is None
    with pytest.raises(InstallError):
        stage("./helper")


@pytest.mark.slow
def test_an_environment_that_a_run_installed_into_is_made_again(place):
    first, second = (wheel(place, {f"{name}.py": ""}, name=name, tag=ANY) for name in "ab")
    python = envs.environment(Path(sys.executable), [[first]])
    subprocess.run([python, "-m", "pip", "install", "-q", "--no-index", second], check=True)
    assert "b" in envs.packages(python)
    assert "b" not in envs.packages(envs.environment(Path(sys.executable), [[first]]))


@pytest.mark.slow
@pytest.mark.parametrize("is_named_by_a_wheel", [False, True])
def test_an_sdist_that_is_made_again_is_built_again(place, monkeypatch, is_named_by_a_wheel):
    wanted = "helper==1"
    if is_named_by_a_wheel:
        link = f"helper @ file://{place}/links/helper-1.tar.gz"
        wanted = wheel(place / "user", {"user.py": ""}, name="user", tag=ANY, requires=[link])
    else:
        monkeypatch.setenv("PIP_FIND_LINKS", str(place / "links"))

    def installed_from_an_sdist_of(text):
        built = wheel(place / "helper", {"helper.py": text}, name="helper", version="1", tag=ANY)
        backend = f"""
            import os, shutil
            def build_wheel(folder, *_, **__):
                return os.path.basename(shutil.copy({built.name!r}, folder))
        """
        write_tree(place, HELPER | {"helper/backend.py": backend})
        shutil.make_archive(place / "links/helper-1", "gztar", place, "helper")
        with watching(None):
            python = envs.environment(Path(sys.executable), [["--no-index", wanted]])
        return next(python.parents[1].glob("lib/*/site-packages/helper.py")).read_text()

    monkeypatch.setenv("PIP_CACHE_DIR", str(place / "pip"))
    assert [installed_from_an_sdist_of(text) for text in ("old", "new")] == ["old", "new"]


@pytest.mark.parametrize(
    ("edit", "is_stale"),
    [
        ("links/My_Dep-1-py3-none-any.whl", True),
        ("links/my.dep-2.tar.gz", True),
        ("links/my-dep/index.html", True),
        ("links/other-1-py3-none-any.whl", False),
    ],
)
def test_what_a_local_folder_offers_for_a_requirement_is_an_input(
    place, monkeypatch, edit, is_stale
):
    monkeypatch.setenv("PIP_FIND_LINKS", "links")
    write_tree(place, {"links/My_Dep-1-py3-none-any.whl": ""})
    workspace = Workspace(place)
    inputs = requirements.local_supply("my-dep[extra]>=1").named_from(workspace)
    assert why_stale(inputs, workspace) is None
    write_tree(place, {edit: "edited"})
    assert bool(why_stale(inputs, workspace)) == is_stale


def test_the_umask_of_a_run_is_an_input(place):
    before = os.umask(0o022)
    try:
        inputs = Inputs(limits=limits.of_this_shell()).named_from(Workspace(place))
        assert why_stale(inputs, Workspace(place)) is None
        os.umask(0o002)
        assert why_stale(inputs, Workspace(place)) == "umask changed"
    finally:
        os.umask(before)


@pytest.mark.slow
def test_an_environment_that_a_run_has_added_a_file_to_is_made_again():
    folder = envs.environment(Path(sys.executable), []).parents[1]
    (site,) = folder.glob("lib/*/site-packages")
    (cached := site / "__pycache__").mkdir(exist_ok=True)
    envs.environment(Path(sys.executable), [])
    assert cached.exists()
    (site / "helper.py").touch()
    envs.environment(Path(sys.executable), [])
    assert not (site / "helper.py").exists()
