"""What a release makes of a project's own tests and benchmarks, and the advice that it gives."""

import json
import os
import sys
from dataclasses import replace
from types import SimpleNamespace

import jsonschema
import pytest

import simdwheel as api
from simdwheel.builders.publish.systems import oldest_systems
from simdwheel.pipeline.evidence.folder import Folder
from simdwheel.pipeline.evidence.merge import collect
from simdwheel.pipeline.gate.gain import without_gain
from simdwheel.pipeline.schemas import json_schema
from simdwheel.pipeline.stages.publish import publish_stage
from simdwheel.verify.emulate.dependencies import emulate_with_older_dependencies
from simdwheel.verify.emulate.project_tests import run_tests
from tests import hosts
from tests.builders.publish.modules import build, module, unpacked
from tests.builders.publish.test_as_plain import fused
from tests.pipeline.publish.test_uploads import LEVEL, release, uploads, write_project
from tests.sample import checks
from tests.support import STORED, need, need_level, simdwheel, simdwheel_json, write_tree
from tests.verify.fixtures import wheel

slow = pytest.mark.slow
MATRIX = """
    variants: [sse2, avx2]
    policy: {{publish: fused, {policy}}}
    projects:
      top:
        source: project
        execution: {{cache: none}}
        {key}
"""
NO_GAIN = r"""workload:
          {command: [python, -c, "import top; print(4)"], metric: (\d+), better: higher}
        bench: {pairs: 4}"""


def configure(folder, key="", policy=""):
    return write_tree(folder, {"matrix.yaml": MATRIX.format(key=key, policy=policy)})


@pytest.mark.parametrize(
    ("platform", "systems"),
    [
        ("manylinux_2_34_x86_64", "glibc 2.34 or later (such as Debian 12, Ubuntu 22.04, RHEL 9)"),
        (
            "manylinux2014_x86_64.manylinux_2_28_x86_64",
            "glibc 2.17 or later (such as Debian 8, Ubuntu 14.04, RHEL 7)",
        ),
        ("manylinux_2_99_aarch64", "glibc 2.99 or later"),
        ("musllinux_1_2_x86_64", "musl 1.2 or later (such as Alpine 3.13)"),
        ("linux_x86_64", None),
    ],
)
def test_the_oldest_systems_follow_from_the_tags(platform, systems):
    assert oldest_systems(f"a-1-py3-none-{platform}.whl") == systems


@slow
def test_a_level_that_gains_nothing_is_left_out(tmp_path):
    configure(write_project(tmp_path, "[fused]"), NO_GAIN)
    result = simdwheel("release", cwd=tmp_path)
    assert result.returncode == 0, result.stdout
    assert "no gain over sse2: 1.00x" in result.stdout
    assert simdwheel("gate", cwd=tmp_path).returncode == 0
    (published,) = uploads(tmp_path)
    site = unpacked(published, tmp_path / "site")
    assert [path.name for path in site.iterdir() if path.is_file()] == ["top.so"]
    assert hosts.printed([sys.executable], LEVEL, site) == ["sse2"]


def test_a_wheel_that_would_hold_only_the_baseline_is_not_published_as_fused(tmp_path):
    (stored, *_) = collect([STORED / "v2/evidence"]).wheels
    policy, parts = replace(stored.manifest.terms, publish=("fused",)), []
    for level in ("sse2", "avx2"):
        core = module(tmp_path / f"{level}.so", "_core", "sse2")
        made = wheel(tmp_path / level, {"pkg/_core.so": core, "pkg/notes.txt": level})
        manifest = replace(stored.manifest, variant=level, level=level)
        parts.append(SimpleNamespace(wheel=made, manifest=manifest))
    folder = Folder(tmp_path / "dist/pkg/fused")
    assert publish_stage("fused", parts, policy, folder, None) is None
    (evidence,) = collect([tmp_path / "dist"]).wheels
    assert "the loader cannot replace, such as pkg/notes.txt" in evidence.manifest.error


