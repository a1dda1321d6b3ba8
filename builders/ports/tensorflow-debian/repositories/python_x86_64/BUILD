# build_pip_package.sh looks for an interpreter and its headers under this name.
load("@bazel_tools//tools/python:toolchain.bzl", "py_runtime_pair")

cc_library(name = "headers", hdrs = glob(["include/**/*.h"]), includes = ["include/python3"])
py_runtime(name = "runtime", files = [], interpreter = "bin/python3", python_version = "PY3")
py_runtime_pair(name = "runtimes", py3_runtime = ":runtime")
toolchain(name = "toolchain", toolchain = ":runtimes", toolchain_type = "@bazel_tools//tools/python:toolchain_type")
