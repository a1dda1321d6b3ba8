"""Each way in which a sub-build loses flags, in one CMake project."""

import pytest

from tests.builders.workshop import has_avx, kernel, run_shimmed
from tests.support import need

pytestmark = pytest.mark.slow
# For each sub-build, whether CXXFLAGS alone reach it.
REACHED_BY_ENV = {
    "subdirectory": True,
    "fetched": True,
    "arguments": True,
    "overwrites": False,
    "configured": True,
    "assigns": False,
    "sets": False,
    "absolute": True,
    "hardwired": False,
}
TOP = """
    cmake_minimum_required(VERSION 3.18)
    project(top CXX)
    include(ExternalProject)
    include(FetchContent)
    set(CMAKE_POSITION_INDEPENDENT_CODE ON)
    add_subdirectory(subdirectory)
    add_subdirectory(sets)
    FetchContent_Declare(fetched SOURCE_DIR ${CMAKE_SOURCE_DIR}/fetched)
    FetchContent_MakeAvailable(fetched)
    add_library(top SHARED top.cpp)
    target_link_libraries(top -Wl,--whole-archive subdirectory sets fetched)

    macro(external name folder)
      ExternalProject_Add(${name} SOURCE_DIR ${CMAKE_SOURCE_DIR}/${name} INSTALL_COMMAND ""
        BUILD_BYPRODUCTS ${folder}/lib${name}.a ${ARGN})
      add_dependencies(top ${name})
      target_link_libraries(top ${folder}/lib${name}.a)
    endmacro()
    macro(with_cmake name)
      external(${name} ${CMAKE_BINARY_DIR}/${name}-prefix/src/${name}-build CMAKE_ARGS ${ARGN})
    endmacro()
    macro(with_make name configure)
      external(${name} ${CMAKE_SOURCE_DIR}/${name} BUILD_IN_SOURCE ON
        CONFIGURE_COMMAND ${configure} BUILD_COMMAND make)
    endmacro()
    with_cmake(arguments -DCMAKE_BUILD_TYPE=Release)
    with_cmake(overwrites -DCMAKE_CXX_FLAGS=-O2)
    with_cmake(absolute -DCMAKE_CXX_COMPILER=/usr/bin/g++)
    with_make(configured "sh;configure")
    with_make(assigns true)
    with_make(hardwired true)
    target_link_libraries(top -Wl,--no-whole-archive)
"""
BUILD = "cmake -S . -B build -G {} >/dev/null && cmake --build build"


def cmake_library(name, first=""):
    lines = ["cmake_minimum_required(VERSION 3.18)", f"project({name} CXX)", first]
    return "\n".join([*lines, f"add_library({name} STATIC {name}.cpp)", ""])


def makefile(name, compiler, flags=""):
    return f"{flags}\nall:\n\t{compiler} -c {name}.cpp\n\tar rcs lib{name}.a {name}.o\n"


FILES = {
    "CMakeLists.txt": TOP,
    "top.cpp": kernel("top"),
    **{f"{name}/{name}.cpp": kernel(name) for name in REACHED_BY_ENV},
    **{
        f"{name}/CMakeLists.txt": cmake_library(name)
        for name in ("subdirectory", "fetched", "arguments", "overwrites", "absolute")
    },
    "sets/CMakeLists.txt": cmake_library("sets", "set(CMAKE_CXX_FLAGS -O2)"),
    "configured/configure": 'sed "s|@FLAGS@|$CXXFLAGS|" Makefile.in | tee config.status >Makefile',
    "configured/Makefile.in": makefile("configured", "$(CXX) $(CXXFLAGS)", "CXXFLAGS = @FLAGS@"),
    "assigns/Makefile": makefile("assigns", "$(CXX) $(CXXFLAGS)", "CXXFLAGS = -O2"),
    "hardwired/Makefile": makefile("hardwired", "/usr/bin/gcc -O2"),
}


def built(folder, generator, **options):
    need("cmake", "ninja", "/usr/bin/g++")
    return run_shimmed(folder, FILES, BUILD.format(generator), **options)


@pytest.fixture(scope="module")
def with_shims(tmp_path_factory):
    return built(tmp_path_factory.mktemp("shim"), "Ninja")


