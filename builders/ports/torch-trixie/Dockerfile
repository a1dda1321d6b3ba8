# The compiler and the libraries of Debian 13 that its PyTorch 2.6.0 is patched to use.
ARG BASE=debian:13
FROM ${BASE}

RUN set -e; \
    apt-get update; \
    apt-get install -y --no-install-recommends ca-certificates ccache clang cmake g++ git lld \
        ninja-build patch python3-dev python3-venv flatbuffers-compiler-dev protobuf-compiler \
        libcpp-httplib-dev libcpuinfo-dev libeigen3-dev libflatbuffers-dev libfmt-dev libfp16-dev \
        libfxdiv-dev liblapack-dev libomp-dev libonnx-dev libprotobuf-dev libprotoc-dev \
        libpsimd-dev libpthreadpool-dev libsleef-dev nlohmann-json3-dev pybind11-dev; \
    rm -rf /var/lib/apt/lists/*
