"""Other languages, build systems, targets, caches and machines."""

import os
import shutil
import socket
import subprocess
import time

import pytest

from simdwheel import process
from simdwheel.verify.audit.run import audit
from tests.builders.workshop import has_avx, kernel, run_shimmed
from tests.support import need, write_tree

FILES = {"a.c": kernel("a")}
RUST = {
    "Cargo.toml": """
        [package]
        name = "sample"
        version = "1.0.0"
        [lib]
        crate-type = ["cdylib"]
    """,
    "build.rs": "fn main() {}",
    "src/lib.rs": """
        #[cfg(not(target_feature = "avx2"))]
        compile_error!("the level did not arrive");
        #[no_mangle]
        pub extern "C" fn scale(a: f32, b: f32) -> f32 { a * b }
    """,
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.parametrize("compiler", ["$FC", "/usr/bin/gfortran"])
def test_fortran(shimmed, compiler):
    need("/usr/bin/gfortran")
    source = "subroutine scale(a, b)\n  real :: a, b\n  a = a * b\nend subroutine\n"
    result = shimmed({"a.f90": source}, f"{compiler} -O2 -c a.f90")
    assert result.unit("a.f90").level == "avx2"
    assert has_avx(result.tree / "a.o")


@pytest.mark.slow
def test_meson(shimmed):
    need("meson", "ninja")
    files = {
        **FILES,
        "meson.build": "project('top', 'c')\n"
        "shared_library('top', 'a.c', link_whole: subproject('inner').get_variable('lib'))\n",
        "subprojects/inner/b.c": kernel("b"),
        "subprojects/inner/meson.build": "project('inner', 'c')\n"
        "lib = static_library('inner', 'b.c', c_args: '-march=x86-64')\n",
    }
    result = shimmed(files, "meson setup build --buildtype=release; ninja -C build")
    assert [(u.subproject, u.level) for u in result.account.units] == [
        ("inner", "avx2"),
        ("sample", "avx2"),
    ]
    assert (result.unit("b.c").reached_by_env, result.account.strays) == (False, ())
    assert has_avx(result.file("b.c.o"))


@pytest.mark.parametrize("rustflags", [None, '["-C", "target-cpu=native", "--cfg", "own"]'])
@pytest.mark.slow
def test_rust(shimmed, rustflags):
    need("cargo")
    files = dict(RUST)
    if rustflags:
        files[".cargo/config.toml"] = f"[build]\nrustflags = {rustflags}\n"
        files["src/lib.rs"] += '#[cfg(not(own))]\ncompile_error!("its own flags were lost");'
    result = shimmed(files, "cargo build --release --offline")
    (unit,) = result.account.units
    assert (unit.source, unit.level, unit.optimised) == ("src/lib.rs", "avx2", True)
    assert unit.removed == (("-Ctarget-cpu=native",) if rustflags else ())
    assert result.account.strays == ()


@pytest.mark.parametrize("level", ["sse2", "avx", "avx2"])
@pytest.mark.slow
def test_clang_cl_in_a_sub_build_that_overwrites_its_flags(shimmed, tmp_path, monkeypatch, level):
    need("clang", "lld-link", "llvm-lib-14", "cmake", "ninja")
    (tmp_path / "clang-cl").symlink_to(shutil.which("clang"))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    windows = (
        "-G Ninja -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_BUILD_TYPE=Release "
        f"-DCMAKE_AR={shutil.which('llvm-lib-14')} -DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY"
    )
    files = {
        "CMakeLists.txt": f"""
            cmake_minimum_required(VERSION 3.18)
            project(top NONE)
            include(ExternalProject)
            ExternalProject_Add(inner SOURCE_DIR ${{CMAKE_SOURCE_DIR}}/inner INSTALL_COMMAND ""
              BINARY_DIR ${{CMAKE_SOURCE_DIR}}/out CMAKE_ARGS {windows} -DCMAKE_C_FLAGS=/arch:SSE2)
        """,
        "inner/CMakeLists.txt": "cmake_minimum_required(VERSION 3.18)\n"
        "project(inner C)\nadd_library(inner STATIC a.c)\n",
        "inner/a.c": "int _fltused;\n__declspec(dllexport) " + kernel("a"),
    }
    result = shimmed(
        files,
        "cmake -S . -B build -G Ninja; cmake --build build; "
        "lld-link /dll /noentry /nodefaultlib /machine:x64 /include:a /out:a.dll out/inner.lib",
        level=level,
        variant={"compiler": "clang-cl"},
    )
    unit = result.unit("a.c")
    assert (unit.subproject, unit.level, unit.binaries) == ("inner", level, ("a.dll",))
    assert level == "sse2" or f"/arch:{level.upper()}" in unit.added
    (binary,) = audit(result.tree / "a.dll").targets[0].binaries
    assert (binary.format, binary.requires.level) == ("pe", level)


@pytest.mark.parametrize("level", ["armv8", "armv8.1", "armv8.2", "sve", "sve2"])
@pytest.mark.slow
def test_a_cross_build_leaves_host_tools_alone(shimmed, level):
    need("aarch64-linux-gnu-gcc")
    files = {**FILES, "tool.c": "int main(void) { return 0; }"}
    commands = "gcc tool.c -o tool; ./tool; $CC -O2 -march=armv8-a -shared -o out.so a.c"
    result = shimmed(files, commands, level=level)
    assert (result.unit("a.c").status, result.unit("a.c").level) == ("reached", level)
    assert (result.unit("tool.c").status, result.unit("tool.c").added) == ("host", ())


@pytest.mark.parametrize("cache", ["ccache", "sccache"])
@pytest.mark.slow
def test_a_cache_serves_each_variant_its_own_object(tmp_path, monkeypatch, cache):
    need(cache)
    monkeypatch.setenv(f"{cache.upper()}_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("SCCACHE_SERVER_PORT", str(free_port()))
    (tmp_path / "a.c").write_text(kernel("a"))
    # The project asks for the cache too, which would put it in front of the shim.
    commands = f"cd {tmp_path}; rm -f a.o; {cache} $CC -O2 -c a.c"
    try:
        for level in ("sse2", "avx2", "sse2", "avx2"):
            result = run_shimmed(tmp_path, FILES, commands, level=level, execution={"cache": cache})
            assert has_avx(tmp_path / "a.o") == (level == "avx2")
            assert result.unit("a.c").level == level
        query = "--print-stats" if cache == "ccache" else "--show-stats"
        words = process.check([cache, query], "no statistics").split()
        hits = "preprocessed_cache_hit" if cache == "ccache" else "hits"
        assert words[words.index(hits) + 1] == "2"
    finally:
        if cache == "sccache":
            subprocess.run(["sccache", "--stop-server"], capture_output=True)


WRAPPER_IN_C = """
    #include <stdio.h>
    #include <unistd.h>
    int main(int count, char **words) {
        char flag[99], *all[999] = {"/usr/bin/gcc", flag};
        fscanf(fopen(FLAGS, "r"), "%98s", flag);
        for (int i = 1; i < count; i++) all[i + 1] = words[i];
        return execv(all[0], all);
    }
"""
TOOLS = {
    "a.c": 'enum e {A}; int size = sizeof(enum e); __asm__(".ifdef NEW; .byte 7; .endif");',
    "b.s": '.include "part.inc"',
    "includes.c": r'__asm__(".include \"part.inc\"");',
    "embeds.c": '#define EMBED(name) __asm__(".incbin " #name)\nEMBED("part.inc");',
    "line.c": "#line 10\nint line(void) { return __builtin_LINE(); }",
    "part.inc": ".byte 1\n",
    "next.c": "int next(int n) { return n + 1; }",
    "flags": "-fno-short-enums",
    "as-flags": "-W",
    "wrapper.c": WRAPPER_IN_C,
    "script-cc": '#!/bin/sh\nexec /usr/bin/gcc $(cat flags) "$@"',
    "script-as": '#!/bin/sh\nexec /usr/bin/as $(cat as-flags) "$@"',
    "as.c": WRAPPER_IN_C.replace("/usr/bin/gcc", "/usr/bin/as"),
}
NEW_SYMBOL = "echo --defsym=NEW=1 >as-flags"
AS_CLANG = 'ln -s "$(command -v clang)" bin/clang; ln -s clang bin/gcc'


@pytest.mark.slow
@pytest.mark.parametrize("cache", ["ccache", "sccache"])
@pytest.mark.parametrize(
    ("setup", "call", "change"),
    [
        ("cp script-cc bin/gcc", "-c a.c", "echo -fshort-enums >flags"),
        (
            r"/usr/bin/gcc -DFLAGS=\"$PWD/flags\" wrapper.c -o bin/gcc",
            "-c a.c",
            "echo -fshort-enums >flags",
        ),
        (NEW_SYMBOL, "-c a.c", r"/usr/bin/gcc -DFLAGS=\"$PWD/as-flags\" as.c -o bin/as"),
        ("cp script-as bin/as", "-c a.c", NEW_SYMBOL),
        (":", "-Wa,@as-flags -c a.c", NEW_SYMBOL),
        (":", "-c b.s", "echo .byte 2 >part.inc"),
        (":", "-MD -c includes.c", "echo .byte 2 >part.inc"),
        (":", "-c embeds.c", "echo .byte 2 >part.inc"),
        (":", "-c line.c", "sed -i s/10/20/ line.c"),
        (
            f"{AS_CLANG}; echo fun:next >'a list'",
            "-fsanitize=signed-integer-overflow '-fsanitize-ignorelist=a list' -c next.c",
            "echo fun:other >'a list'",
        ),
        (
            rf"{AS_CLANG}; printf 'next:9000:900\n 0: 900\n' >samples",
            "-O2 -fprofile-sample-use=samples -c next.c",
            r"printf 'other:9000:900\n 0: 900\n' >samples",
        ),
        (r"/usr/bin/gcc -DFLAGS=\"$PWD/as-flags\" as.c -o bin/as", "-c a.c", NEW_SYMBOL),
    ],
)
def test_a_cache_gives_no_object_of_another_toolchain(
    tmp_path, monkeypatch, cache, setup, call, change
):
    need(cache, "clang")
    write_tree(tmp_path, TOOLS)
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path}/bin", prepend=":")
    monkeypatch.setenv(f"{cache.upper()}_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("SCCACHE_SERVER_PORT", str(free_port()))
    monkeypatch.chdir(tmp_path)  # The wrappers read their flags from here.

    def object_after(commands):
        subprocess.run(["sh", "-ec", f"chmod +x script-*; {commands}"], check=True)
        compile_it = f"cd {tmp_path}; rm -f out.o; gcc {call} -o out.o"
        run_shimmed(tmp_path, FILES, compile_it, execution={"cache": cache})
        return (tmp_path / "out.o").read_bytes()

    try:
        assert object_after(setup) != object_after(change)
    finally:
        if cache == "sccache":
            subprocess.run(["sccache", "--stop-server"], capture_output=True)


@pytest.mark.slow
def test_clang_finds_its_object_in_the_cache_from_a_new_folder(tmp_path, monkeypatch):
    need("ccache", "clang")
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "cache"))
    commands = "for d in 1 2; do (mkdir $d; cd $d; clang -O2 -c ../a.c); done"
    run_shimmed(tmp_path, FILES, commands, execution={"cache": "ccache"})
    assert "preprocessed_cache_hit\t1" in process.check(
        ["ccache", "--print-stats"], "no statistics"
    )