@pytest.mark.parametrize(
    ("speedups", "spread", "left_out"),
    [
        ((1.8, 1.81), 0.01, {"avx512": "avx2"}),
        ((1.8, 1.2), 0.01, {"avx512": "avx2"}),
        ((1.8, 2.2), 0.01, {}),
        ((1.8, 1.8), 0.2, {}),
        ((1.01, 1.5), 0.01, {"avx2": "sse2"}),
        ((1.01, 0.9), 0.01, {"avx2": "sse2", "avx512": "sse2"}),
    ],
)
def test_a_level_has_to_gain_over_the_one_below_it(tmp_path, speedups, spread, left_out):
    stored = {each.manifest.variant: each for each in collect([STORED / "v2/evidence"]).wheels}
    (report,) = stored["avx2"].benches
    variants = [stored["sse2"]]
    for name, speedup in zip(("avx2", "avx512"), speedups, strict=True):
        interval = (speedup - spread, speedup + spread)
        comparison = replace(report.comparisons[0], speedup=speedup, interval=interval)
        variant = replace(
            stored["avx2"],
            manifest=replace(stored["avx2"].manifest, variant=name),
            wheel=wheel(tmp_path / name, {"built.txt": name}),
            benches=(replace(report, comparisons=(comparison,)),),
        )
        variants.append(variant)
    names = ("sse2", "avx2", "avx512")
    policy = replace(
        stored["sse2"].manifest.terms, variants=names, publish=("fused",), min_speedup=None
    )
    assert without_gain(variants, policy) == left_out


@slow
def test_the_gate_runs_the_projects_tests_and_keeps_its_systems(tmp_path):
    test = "import os, top\nassert top.level() == os.environ['SIMDWHEEL_MAX_LEVEL']"
    # pytest lists what earlier runs left in the temporary folder, and deletes the oldest.
    test += "\nimport tempfile\nassert not os.listdir(tempfile.gettempdir())\ntempfile.mkdtemp()"
    new_glibc = "#include <sys/random.h>\nAPI int draw(void *to) { return getrandom(to, 1, 0); }"
    write_project(tmp_path, "[fused]", more={"check.py": test})
    with (tmp_path / "project/top.c").open("a") as source:
        source.write(f"\n{new_glibc}\n")
    key = "test_command: python {project}/check.py"
    found = checks(release(configure(tmp_path, key)), "fused")
    assert found["tests"]["message"] == "They pass at sse2. They pass at avx2."
    assert "Debian 10" in found["systems"]["message"]
    assert "manylinux2014" in found["systems"]["advice"]
    assert "not measured" in found["speedup"]["message"]
    saved = json.loads((tmp_path / "dist/top/fused/tests.json").read_text())
    jsonschema.validate(saved, json_schema("tests"))

    status, report = simdwheel_json("gate", cwd=configure(tmp_path, key, "glibc: 2.17"))
    assert (status, checks(report, "fused")["systems"]["result"]) == (1, "failed")

    configure(tmp_path, """test_command: python -c "import top; assert top.level() == 'sse2'\"""")
    status, report = simdwheel_json("gate", cwd=tmp_path)
    assert (status, checks(report, "fused")["tests"]["result"]) == (4, "unverified")
    status, report = simdwheel_json("release", cwd=tmp_path)
    assert (status, uploads(tmp_path)) == (1, [])
    assert checks(report, "fused")["tests"]["message"].startswith("At avx2: They ended with")


@slow
@pytest.mark.parametrize(
    ("code", "outcomes"),
    [
        ("pass", ["unused", "unused"]),
        (
            "import pkg, _ctypes; _ctypes.dlopen(pkg.__path__[0] + '/_core.so')",
            ["passed", "failed"],
        ),
    ],
)
def test_tests_count_by_the_files_that_they_mapped(tmp_path, code, outcomes):
    need_level("avx2")

    def files(here, level):
        core = module(here / "core.so", "_core", level)
        return {"pkg/__init__.py": "from . import _core", "pkg/_core.so": core}

    found = run_tests(fused(tmp_path, files), ["sse2", "avx2"], f'python -c "{code}"', tmp_path)
    assert [run.outcome for run in found.runs] == outcomes


@slow
@pytest.mark.parametrize("newest", ["crashes", "refuses"])
def test_a_dependency_that_needs_a_newer_cpu_gives_way_to_an_older_one(
    tmp_path, monkeypatch, newest
):
    need("qemu-x86_64")
    uses = {"dep/__init__.py": "from ._d import level; level()"}
    for version, level in (("1.0", "sse2"), ("1.1.3", "sse2"), ("1.2.1", "avx2")):
        files = uses | {"dep/_d.so": module(tmp_path / f"{version}.so", "_d", level)}
        if level == "avx2" and newest == "refuses":
            files["dep/__init__.py"] = "raise RuntimeError('This CPU lacks x86-64-v2')"
        wheel(tmp_path / "index", files, name="dep", version=version)
    env = {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": f"{tmp_path}/index",
    }
    for name, value in env.items():
        monkeypatch.setenv(name, value)

    def run(folder, level, requirement):
        made = build(tmp_path / folder, level, requires=[requirement])
        return emulate_with_older_dependencies(made, "sse2", code="import dep, top; top.level()")

    sound = run("sound", "sse2", "dep")
    assert (sound.outcome, sound.pins) == ("ok", ("dep==1.1.3",))
    assert "dep 1.2.1 needs a newer CPU" in sound.message
    if newest == "crashes":
        assert run("faulty", "avx2", "dep").fault.package == "pkg 1.0"
        assert run("bound", "sse2", "dep>=1.2").dependency == "dep 1.2.1"


