# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "archspec>=0.2.6",
#   "auditwheel>=6.4; sys_platform == 'linux'",
#   "backports.tarfile>=1.2",
#   "beautifulsoup4>=4.13",
#   "docker>=7.1",
#   "filelock>=3.14",
#   "isal>=1.6",
#   "jinja2>=3.1",
#   "nox>=2025.2.9",
#   "numpy>=1.26,<2.4",
#   "packaging>=26.1",
#   "patchelf>=0.17; sys_platform == 'linux'",
#   "pip>=26,<27",
#   "poetry-core>=2",
#   "py-cpuinfo>=9",
#   "pycxxfilt>=1",
#   "pydantic>=2.7",
#   "resolvelib>=1.2",
#   "rich>=13",
#   "ruamel.yaml>=0.18",
#   "tabulate>=0.9",
#   "xopen>=2.1",
# ]
# ///
"""Sessions for the shipped matrix, and for working on simdwheel. `nox -l` lists them."""

import os
import sys
from pathlib import Path

import nox

# nox installs the dependencies above, but not this project.
sys.path.insert(0, str(Path(__file__).parent))

from simdwheel.sessions import register

nox.needs_version = ">=2025.2.9"
nox.options.reuse_venv = "yes"

register("matrix.yaml")

# Between them, these use each dependency.
_TESTS_OF_DEPENDENCIES = (
    "tests/builders/publish/test_stamp.py",
    "tests/matrix/test_matrix.py",
    "tests/pipeline/evidence/test_formats.py",
    "tests/test_cpus.py",
    "tests/test_text.py",
    "tests/verify/advice/test_indexes.py",
    "tests/verify/audit/test_commands.py",
    "tests/verify/audit/test_deployed.py",
)


def _install(session: nox.Session, group: str) -> None:
    """Install the project and a dependency group, unless pyproject.toml is as it was then."""
    text, installed = Path("pyproject.toml").read_text(), Path(session.bin, "installed.toml")
    if not installed.exists() or installed.read_text() != text:
        project = nox.project.load_toml("pyproject.toml")
        session.install("-e", ".", *nox.project.dependency_groups(project, group))
        installed.write_text(text)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests. Arguments for pytest go after --, as in: -- -m "not slow"."""
    _install(session, "test")
    workers = str((os.cpu_count() or 1) + 1)  # Some tests wait for downloads and servers.
    session.run("pytest", "-n", workers, "--dist", "loadfile", *session.posargs)


@nox.session
def sanitize(session: nox.Session) -> None:
    """Run the audit's tests against ASan and UBSan, then fuzz the core: -- --seconds 3600."""
    _install(session, "test")
    jobs = f"--jobs={os.cpu_count() or 1}"
    session.run("python", "-m", "benchmarks.fuzz_core", jobs, *session.posargs)


@nox.session(reuse_venv=False)
def lowest(session: nox.Session) -> None:
    """Run some tests with the lowest version of each dependency that pyproject.toml allows."""
    session.install("uv")
    session.run("uv", "pip", "install", "-q", "--resolution=lowest-direct", "-e", ".")
    session.run("uv", "pip", "install", "-q", "hypothesis", "jsonschema", "pytest", "pytest-xdist")
    # The first compares the wording of pydantic's schemas, and the second uses a newer `nox -l`.
    rest = "not schema_is_current and not another_noxfile"
    rest += " and not fresh_evidence and not such_evidence_again"  # Each makes a whole release.
    session.run("pytest", "-n", "auto", "-k", rest, *(session.posargs or _TESTS_OF_DEPENDENCIES))


@nox.session
def lint(session: nox.Session) -> None:
    """Check the style, the types, and the direction of imports."""
    _install(session, "lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports")


@nox.session(name="lint-core", venv_backend="none")
def lint_core(session: nox.Session) -> None:
    """Check the C++ of the core with clang-format and clang-tidy, both of version 14."""
    session.run("core/tools/lint.sh", external=True)