@pytest.fixture(scope="module")
def with_env(tmp_path_factory):
    return built(tmp_path_factory.mktemp("env"), "'Unix Makefiles'", inject="env")


@pytest.mark.parametrize("name", REACHED_BY_ENV)
def test_the_shims_reach_it_once(with_shims, name):
    unit = with_shims.unit(f"{name}.cpp")
    assert (unit.status, unit.level, unit.binaries) == ("reached", "avx2", ("libtop.so",))
    assert unit.added.count("-march=x86-64-v3") == 1
    assert has_avx(with_shims.file(f"{name}*.o"))


@pytest.mark.parametrize(("name", "reached"), REACHED_BY_ENV.items())
def test_the_ledger_foretells_what_cxxflags_reach(with_shims, with_env, name, reached):
    assert has_avx(with_env.file(f"{name}*.o")) == reached
    assert with_env.unit(f"{name}.cpp").status == ("reached" if reached else "missed")
    assert with_shims.unit(f"{name}.cpp").reached_by_env == reached


def test_trial_compiles_are_not_units_and_nothing_is_unaccounted_for(with_shims, with_env):
    for result in (with_shims, with_env):
        assert len(result.account.units) == len(REACHED_BY_ENV) + 1
        assert result.account.strays == ()


@pytest.mark.parametrize("name", ["top", *REACHED_BY_ENV])
def test_sub_builds_are_named(with_shims, with_env, name):
    assert with_shims.unit(f"{name}.cpp").subproject == name
    assert with_env.unit(f"{name}.cpp").subproject == name


@pytest.mark.parametrize(
    ("link", "stray"),
    [
        ("hidden.o", "hidden.o"),
        ("-Wl,--whole-archive -L. -lh -Wl,--no-whole-archive", "(hidden.o)"),
    ],
)
def test_a_compiler_that_meets_no_shim_is_reported_by_file(shimmed, link, stray):
    result = shimmed(
        {"seen.c": kernel("seen"), "hidden.c": kernel("hidden")},
        "env -i PATH=/usr/bin /usr/bin/gcc -O2 -c hidden.c; ar rcs libh.a hidden.o; "
        f"$CC -O2 -c seen.c; $CC -shared -o out.so seen.o {link}",
    )
    (found,) = result.account.strays
    assert found.file.endswith(stray)
    assert found.binary == "out.so"


def test_an_object_replaced_after_its_compile_is_not_taken_for_the_recorded_one(shimmed):
    result = shimmed(
        {"a.c": kernel("a")},
        "$CC -O2 -c a.c; mkdir other; env -i PATH=/usr/bin gcc -O2 -c a.c -o other/a.o; "
        "ar rcs liba.a other/a.o; $CC -shared -o out.so liba.a",
    )
    assert [stray.file for stray in result.account.strays] == ["liba.a(a.o)"]


def test_a_library_that_no_shim_saw_linked_is_reported(shimmed):
    result = shimmed({"a.c": kernel("a")}, "env -i PATH=/usr/bin gcc -shared -o out.so a.c")
    assert [stray.file for stray in result.account.strays] == ["out.so"]


def test_a_prebuilt_object_under_keep_is_listed_and_not_missed(shimmed):
    commands = "env -i PATH=/usr/bin gcc -c blob.c; $CC -shared -o out.so blob.o"
    found = shimmed({"blob.c": kernel("blob")}, commands, keep="blob.o").account
    assert (found.strays, found.prebuilt) == ((), ("blob.o",))


@pytest.mark.parametrize(
    ("library", "is_toolchain"),
    [("sysroot/libm2.a", True), ("llvm/libc++.a", True), ("vendored/libm2.a", False)],
)
def test_a_hermetic_toolchains_libraries_are_no_strays(shimmed, library, is_toolchain):
    commands = (
        f"env -i PATH=/usr/bin gcc -c blob.c; mkdir -p sysroot llvm vendored; ar rcs {library} "
        f"blob.o; $CC -shared -nostdlib --sysroot=sysroot -o out.so a.c {library}"
    )
    found = shimmed({"blob.c": kernel("blob"), "a.c": kernel("a")}, commands).account
    assert (bool(found.prebuilt), bool(found.strays)) == (is_toolchain, not is_toolchain)