@slow
@pytest.mark.long
def test_a_pytest_benchmark_suite_gets_a_verdict_for_each_benchmark(tmp_path):
    need_level("avx2")
    suite = """
        import pytest, top

        @pytest.mark.parametrize("size", [1])
        def test_call(benchmark, size):
            assert benchmark(top.level) in ("sse2", "avx2")

        def test_with_setup(benchmark):
            benchmark.pedantic(lambda word: top.level() + word, setup=lambda: (("!",), {}))

        def test_wrong_at_avx2(benchmark):
            assert benchmark(top.level) == "sse2"

        def test_no_benchmark():
            assert False
    """
    write_tree(tmp_path, {"test_speed.py": suite})
    sides = [build(tmp_path, level) for level in ("sse2", "avx2")]
    words = ["--workload", "pytest-benchmark test_speed.py", "--pairs=2", "--no-profile"]
    _, report = simdwheel_json("bench", *sides, *words, cwd=tmp_path)
    found = {each["candidate"].partition(" ")[2]: each["failure"] for each in report["comparisons"]}
    assert found == {
        "[test_call[1]]": None,
        "[test_with_setup]": None,
        "[test_wrong_at_avx2]": "crash",
    }


# As meson projects do, this backend adds a Python file that tells how the wheel was built.
RECORDS_ITS_BUILD = """
def build_wheel(folder, config_settings=None, metadata_directory=None, usual=build_wheel):
    name = usual(folder)
    record = [os.getcwd(), sys.executable, os.environ.get("CC", "ccache cc")]
    with zipfile.ZipFile(f"{folder}/{name}", "a") as wheel:
        wheel.writestr("top_config.py", f"BUILT = {record}")
    return name
"""


@pytest.fixture
def built_by_cibuildwheel(tmp_path):
    """A project, and the wheel that cibuildwheel would hand to its repair step."""
    project = write_project(tmp_path, "[fused]") / "project"
    with (project / "pyproject.toml").open("a") as file:
        # These tests leave a file in the project, as many do.
        command = 'ls {wheel} && python -c "import top" >> {project}/results.txt'
        file.write(f"\n[tool.cibuildwheel]\ntest-command = '{command}'")
    # As setuptools-scm does, it looks at a file that a build is not usually given.
    with (project / "backend.py").open("a") as file:
        file.write("\nassert os.path.exists('noxfile.py')\n")
        file.write(RECORDS_ITS_BUILD)
    (project / "noxfile.py").touch()
    (project / "VERSION").write_text("1.0+g123")
    hosts.printed([sys.executable], f"import backend; backend.build_wheel('{tmp_path}')", project)
    return project, next(tmp_path.glob("*.whl"))


def repair_step(project, built, *words):
    env = {"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"}
    return simdwheel("repair", built, project.parent / "out", *words, cwd=project, env=env)


@slow
def test_the_repair_step_hands_back_a_fused_wheel_of_the_same_name(built_by_cibuildwheel, tmp_path):
    project, built = built_by_cibuildwheel
    own = ["--", "cp", built, tmp_path / "out"]
    result = repair_step(project, built, "--format=json", *own)
    assert result.returncode == 0, result.stdout + result.stderr
    gate = json.loads(result.stdout)["gate"]
    assert checks(gate, "fused")["tests"]["result"] == "passed"
    assert {verdict["project"] for verdict in gate["wheels"]} == {"top"}
    assert "waived" not in result.stdout
    assert api.audit(tmp_path / "out" / built.name, max_level="sse2", strict=True).exit_code == 0
    site = unpacked(tmp_path / "out" / built.name, tmp_path / "site")
    assert hosts.printed([sys.executable], LEVEL, site) == ["avx2"]


@slow
def test_the_repair_step_refuses_a_rebuild_that_is_another_wheel(built_by_cibuildwheel, tmp_path):
    project, built = built_by_cibuildwheel
    backend = project / "backend.py"
    backend.write_text(backend.read_text().replace("-O3", "-O3 -funroll-all-loops"))
    result = repair_step(project, built, "--", "cp", built, tmp_path / "out")
    assert (result.returncode, "the size of their machine code" in result.stderr) == (1, True)
    assert not (tmp_path / "out").exists()
