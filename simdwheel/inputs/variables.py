"""Which of the shell's variables a stage gets. Each is passed and recorded, or else withheld.

There are two exceptions. PATH is recorded by the programs that were found on it, so that another
shell's PATH serves as long as it finds the same ones. `_ACCESS` is passed and not recorded.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from simdwheel import host, store
from simdwheel.inputs.patterns import matcher
from simdwheel.progress import say_once

Patterns = tuple[str, ...]
"""Names of variables, such as `("CC", "CMAKE_*", "!CMAKE_GENERATOR")`."""


def _patterns(*lines: str) -> Patterns:
    return tuple(" ".join(lines).split())


FOR_PIP = _patterns(
    "PIP_CONSTRAINT PIP_BUILD_CONSTRAINT PIP_NO_BINARY PIP_ONLY_BINARY PIP_PRE PIP_PREFER_BINARY"
)
"""What decides which versions pip picks from an index."""

FOR_BUILDS = _patterns(
    # Compilers, linkers, make and autoconf.
    "CC CXX CPP CXXCPP FC F77 F90 AS AR LD NM RANLIB STRIP OBJCOPY NASM LDSHARED LDCXXSHARED",
    "CC_* CXX_* AR_* *FLAGS *FLAGS_* LIBS LDLIBS CPATH *_INCLUDE_PATH LIBRARY_PATH LD_RUN_PATH",
    "LD_LIBRARY_PATH COMPILER_PATH GCC_* CCC_OVERRIDE_OPTIONS CONFIG_SITE ACLOCAL_PATH",
    "PKG_CONFIG* SOURCE_DATE_EPOCH HOME XDG_CONFIG_HOME XDG_CACHE_HOME",
    # A compiler cache's settings may change an object, unless they are about its storage or logs.
    "SCCACHE_BASEDIR* CCACHE_* !CCACHE_DIR !CCACHE_TEMPDIR !CCACHE_MAX* !CCACHE_*COMPRESS*",
    "!CCACHE_*_STORAGE !CCACHE_*REMOTE_ONLY !CCACHE_*READONLY* !CCACHE_*STATS* !CCACHE_LOGFILE",
    # Build backends and build systems.
    "CMAKE_* SKBUILD_* MESON* NINJA SETUPTOOLS_* DIST_EXTRA_CONFIG HATCH_BUILD_* PDM_BUILD_*",
    "CYTHON_* NPY_* _PYTHON_HOST_PLATFORM _PYTHON_SYSCONFIGDATA_NAME AUDITWHEEL_* BAZEL*",
    *FOR_PIP,
    # Other languages, and the homes of toolchains.
    "MATURIN_* PYO3_* RUSTC* RUSTUP_HOME RUSTUP_TOOLCHAIN CARGO_HOME CARGO_BUILD_* CARGO_PROFILE_*",
    "CARGO_TARGET_*_LINKER GOROOT GOPATH GOAMD64 GOARM64 CGO_* JAVA_HOME CUDA_HOME CUDA_PATH",
    "CUDACXX CUDAARCHS CUDAHOSTCXX MKLROOT CONDA_PREFIX CONDA_BUILD_SYSROOT PYENV_ROOT",
    "PYENV_VERSION",
    # simdwheel sets these job counts itself.
    "!CMAKE_BUILD_PARALLEL_LEVEL !CARGO_BUILD_JOBS !NPY_NUM_BUILD_JOBS !MFLAGS",
)
"""What toolchains read, whichever project they build."""

FOR_CONTAINERS = _patterns("SOURCE_DATE_EPOCH")

FOR_RUNS = _patterns(
    *host.DISPATCH_VARIABLES,
    *FOR_PIP,
    "HOME XDG_CACHE_HOME LD_LIBRARY_PATH LD_PRELOAD MALLOC_* JAVA_HOME CUDA_* NVIDIA_*",
    "PYTHONHASHSEED PYTHONMALLOC PYTHONOPTIMIZE PYTHONWARNINGS PYTHON_GIL PYTHON_JIT",
    "OMP_* GOMP_* KMP_* MKL_* OPENBLAS_* BLIS_* ONEDNN_* DNNL_* NPY_* NUMBA_*",
    "TF_* TORCH* PYTORCH_* JAX_* KERAS_* HF_*",
)
"""What the loader, Python and numerical libraries read, whichever workload runs."""

# These say how to reach the network or a cache, and how much room there is. They hold secrets and
# differ between shells, and they change a result only through what the network answers.
_ACCESS = _patterns(
    "http_proxy https_proxy ftp_proxy all_proxy no_proxy",
    "HTTP_PROXY HTTPS_PROXY FTP_PROXY ALL_PROXY NO_PROXY NETRC",
    "SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO",
    "SSH_AUTH_SOCK GIT_SSH GIT_SSH_COMMAND GIT_ASKPASS",
    "PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_FIND_LINKS PIP_NO_INDEX PIP_TRUSTED_HOST PIP_CERT",
    "PIP_CLIENT_CERT PIP_PROXY PIP_CONFIG_FILE PIP_TIMEOUT PIP_DEFAULT_TIMEOUT PIP_RETRIES",
    "PIP_CACHE_DIR PIP_NO_CACHE_DIR PIP_KEYRING_PROVIDER PIP_DISABLE_PIP_VERSION_CHECK",
    "PYTHON_KEYRING_BACKEND DBUS_SESSION_BUS_ADDRESS GOOGLE_APPLICATION_CREDENTIALS",
    "CARGO_HTTP_* CARGO_NET_* CARGO_REGISTRIES_* GOPROXY GOPRIVATE",
    # A build gives ccache a temporary folder of its own, as the user's may hold inputs too.
    "CCACHE_* !CCACHE_TEMPDIR SCCACHE_* DISTCC_* TMPDIR",
)
_OF_EVERY_SHELL = _patterns(
    "_ PWD OLDPWD SHLVL SHELL TERM* COLORTERM LS_COLORS PS1 LANG LANGUAGE LC_* SSH_* XDG_* TMUX*",
    "SIMDWHEEL_* CCACHE_TEMPDIR VIRTUAL_ENV* PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE",
)
"""Nobody wonders where these went, so the message leaves them out."""
_JOB_COUNT = re.compile(r"(?<!\S)(-[jl] ?[\d.]*|--jobs\S*|--load-average\S*)(?!\S)")


def chosen(patterns: Patterns) -> dict[str, str]:
    """The shell's variables that fit."""
    fits = matcher(patterns).fullmatch
    return {name: value for name, value in os.environ.items() if fits(name)}


