"""Writes a WORKSPACE of local repositories, so that Bazel downloads nothing. Run it in the tree.

Most repositories are stand-ins: each label that the tree names becomes an empty target, and the
code comes from Debian's libraries, which the bazelrc links, or from the build's Python environment.
"""

import re
import shlex
import shutil
import sys
import sysconfig
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy

PORT, REPOSITORIES, THIRD_PARTY = Path(__file__).parent, Path("deps"), Path("third_party")
# Folders of the published wheel's headers, which are the versions that TensorFlow pins.
PINNED = {
    "Eigen": "eigen_archive/Eigen",
    "unsupported": "eigen_archive/unsupported",
    "external/dlpack": "dlpack",
    "external/gemmlowp": "gemmlowp",
    "external/ml_dtypes/include": "ml_dtypes/include",
    "external/pybind11/_virtual_includes/pybind11": "pybind11",
}
# Build files that TensorFlow ships for these repositories.
SHIPPED = {
    "eigen3/eigen_archive.BUILD": "eigen_archive/BUILD",
    "fft2d/fft2d.BUILD": "fft2d/BUILD",
    "flatbuffers/BUILD.system": "flatbuffers/BUILD",
    "flatbuffers/build_defs.bzl": "flatbuffers/build_defs.bzl",
    "systemlibs/protobuf.BUILD": "com_google_protobuf/BUILD",
    "systemlibs/protobuf.bzl": "com_google_protobuf/protobuf.bzl",
    **{
        f"systemlibs/grpc.bazel.{name}.bzl": f"com_github_grpc_grpc/bazel/{name}.bzl"
        for name in ("cc_grpc_library", "generate_cc", "protobuf")
    },
}
PROGRAMS = {
    "com_github_grpc_grpc/src/compiler/grpc_cpp_plugin.sh": "grpc_cpp_plugin",
    "com_github_grpc_grpc/src/compiler/grpc_python_plugin.sh": "grpc_python_plugin",
    "cython/cython_binary.sh": shlex.join([sys.executable, "-m", "cython"]),
    "python_x86_64/bin/python3": shlex.quote(sys.executable),
}
# What Bazel's own repositories load, and a label that a macro puts together.
BUILT_IN = """
load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_toolchain", "cc_toolchain_suite")
load("@rules_java//java:defs.bzl", "java_import", "java_runtime")
"@com_google_protobuf//:well_known_types_py_pb2"
"""
WELL_KNOWN_TYPES = """
proto_gen(name = "well_known_types_py_pb2_genproto", includes = ["."], protoc = ":protoc")
"""
STAND_IN = """
def _providers(ctx):
    return [ctx.attr.headers[CcInfo], PyInfo(transitive_sources = depset())]

_stand_in = rule(_providers, attrs = {"headers": attr.label()}, provides = [CcInfo])

def stand_in(name):
    if not native.existing_rule(name):
        _stand_in(name = name, headers = "//:all_headers")
"""
ALL_HEADERS = """
cc_library(name = "all_headers", hdrs = glob(["**/*.h"]), includes = [".", "include"])
"""
_LOAD = re.compile(r'^load\(\s*"@([\w.-]+)//([^":]*):([^"]+)"([^)]*)\)', re.MULTILINE)
_LABEL = re.compile(r'"@([\w.-]+)(?://([\w./+-]*))?(?::([\w./+-]+))?"')


