#!/bin/sh
# Starts a private Docker engine, with a base image made from Debian's packages. It is for
# machines that have no engine or cannot pull images, and needs root, dockerd and mmdebstrap.
#
#   eval "$(dockerfiles/local-engine.sh start DIR [SUITE])"    SUITE defaults to bookworm
#   dockerfiles/local-engine.sh stop DIR
set -eu
[ $# -ge 2 ] || { sed -n '2,6s/^# \{0,1\}//p' "$0" >&2 && exit 2; }
mkdir -p "$2"
home=$(cd "$2" && pwd) suite=${3:-bookworm}
image=simdwheel-base:$suite
export DOCKER_HOST="unix://$home/docker.sock"

running() { docker info >/dev/null 2>&1; }

start_engine() {
    # With no bridge, the engine leaves the firewall alone. Builds use the host's network.
    setsid dockerd --data-root "$home/data" --exec-root "$home/exec" --pidfile "$home/pid" \
        --host "$DOCKER_HOST" --bridge=none --iptables=false --ip-forward=false --ip-masq=false \
        >"$home/log" 2>&1 </dev/null &
    for _ in $(seq 60); do
        running && return
        sleep 1
    done
    tail "$home/log" >&2
    exit 1
}

make_base() {
    mirror=$(apt-get indextargets --format "\$(REPO_URI)" 'Label: Debian' | head -n 1)
    [ -n "$mirror" ] || { echo "apt knows no Debian mirror: run apt-get update" >&2 && exit 1; }
    # The image trusts the certificates that this machine does, so it works behind the same proxy.
    trusted=/usr/local/share/host-certificates.pem
    mmdebstrap --quiet --variant=apt --include=ca-certificates \
        --customize-hook="upload /etc/ssl/certs/ca-certificates.crt $trusted" \
        "$suite" "$home/base.tar" "deb $mirror $suite main" >&2
    docker import --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin' \
        --change "ENV PIP_CERT=$trusted SSL_CERT_FILE=$trusted NODE_EXTRA_CA_CERTS=$trusted" \
        "$home/base.tar" "$image" >&2
    rm "$home/base.tar"
}

case $1 in
start)
    running || start_engine
    docker image inspect "$image" >/dev/null 2>&1 || make_base
    echo "export DOCKER_HOST='$DOCKER_HOST' SIMDWHEEL_BASE_IMAGE='$image'"
    ;;
stop)
    if running; then
        kill "$(cat "$home/pid")"
        while [ -e "$home/pid" ]; do sleep 1; done
    fi
    ;;
*) echo "The first argument is start or stop." >&2 && exit 2 ;;
esac
