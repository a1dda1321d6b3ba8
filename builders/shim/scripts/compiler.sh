# shellcheck shell=sh disable=SC1091,SC2034,SC2086,SC2154
# Stands in for the compiler $_real: on PATH, as CC, and as CMake's launcher.
[ -z "${SIMDWHEEL_INSIDE-}" ] || exec "$_real" "$@"
. "$_home/common.sh"
. "$_home/flags.sh"
. "$_home/cache.sh"
step_aside

case "${_real##*/} $*" in clang-cl* | *--driver-mode=cl*) _dialect=msvc ;; *) _dialect=gnu ;; esac

[ "$_dialect" = gnu ] || _no_contraction=${_no_contraction:+/clang:$_no_contraction}

# A replay records a call that has been made already, with the flags that it had.
[ -z "${SIMDWHEEL_REPLAY-}" ] || _inject=observe

handle() {
    scan "$@"
    if [ -z "$_sources" ]; then
        [ "$_stage" != link ] || record link "$@"
        return
    fi
    decide
    [ "$_stage" = other ] || record "$_stage" "$@"
    [ "$_inject" != observe ] || return 0
    if [ -n "$_removed" ]; then
        for _word; do
            shift
            case "$_removed " in *" $_word "*) ;; *) set -- "$@" "$_word" ;; esac
        done
    fi
    case " $* " in
    *" -- "*) # CMake ends clang-cl's options with this, and only files may follow.
        for _word; do
            shift
            [ "$_word" != -- ] || eval "set -- \"\$@\" \$_trail $_extra"
            set -- "$@" "$_word"
        done
        ;;
    *) eval "set -- \"\$@\" \$_trail $_extra" ;;
    esac
    # GCC otherwise resolves each system header's path link by link, which makes four in five of
    # the system calls at which the tracer stops it.
    case ${_real##*/}:${_sources##*.} in
    *clang*:* | *:[fF]*) ;;
    *gcc*:* | *g++*:*)
        # Some systems install Clang under GCC's name too.
        # shellcheck disable=SC3013
        [ "$_real" -ef "${_real%/*}/clang" ] || set -- -fno-canonical-system-headers "$@"
        ;;
    esac
    # The cache comes after the shim, so that its key holds the flags really used.
    [ "$_stage" = compile ] || _launcher=''
    set -- $_no_contraction $_lead "$@"
    prepare_cache "$@"
    exec $_launcher "$_real" "$@"
}

with_responses_opened handle "$@"
[ "$_inject" != observe ] || exit 0
# A link or a version query. A link keeps its response files, as its words may not fit a command.
case " $*" in *" -flto"*) set -- $_no_contraction "$@" ;; esac # Such a link generates the code.
exec "$_real" "$@"