def _append(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(text)


def _place_files(published: Path) -> None:
    """Put the real headers, build files and programs in their repositories."""
    with zipfile.ZipFile(published) as wheel:
        for name in (member.filename for member in wheel.infolist() if not member.is_dir()):
            for folder, place in PINNED.items():
                if (rest := name.removeprefix(f"tensorflow/include/{folder}/")) != name:
                    _append(REPOSITORIES / place / rest, wheel.read(name).decode())
    folders = {
        sysconfig.get_path("include"): "python_x86_64/include/python3",
        numpy.get_include(): "pypi_numpy/site-packages/numpy/core/include",
        "/usr/include/jsoncpp": "jsoncpp_git",
        str(PORT / "repositories"): ".",
    }
    for folder, place in folders.items():
        shutil.copytree(folder, REPOSITORIES / place, dirs_exist_ok=True)
    for name, place in SHIPPED.items():
        _append(REPOSITORIES / place, (THIRD_PARTY / name).read_text())
    _append(REPOSITORIES / "com_google_protobuf/BUILD", WELL_KNOWN_TYPES)
    for place, command in PROGRAMS.items():
        _append(REPOSITORIES / place, f'#!/bin/sh\nexec {command} "$@"\n')
        (REPOSITORIES / place).chmod(0o755)


def _build_language() -> str:
    """The text of every file in which the tree can name a label."""
    files = [*Path("tensorflow").rglob("*"), *THIRD_PARTY.rglob("*"), Path("WORKSPACE")]
    named = re.compile(r"(?!workspace).*(BUILD(\.bazel)?|\.bzl|\.tpl)|WORKSPACE")
    texts = [file.read_text() for file in files if named.fullmatch(file.name) and file.is_file()]
    return "\n".join([*texts, BUILT_IN])


def _write_macros(text: str, real: set[str]) -> None:
    """Define what the tree loads: Bazel's rule of that name, or else a macro that does nothing."""
    loaded: dict[Path, set[str]] = defaultdict(set)
    for repository, package, name, symbols in _LOAD.findall(text):
        if repository not in real:
            loaded[REPOSITORIES / repository / package / name] |= {*re.findall(r'"(\w+)"', symbols)}
    for file, names in loaded.items():
        _append(file.with_name("BUILD"), "")
        for name in [] if file.exists() else sorted(names):
            rule = f'getattr(native, "{name}", dict)'
            _append(file, f"def {name}(*args, **attributes):\n    {rule}(**attributes)\n")


def _write_targets(text: str, real: set[str]) -> None:
    """Define each label that no build file does. It offers the headers of its repository."""
    wanted: dict[tuple[str, str], set[str]] = defaultdict(set)
    for repository, package, name in _LABEL.findall(text):
        if repository not in real and not name.endswith(".bzl"):
            wanted[repository, package].add(name or Path(package or repository).name)
    for (repository, package), names in wanted.items():
        build = REPOSITORIES / repository / package / "BUILD"
        lines = ['load("@//:stand_in.bzl", "stand_in")']
        for name in sorted(names - {"BUILD"}):
            is_program = (build.parent / f"{name}.sh").exists()
            program = f'sh_binary(name = "{name}", srcs = ["{name}.sh"])'
            lines.append(program if is_program else f'stand_in("{name}")')
        _append(build, "\n".join(["", *lines, ""]))
    for repository in {repository for repository, _ in wanted}:
        _append(REPOSITORIES / repository / "BUILD", ALL_HEADERS)


def main() -> None:
    """Write the repositories, WORKSPACE and bazelrc. The argument is the published wheel."""
    rules = (PORT / "WORKSPACE.rules").read_text()
    real = {"org_tensorflow", "bazel_tools", "platforms", "local_config_cc", "local_jdk"}
    real |= {"local_config_platform", "androidsdk", "androidndk"}
    real |= {*re.findall(r'_configure\(name = "(\w+)"', rules)}
    real |= {workspace.parent.name for workspace in REPOSITORIES.glob("*/WORKSPACE*")}
    Path("WORKSPACE").write_text(rules)
    _place_files(Path(sys.argv[1]))
    text = _build_language()
    _write_macros(text, real)
    _write_targets(text, real)

    lines = ['workspace(name = "org_tensorflow")']
    for folder in sorted(REPOSITORIES.iterdir()):
        _append(folder / "WORKSPACE", "")
        lines.append(f'local_repository(name = "{folder.name}", path = "{folder}")')
    Path("WORKSPACE").write_text("\n".join([*lines, rules]))
    Path("stand_in.bzl").write_text(STAND_IN)
    Path(".bazelignore").write_text(f"{REPOSITORIES}\n{PORT.name}\n")
    Path("configure.py").unlink()  # The bazelrc takes the place of what it writes.
    compiler = shlex.quote(f"--repo_env=CC={PORT.absolute() / 'clang'}")
    _append(Path(".tf_configure.bazelrc"), f"{(PORT / 'bazelrc').read_text()}build {compiler}\n")


if __name__ == "__main__":
    main()