@pytest.mark.slow
@pytest.mark.parametrize("asker", ["shell", "project"])
def test_only_the_project_can_have_ccache_skip_the_preprocessor(tmp_path, monkeypatch, asker):
    need("ccache")
    shortcuts = {"CCACHE_DEPEND": "1", "CCACHE_DIRECT": "1"}
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "cache"))
    for name, value in shortcuts.items() if asker == "shell" else ():
        monkeypatch.setenv(name, value)
    env = shortcuts if asker == "project" else {}
    commands = "touch -d yesterday a.c; gcc -MD -c a.c; gcc -MD -c a.c"
    run_shimmed(tmp_path, FILES, commands, execution={"cache": "ccache"}, env=env)
    statistics = process.check(["ccache", "--print-stats"], "no statistics").splitlines()
    by_project = int(asker == "project")
    assert f"direct_cache_hit\t{by_project}" in statistics
    assert f"preprocessed_cache_miss\t{1 - by_project}" in statistics


@pytest.mark.slow
def test_distcc_gets_the_flags_before_distribution(shimmed, tmp_path, monkeypatch):
    need("distcc", "distccd")
    port, log = free_port(), tmp_path / "server.log"
    monkeypatch.setenv("DISTCC_DIR", str(tmp_path))
    monkeypatch.setenv("DISTCC_FALLBACK", "0")
    server = ["distccd", "--daemon", "--no-detach", "--log-stderr", "--verbose", f"--port={port}"]
    server += ["--listen=127.0.0.1", "--allow=127.0.0.1"]
    with (
        log.open("w") as file,
        process.started(server, stderr=file, env={"PATH": "/usr/bin"}) as child,
    ):
        while "listening on" not in log.read_text():
            assert child.poll() is None, log.read_text()
            time.sleep(0.05)
        execution = {"cache": "none", "distcc": f"127.0.0.1:{port}"}
        result = shimmed(FILES, "$CC -O2 -c a.c", execution=execution)
    assert "-march=x86-64-v3" in log.read_text()
    assert len(result.account.units) == 1
    assert has_avx(result.tree / "a.o")