def digests(patterns: Patterns) -> dict[str, str]:
    """What is recorded of the variables that fit. A value may be a secret."""
    values = chosen((*patterns, "!PATH"))
    # Beside the job count, this holds assignments that override those of each Makefile.
    if make_flags := _JOB_COUNT.sub("", values.pop("MAKEFLAGS", "")).strip():
        values["MAKEFLAGS"] = make_flags
    # The folder of a cache is no input, but the settings in it are.
    if "CCACHE_*" in patterns and (folder := os.environ.get("CCACHE_DIR")):
        with suppress(OSError):
            values["CCACHE_DIR/ccache.conf"] = store.sha256(Path(folder, "ccache.conf"))
    return {name: store.fingerprint(name, value) for name, value in sorted(values.items())}


def environment(patterns: Patterns) -> dict[str, str]:
    """All the variables that a stage on this machine starts with."""
    return {"LANG": "C.UTF-8", **chosen(("PATH", *_ACCESS)), **chosen(patterns)}


def isolated() -> dict[str, str]:
    """All the shell's variables, less those that would put other packages on a child's path."""
    leaks = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")
    return {name: value for name, value in os.environ.items() if name not in leaks}


def say_withheld(stage: str, patterns: Patterns, passed: dict[str, str]) -> None:
    """Name the shell's variables that a stage does not get. A command says so once."""
    overridden = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    known = chosen((*_OF_EVERY_SHELL, *overridden, "PATH"))
    if names := sorted(os.environ.keys() - passed.keys() - known.keys()):
        say_once(
            f"Withheld from {stage}: {' '.join(names)}. "
            "To pass a variable, list it under the project's `pass_env`."
        )
