#!/bin/bash
# Sets up a Python for Windows and one for aarch64 in a folder, for the tests of those systems.
# It needs micromamba, wine, qemu-user and libc6-arm64-cross. Then set SIMDWHEEL_TEST_HOSTS to it.
set -euo pipefail
mkdir -p "$1"
cd "$1"

create() { micromamba create -q -y -p "$PWD/$1" --platform "$2" -c conda-forge python=3.11 >/dev/null; }
CONDA_OVERRIDE_GLIBC=2.28 create arm linux-aarch64
create windows win-64
WINEPREFIX=$PWD/wine WINEDEBUG=-all wineboot --init >/dev/null 2>&1

# A Python starts its workers by its own name, which must therefore start qemu.
cat >arm/bin/emulated-python <<'END'
#!/bin/sh
# With GLib before 2.76, a guest that forks among threads can hang: qemu's issue 285.
export G_SLICE=always-malloc
exec qemu-aarch64 -L /usr/aarch64-linux-gnu -0 "$0" "$(dirname "$0")/python" "$@"
END
chmod +x arm/bin/emulated-python
