"""A small Bazel workspace with the traits of TensorFlow's that matter to the recipe."""

from tests.builders.workshop import kernel
from tests.support import write_tree

PACKAGE = "tensorflow/tools/pip_package"
PACK = """
    import sys, zipfile
    library, wheel = sys.argv[1:]
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.write(library, "small/libsmall.so")
        info = "small-1.0.dist-info/"
        archive.writestr(info + "METADATA", "Metadata-Version: 2.1\\nName: small\\nVersion: 1.0\\n")
        archive.writestr(info + "WHEEL", "Wheel-Version: 1.0\\nTag: py3-none-linux_x86_64\\n")
"""
WHEEL = "small-1.0-py3-none-linux_x86_64.whl"
LIBRARY = """
load("//tensorflow:tensorflow.bzl", "tf_copts")
config_setting(name = "no_sse4", values = {"copt": "-mno-sse4.2"})
config_setting(name = "eigen", define_values = {"tensorflow_mkldnn_contraction_kernel": "0"})
cc_binary(name = "generator", srcs = ["generator.c"])
genrule(name = "made", outs = ["made.c"], tools = [":generator"],
    cmd = "$(location :generator) >$@")
cc_library(name = "lite", srcs = ["lite.c"], alwayslink = 1,
    copts = select({":no_sse4": [], "//conditions:default": ["-msse4.2"]}))
cc_binary(name = "libsmall.so", linkshared = 1, copts = tf_copts(),
    srcs = ["top.c", "made.c"] + select({":eigen": ["eigen.c"], "//conditions:default": []}),
    deps = [":lite", "@far", "@XNNPACK", "@highway", "@libjpeg_turbo"])
"""
TARGETS = {
    "wheel": f"""load("@version//:type.bzl", "TYPE")
[] if TYPE == "release" else fail("this would be a .dev0 wheel")
genrule(name = "wheel", srcs = ["pack.py", "libsmall.so"],
    outs = ["wheel_house/{WHEEL}"], cmd = "python3 $(SRCS) $@")""",
    "build_pip_package": """sh_binary(name = "build_pip_package", srcs = ["pack.sh"],
    data = ["libsmall.so"])""",
}
VERSION_RULE = """
    def _write(ctx):
        ctx.file("BUILD", "")
        ctx.file("type.bzl", "TYPE = %r" % ctx.os.environ.get("ML_WHEEL_TYPE"))
    version = repository_rule(_write, environ = ["ML_WHEEL_TYPE"])
    def tf_copts():
        return ["-msse3"]
"""
# Each external repository, with its sources and the flags that it gives them.
EXTERNAL = {
    "far": ("far.c", []),
    "XNNPACK": ("sse2_kernel.c", ["-mno-sse3"]),
    "highway": ("avx512_kernel.c", ["-mavx512f"]),
    "libjpeg_turbo": ("jidct.o", []),
}
ASSEMBLE = """
genrule(name = "simd", srcs = ["jidct.asm"], outs = ["jidct.o"], cmd = "nasm -f elf64 -o $@ $<")
"""


def workspace(folder, target, version):
    """Write the workspace. Returns the options of `simdwheel build` that build it."""
    # Bazel would download these two, though its own C++ rules need nothing from them.
    places = {name: f"stubs/{name}" for name in ("rules_cc", "rules_java")}
    places |= {name: f"vendored/{name.lower()}_source" for name in EXTERNAL}
    files = {
        ".bazelversion": f"{version}\n",
        # As in a hermetic toolchain, the compiler is a wrapper that each action tells what to run.
        # The JVM's optimiser would cost more than these builds.
        ".bazelrc": "startup --host_jvm_args=-XX:TieredStopAtLevel=1\n"
        f"build --repo_env=CC={folder}/wrapper\n"
        "build --action_env=GCC_PATH=gcc --host_action_env=GCC_PATH=gcc\n",
        "wrapper": '#!/bin/sh\nexec "${GCC_PATH:?}" "$@"\n',
        "WORKSPACE": "".join(
            f'local_repository(name = "{n}", path = "{p}")\n' for n, p in places.items()
        )
        + 'load("//tensorflow:tensorflow.bzl", "version")\nversion(name = "version")\n',
        "stubs/rules_cc/WORKSPACE": "",
        "stubs/rules_cc/cc/BUILD": "",
        "stubs/rules_cc/cc/defs.bzl": "def cc_toolchain(**k):\n    native.cc_toolchain(**k)\n"
        "def cc_toolchain_suite(**k):\n    native.cc_toolchain_suite(**k)\n",
        "stubs/rules_java/WORKSPACE": "",
        "stubs/rules_java/java/BUILD": "",
        "stubs/rules_java/java/defs.bzl": "def java_runtime(**k):\n    native.java_runtime(**k)\n"
        "def java_import(**k):\n    native.java_import(**k)\n",
        "tensorflow/BUILD": "",
        "tensorflow/tensorflow.bzl": VERSION_RULE,
        f"{PACKAGE}/BUILD": LIBRARY + TARGETS[target] + "\n",
        **{f"{PACKAGE}/{name}.c": kernel(name) for name in ("top", "lite", "eigen")},
        f"{PACKAGE}/generator.c": "#include <stdio.h>\n#ifdef __AVX__\n#error a host tool\n#endif\n"
        'int main(void) { puts("int made;"); }\n',
        f"{PACKAGE}/pack.py": PACK,
        f"{PACKAGE}/pack.sh": "#!/bin/sh\n"
        f'python {PACKAGE}/pack.py bazel-bin/{PACKAGE}/libsmall.so "$1/{WHEEL}"\n',
        f"{places['libjpeg_turbo']}/jidct.asm": "section .note.GNU-stack\nsection .text\nret\n",
    }
    for name, (source, flags) in EXTERNAL.items():
        files[f"{places[name]}/WORKSPACE"] = ""
        files[f"{places[name]}/BUILD"] = (ASSEMBLE if source.endswith(".o") else "") + (
            f'cc_library(name = "{name}", srcs = ["{source}"], copts = {flags}, alwayslink = 1, '
            'visibility = ["//visibility:public"])'
        )
        if source.endswith(".c"):
            files[f"{places[name]}/{source}"] = f"int {name}(int a) {{ return a + 1; }}\n"
    write_tree(folder, files)
    for script in (f"{PACKAGE}/pack.sh", "wrapper"):
        (folder / script).chmod(0o755)
    return ["--project", "tensorflow", "--source", folder, "--no-bench"]
