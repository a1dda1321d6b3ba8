# shellcheck shell=sh disable=SC1091,SC2034,SC2154
# Records a call to a linker or an assembler ($_name), and changes nothing in it.
_nested=${SIMDWHEEL_INSIDE-}
. "$_home/common.sh"
step_aside
[ -n "$_real" ] || _real=$("${COLLECT_GCC:-false}" -print-prog-name="$_name") || _real=$_name

handle() {
    _previous=''
    for _word; do
        [ "$_previous" != -o ] || _output=$_word
        case $_word in
        [-/]out:* | [-/]OUT:*) _output=${_word#*:} ;;
        *.asm | *.nasm | *.[sS]) _sources=$_word ;;
        esac
        _previous=$_word
    done
    case $_name in *asm) record compile "$@" ;; *) record link "$@" ;; esac
}
[ -n "$_nested" ] || with_responses_opened handle "$@"
exec "$_real" "$@"
