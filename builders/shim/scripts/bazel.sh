# shellcheck shell=sh
# Gets ready to run Bazel. A build script sources this.

# Bazel dies where its user has no name, as in a container.
export USER="${USER:-builder}"

# choose_bazel VERSION FOLDER: sets $bazel, and fails unless it is that version.
# FOLDER/share/bazel is to be the output user root.
choose_bazel() {
    export USE_BAZEL_VERSION="$1" # For Bazelisk.
    bazel=$(command -v bazelisk || command -v bazel)
    case "$("$bazel" --version) " in "bazel $1"[!0-9]*) ;; *) [ -z "$1" ] || return 1 ;; esac

    # conda-forge's Bazel runs only with the helpers in its package, which find their libraries in
    # ../../lib. Bazel calls those corrupt unless they are dated in the future, so it gets a copy.
    prefix=$(dirname "$(readlink -f "$bazel")")/..
    if [ -d "$prefix/share/bazel/install" ] && [ ! -e "$2/lib" ]; then
        mkdir -p "$2/share/bazel"
        cp -rf "$prefix/share/bazel/install" "$2/share/bazel"
        find "$2/share/bazel/install" -exec touch -d '+10 years' {} +
        ln -s "$prefix/lib" "$2/lib"
    fi
}
