# For any PEP 517 project, under the docker and cibuildwheel executors.
# BASE is a manylinux image, which only gains ccache, or a Debian image, which gains compilers
# and the layout that cibuildwheel expects.
ARG BASE=debian:12
FROM ${BASE}

RUN set -e; \
    if [ -d /opt/python ]; then \
        yum install -y ccache || apk add ccache || echo "Going on without ccache"; \
        exit 0; \
    fi; \
    apt-get update; \
    apt-get install -y --no-install-recommends ca-certificates ccache g++ gfortran git make patch \
        pkg-config python3-dev python3-venv; \
    rm -rf /var/lib/apt/lists/*; \
    tag=$(python3 -c 'import sys; print("cp{}{}".format(*sys.version_info))'); \
    python3 -m venv "/opt/python/$tag-$tag"; \
    "/opt/python/$tag-$tag/bin/pip" install --no-cache-dir auditwheel build patchelf; \
    ln -s "/opt/python/$tag-$tag/bin/auditwheel" "/opt/python/$tag-$tag/bin/patchelf" /usr/local/bin/; \
    [ -e /opt/python/cp39-cp39 ] || ln -s "$tag-$tag" /opt/python/cp39-cp39
