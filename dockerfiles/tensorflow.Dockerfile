# For the tensorflow and tflite recipes. The libraries on the second list are those that
# tflite-debian takes from Debian 12.
ARG BASE=debian:12

# Bazelisk, from its makers' npm package, runs whichever Bazel a tree's .bazelversion names.
FROM ${BASE} AS bazelisk
RUN set -e; \
    apt-get update; \
    apt-get install -y --no-install-recommends ca-certificates npm; \
    npm install --prefix /tmp/npm @bazel/bazelisk; \
    install "/tmp/npm/node_modules/@bazel/bazelisk/bazelisk-linux_$(dpkg --print-architecture)" /bazelisk

FROM ${BASE}
COPY --from=bazelisk /bazelisk /usr/local/bin/bazelisk
RUN set -e; \
    apt-get update; \
    apt-get install -y --no-install-recommends ca-certificates ccache cmake g++ git make \
        ninja-build patch python3-dev python3-venv unzip zip; \
    apt-get install -y --no-install-recommends libabsl-dev libeigen3-dev \
        libfarmhash-dev libfp16-dev libgemmlowp-dev libneon-2-sse-dev libpthreadpool-dev; \
    rm -rf /var/lib/apt/lists/*
