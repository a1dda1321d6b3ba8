# For the torch recipe. The libraries on the second list are those that torch-debian takes from
# Debian 12, as its tarball has no bundled ones.
ARG BASE=debian:12
FROM ${BASE}

RUN set -e; \
    apt-get update; \
    apt-get install -y --no-install-recommends ca-certificates ccache clang cmake g++ git \
        libblas-dev libopenblas-dev make ninja-build patch python3-dev python3-venv; \
    apt-get install -y --no-install-recommends flatbuffers-compiler libcpuinfo-dev libeigen3-dev \
        libflatbuffers-dev libfmt-dev libfp16-dev libfxdiv-dev libonnx-dev libprotobuf-dev \
        libprotoc-dev libpsimd-dev libpthreadpool-dev libsleef-dev libxnnpack-dev \
        protobuf-compiler pybind11-dev; \
    rm -rf /var/lib/apt/lists/*
