"""Writes a plan as the shell script that every executor runs, and that --dry-run prints."""

import os
import re
import shlex
import sys
from pathlib import Path

from simdwheel import envs, host, store
from simdwheel.builders.cpu_flags import variant_flags
from simdwheel.builders.flags import sibling_compilers
from simdwheel.builders.plan import Job, Plan
from simdwheel.builders.shim.install import flag_variables
from simdwheel.cpus import host_arch
from simdwheel.credentials import hide
from simdwheel.errors import UsageError
from simdwheel.inputs.tracer.records import PAUSE_SIGNAL, PIP_SIGNAL, RESUME_SIGNAL
from simdwheel.matrix.model import NATIVE
from simdwheel.text import printable

MISSING = "simdwheel: missing:"
"""Starts each line in which the script names something absent."""

_GIGABYTE = 2**30
_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def job_count(cores: int, memory_bytes: int, gigabytes_per_job: float) -> int:
    """As many compilers as both the cores and the memory allow."""
    return max(1, min(cores, int(memory_bytes / _GIGABYTE / gigabytes_per_job)))


def _jobs(job: Job, gigabytes_per_job: float) -> int:
    """The job count that the user gave, or the one that suits this machine."""
    # Where the system does not say, the cores alone decide.
    memory = host.memory("MemTotal") or sys.maxsize
    if _CGROUP_LIMIT.exists() and (limit := _CGROUP_LIMIT.read_text().strip()).isdigit():
        memory = min(memory, int(limit))
    cores = len(host.usable_cpus())
    return job.project.execution.jobs or job_count(cores, memory, gigabytes_per_job)


def _cross_variables(job: Job) -> dict[str, str]:
    """What makes setuptools and scikit-build-core name a wheel for another architecture."""
    arch = job.level.arch
    if arch == host_arch():
        return {}
    version = job.variant.python or envs.own_version()
    env = {"_PYTHON_HOST_PLATFORM": f"linux-{arch}"}
    if re.fullmatch(r"3\.\d+t?", version):
        env["SETUPTOOLS_EXT_SUFFIX"] = f".cpython-{version.replace('.', '')}-{arch}-linux-gnu.so"
    return env


def variables(job: Job, plan: Plan) -> dict[str, str]:
    """Everything that the build's environment gains, the shims' own variables aside."""
    jobs = str(_jobs(job, plan.gigabytes_per_job))
    names = ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL", "CARGO_BUILD_JOBS", "NPY_NUM_BUILD_JOBS")
    env = dict.fromkeys(names, jobs)
    env["TMPDIR"] = str(job.folder.temp)
    env["CCACHE_TEMPDIR"] = str(job.folder.temp / "ccache")
    # Without this, git would take the tree for part of any repository that holds the cache.
    env["GIT_CEILING_DIRECTORIES"] = str(job.folder.root)
    env["CMAKE_POLICY_VERSION_MINIMUM"] = "3.5"  # CMake 4 refuses older projects otherwise.
    if hosts := job.project.execution.distcc:
        env["DISTCC_HOSTS"] = " ".join(hosts)
    # In their direct modes, these caches miss a new header that hides one they have seen.
    env["SCCACHE_DIRECT"] = "false"
    if "CCACHE_DIRECT" not in plan.env | job.project.env:
        env["CCACHE_NODIRECT"] = "1"
    # In its depend mode, ccache never preprocesses, so the shim cannot look for `.incbin`.
    if "CCACHE_DEPEND" not in plan.env | job.project.env:
        env["CCACHE_NODEPEND"] = "1"
    if job.cpu and job.variant.cpu == NATIVE:
        # -march=native reads the same on every machine that shares a cache.
        key = store.fingerprint(sorted(job.cpu.features))
        env |= dict.fromkeys(("CCACHE_NAMESPACE", "SCCACHE_C_CUSTOM_CACHE_BUSTER"), key)
    env |= plan.env
    if job.compiler:
        env |= sibling_compilers(job.compiler)
    env |= _cross_variables(job)
    env |= job.project.env | job.variant.env
    if bad := [name for name in env if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)]:
        raise UsageError(f"'{bad[0]}' cannot be the name of an environment variable.")
    on_host = job.project.execution.executor == "host"
    if not (plan.through_shims or job.inject == "env"):
        return env
    return env | flag_variables(job, {**os.environ, **env} if on_host else env)


def needs_of(job: Job, plan: Plan) -> list[str]:
    """The programs, headers and files that a build's machine must have."""
    execution = job.project.execution
    needs = [*plan.needs, *job.project.needs]
    if job.compiler:
        needs += [words.split()[0] for words in sibling_compilers(job.compiler).values()]
    if execution.cache not in ("auto", "none"):
        needs.append(execution.cache)
    if execution.distcc:
        needs.append("distcc")
    return list(dict.fromkeys(needs))


