"""Whatever a user has done before, a gate that passes agrees with a release from scratch.

SIMDWHEEL_HISTORIES sets how many random histories are tried, and SIMDWHEEL_SEED which.
"""

import os
import shutil
import signal
import subprocess
import sys
from functools import cache

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import simdwheel as api
from simdwheel.errors import SimdwheelError
from tests.sample import FILES, listed, write_with_script
from tests.support import need, need_level, simdwheel, write_tree

KERNEL = FILES["inner/kernel.c"]
# The sample, but with settings that come from the shell and from outside the source.
MAKEFILE = "-include {0}/local.mk\n" + FILES["inner/Makefile"].replace(
    "$(OWN)", "$(OWN) $(PIPELINE_DEPTH) $(UNLISTED) $$(cat {0}/flags.txt || echo -fabsent)"
)
READS_ITS_LANES = """
    #include <stdio.h>
    #include <stdlib.h>
    static int wide(void) {{
        int lanes = 0;
        FILE *file = fopen("{0}/lanes.txt", "r");
        if (file && fscanf(file, "%d", &lanes)) fclose(file);
        return getenv("zz9") ? atoi(getenv("zz9")) : lanes;
    }}
"""
OUTSIDE = {"flags.txt": "", "lanes.txt": "8"}
# Each edit but the last two makes a release fail, in a way of its own.
EDITS = {
    "none": {},
    "other results": {"files": {"inner/kernel.c": "#define BIAS lanes()\nint lanes();" + KERNEL}},
    "no gain": {"avx2": "{flags: -DNARROW}"},
    "a lower level": {"avx2": "{level: sse4}"},
    "a higher bar": {"policy": "{min_speedup: 3}"},
    "a failing smoke test": {"more": "smoke_test: assert 0"},
    "a leak": {"more": "env: {OWN: -mavx2}"},
    "a missing patch": {"more": "patches: absent.patch"},
    "a helper": {"scripts": {"helper.py": "def of(sample): return sample.LANES"}},
    "a deleted source": {"deleted": "project/inner/kernel.c"},
    "a deleted helper": {"deleted": "helper.py"},
    "what a script opens": {"outside": {"flags.txt": "-DNARROW"}},
    "what a script looks for": {"outside": {"local.mk": "OWN = -DNARROW"}},
    "what native code opens": {"outside": {"lanes.txt": "4"}},
    "a deleted outside file": {"deleted": "../outside/flags.txt"},
    # A name that begins as pip's do, and one that no tool knows.
    "a passed variable": {"env": {"PIPELINE_DEPTH": "-DNARROW"}},
    "a workload's variable": {"env": {"zz9": "4"}},
    "a withheld variable": {"env": {"UNLISTED": "-DNARROW"}},
    "a comment": {"files": {"top.c": FILES["top.c"] + "// Nothing.\n"}},
}
OTHER_WORKLOAD = "--command=python -c 'import sample; print(sample.LANES)'"
COMMANDS = [
    ("release",),
    ("release",),
    ("build", "avx2"),
    ("build", "sse2", "--no-bench"),
    ("verify", "sse2", "avx2"),
    ("bench", "--variant", "avx2"),
    ("bench", "--variant", "avx2", OTHER_WORKLOAD, r"--metric=(\d+)", "--better=higher"),
]


def apply(folder, name, patch):
    """Put a project, the folder beside it and the shell in the state that an edit names."""
    edit, outside = dict(EDITS[name]), folder.parent / "outside"
    shutil.rmtree(outside, ignore_errors=True)
    write_tree(outside, OUTSIDE | edit.pop("outside", {}))
    patch.undo()
    for variable, value in edit.pop("env", {}).items():
        patch.setenv(variable, value)
    files = FILES | edit.pop("files", {}) | {"inner/Makefile": MAKEFILE.format(outside)}
    kernel = files["inner/kernel.c"].replace("return 8", "return wide()")
    files["inner/kernel.c"] = READS_ITS_LANES.format(outside) + kernel
    scripts, deleted = edit.pop("scripts", {}), edit.pop("deleted", None)
    more = f"pass_env: [PIPELINE_*, zz9]\n    {edit.pop('more', '')}"
    write_tree(write_with_script(folder, files, more=more, **edit), scripts)
    if deleted:
        (folder / deleted).unlink()
    return folder


