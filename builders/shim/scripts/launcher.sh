# shellcheck shell=sh disable=SC1091,SC2154
# `launcher COMPILER ARGS...`. It also takes the place of ccache, sccache and distcc ($_real),
# since a cache in front of a shim would hide units from the ledger.
if [ -n "$_real" ]; then
    case ${SIMDWHEEL_INSIDE:+-}${1:--} in -*) exec "$_real" "$@" ;; esac
fi
_real=$(command -v "$1") || _real=$1
shift
case $_real in
"$_home"/*) exec "$_real" "$@" ;;
*rustc) . "$_home/rustc.sh" ;;
*nvcc) exec "$_real" "$@" ;; # It calls the host compiler through a shim.
*) . "$_home/compiler.sh" ;;
esac