def _presence_test(name: str) -> str:
    """A shell command that succeeds if a file, a header or a program is there."""
    if name.startswith("/"):
        return f"test -e {shlex.quote(name)}"
    if name.endswith((".h", ".hpp")):
        question = shlex.quote(f"#if !__has_include(<{name}>)\n#error\n#endif")
        return f"echo {question} | ${{CXX:-c++}} -E -x c++ -"
    return f"command -v {shlex.quote(name)}"


def _check(need: str) -> str:
    test = " || ".join(map(_presence_test, need.partition(" (")[0].split("|")))
    complaint = shlex.quote(f"{MISSING} {need}")
    return f"{{ {test}; }} >/dev/null 2>&1 || {{ echo {complaint}; absent=1; }}"


def _check_of_the_cpu(job: Job) -> str:
    """A line that complains if the compiler is too old to know the variant's CPU."""
    words = shlex.join(variant_flags(job.variant))
    complaint = shlex.quote(f"{MISSING} a compiler that knows {words} (`compiler` names another)")
    test = f"${{CC:-cc}} {words} -E - </dev/null"
    return f"{test} >/dev/null 2>&1 || {{ echo {complaint}; absent=1; }}"


def _exports(job: Job, plan: Plan) -> list[str]:
    """Lines that set `variables`."""
    return [f"export {name}={shlex.quote(value)}" for name, value in variables(job, plan).items()]


def _checks(job: Job, plan: Plan) -> list[str]:
    """Lines that name every missing tool and header at once."""
    lines = [_check(need) for need in needs_of(job, plan)]
    if job.cpu and plan.through_shims:
        lines.append(_check_of_the_cpu(job))
    return ["absent=", *lines, '[ -z "$absent" ] || exit 1'] if lines else []


def _preparation(job: Job) -> list[str]:
    """Lines that run the project's `prepare` commands, once per copy of the source."""
    if not job.project.prepare:
        return []
    done = shlex.quote(str(job.folder.prepared))
    commands = [f"    sh -ec {shlex.quote(command)}" for command in job.project.prepare]
    return [f"if [ ! -e {done} ]; then", *commands, f"    touch {done}", "fi"]


def _tell_the_tracer(signal: bytes) -> str:
    return f"[ ! -e {signal.decode()} ]"


def _unobserved(lines: list[str]) -> list[str]:
    """Lines whose files are no inputs of the build."""
    return [_tell_the_tracer(PAUSE_SIGNAL), *lines, _tell_the_tracer(RESUME_SIGNAL)]


def _activation(job: Job, plan: Plan) -> list[str]:
    """Lines that put the shims in front of the compilers."""
    shims = shlex.quote(str(job.folder.shims))
    install = _unobserved([f"sh {shims}/install.sh"])
    return [*install, f". {shims}/activate.sh"] if plan.through_shims else install


def _environment(job: Job, plan: Plan, python: str) -> list[str]:
    env = shlex.quote(str(job.folder.env))
    install = ["python", "-I", "-m", "pip", "install", "--quiet", "--no-compile", *plan.requires]
    return [
        f"[ -e {env}/ready ] || [ -e {env}/copied ] || {python} -m venv --clear {env}",
        f'export VIRTUAL_ENV={env} PATH={env}/bin:"$PATH"',
        f"if [ ! -e {env}/ready ]; then",
        "    tools=$(for t in cmake ninja; do $t --version >/dev/null 2>&1 || echo $t; done)",
        f"    {_tell_the_tracer(PIP_SIGNAL)}",
        f"    {shlex.join(install)} $tools",
        f"    echo $tools >{env}/ready",
        "fi",
    ]


def saved_form(script: str) -> tuple[str, dict[str, str]]:
    """A script as it may be written to a file, and the variables with which that file runs.

    If a URL in it holds a credential, the file shows a mask, and runs the text in a variable.
    """
    if (masked := hide(script)) == script:
        return script, {}
    handover = (
        "script=${SIMDWHEEL_SCRIPT:?is not set, and the credentials in this file are masked}\n"
        'unset SIMDWHEEL_SCRIPT; eval "$script"; exit\n'
    )
    first_line, _, rest = masked.partition("\n")
    return f"{first_line}\n{handover}{rest}", {"SIMDWHEEL_SCRIPT": script}


def build_script(job: Job, plan: Plan, python: str, note: str = "Runs on the host") -> str:
    """The whole build. Running it again resumes. `python` is a shell word."""
    sections = [
        ["#!/bin/sh", f"# {printable(note)}", "set -e", f"cd {shlex.quote(str(job.folder.tree))}"],
        ["umask 022", "unset PYTHONPATH PYTHONHOME", *_exports(job, plan)],
        _unobserved([*_checks(job, plan), *_environment(job, plan, python)]),
        _preparation(job),
        _activation(job, plan),
        list(plan.commands),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"