def machine(root, patch):
    @cache
    def passes_from_scratch(edit):
        folder = apply(root / "scratch/project", edit, patch)
        shutil.rmtree(folder / "dist", ignore_errors=True)
        return simdwheel("release", "--clean", cwd=folder).returncode == 0

    class User(RuleBasedStateMachine):
        passes = 0

        def __init__(self):
            super().__init__()
            self.folder, self.edit = apply(root / "project", "none", patch), "none"
            shutil.rmtree(root / "kept", ignore_errors=True)
            assert simdwheel("release", cwd=self.folder).returncode == 0

        @rule(name=st.sampled_from(list(EDITS)))
        def change(self, name):
            self.edit = name
            apply(self.folder, name, patch)

        @rule(words=st.sampled_from(COMMANDS))
        def run(self, words):
            simdwheel(*words, cwd=self.folder)

        @rule(lines=st.integers(1, 8), number=st.sampled_from([signal.SIGINT, signal.SIGKILL]))
        def interrupt(self, lines, number):
            command = [sys.executable, "-m", "simdwheel", "release"]
            pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
            with subprocess.Popen(command, cwd=self.folder, **pipes) as release:
                for _ in range(lines):
                    release.stderr.readline()
                release.send_signal(number)

        @rule(variant=st.sampled_from(["sse2", "avx2"]))
        def keep_a_copy_to_merge(self, variant):
            shutil.rmtree(root / "kept" / variant, ignore_errors=True)
            shutil.copytree(self.folder / "dist/sample" / variant, root / "kept" / variant)

        @rule(variant=st.sampled_from(["sse2", "avx2"]))
        def put_the_copy_back(self, variant):
            if (root / "kept" / variant).exists():
                target = self.folder / "dist/sample" / variant
                shutil.copytree(root / "kept" / variant, target, dirs_exist_ok=True)

        @invariant()
        def a_pass_is_true(self):
            dist, kept = self.folder / "dist", root / "kept"
            for folders in ([dist], [kept, dist] if kept.exists() else [dist]):
                try:
                    passed = api.gate(*folders, matrix=self.folder / "matrix.yaml").exit_code == 0
                except SimdwheelError:
                    passed = False
                assert not passed or passes_from_scratch(self.edit)
                User.passes += passed
            listed(dist / "index")

    return User


@pytest.mark.slow
@pytest.mark.long
def test_a_gate_that_passes_agrees_with_a_release_from_scratch(tmp_path, monkeypatch):
    need("gcc", "make", "qemu-x86_64")
    need_level("avx2")
    user = seed(int(os.environ.get("SIMDWHEEL_SEED", 1)))(machine(tmp_path, monkeypatch))
    effort = settings(
        max_examples=int(os.environ.get("SIMDWHEEL_HISTORIES", 2)),
        stateful_step_count=12,
        phases=[Phase.generate],
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(user, settings=effort)
    assert user.passes


@pytest.mark.slow
def test_the_gate_refuses_each_edit_that_matters_and_takes_its_undoing(tmp_path, monkeypatch):
    """A few random histories cannot try every edit."""
    need("gcc", "make", "qemu-x86_64")
    need_level("avx2")
    folder = apply(tmp_path / "project", "none", monkeypatch)
    assert simdwheel("release", cwd=folder).returncode == 0
    passing = []
    for name in reversed(EDITS):
        apply(folder, name, monkeypatch)
        if api.gate(folder / "dist", matrix=folder / "matrix.yaml").exit_code == 0:
            passing.append(name)
    assert passing == ["a withheld variable", "none"]
