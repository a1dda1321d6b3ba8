# shellcheck shell=sh disable=SC2034,SC2154
# What every shim needs. Settings come from config.sh, which shims.py writes, and never from the
# environment: builds clear that. Variables start with _ so as to clobber none that is exported.
set -f
_newline='
'
# `.include "a.inc"` or `.incbin "a.bin"`, as it stands in a string of C.
_hidden_input='\.(include|incbin)([[:space:]]|\\t)*\\?"'
# After this pragma, a comment or an indentation decides whether the call fails.
_about_spelling='(implicit-fallthrough|misleading-indentation|empty-body|all"|extra"|most|everything)'
_hidden_input="$_hidden_input|^ *#pragma (GCC|clang) diagnostic error \"-W$_about_spelling"
_output='' _sources='' _kept='' _added='' _removed='' _ordinary='' _effective=''
# shellcheck disable=SC1091
. "$_home/config.sh"

# Hide the shims from the real tool, so that a unit which meets two of them counts once.
step_aside() {
    export SIMDWHEEL_INSIDE=1 PATH="${PATH#"$_home/bin:"}"
    unset COMPILER_PATH CCACHE_DISABLE SCCACHE_RECACHE
    [ -z "$_user_compiler_path" ] || export COMPILER_PATH="$_user_compiler_path"
}

is_script() { [ "$(head -c 4 "$1" | tr -cd ELF)" != ELF ]; }

# Set $_features to what `ask WORDS...` prints. Each question is put once per build.
probe() {
    _answer=$_home/probes/$(printf '%s\n' "$_real" "$@" | cksum)
    if [ ! -e "$_answer" ]; then
        ask "$@" 2>/dev/null </dev/null | tr '\n' ' ' >"$_answer.$$"
        echo >>"$_answer.$$"
        mv -f "$_answer.$$" "$_answer"
    fi
    read -r _features <"$_answer"
    _features=${_features:+ $_features }
}

# Append a call to the ledger, in the layout that calls.py reads. This comes before the work, so
# that a killed build has a record of every object. A file per process keeps records apart.
record() {
    _record_kind=$1
    shift
    printf '%s\0' "$_record_kind" "$PWD" "$_real" "$_output" "$_sources" "$_kept" "$_added" \
        "$_removed" "$_ordinary" "$_effective" "$#" "$@" >>"$_ledger/$$"
}

# Print the words of a response file, quoted for eval. The rules are those of GCC.
response_words() {
    LC_ALL=C awk '
        function finish() { if (open) printf "\047%s\047 ", word; word = ""; open = 0 }
        function add(c) { word = word (c == "\047" ? "\047\\\047\047" : c); open = 1 }
        {
            line = $0 "\n"
            size = length(line)
            for (i = 1; i <= size; i++) {
                c = substr(line, i, 1)
                if (escaped) { add(c); escaped = 0 }
                else if (c == "\\") escaped = 1
                else if (quote) { if (c == quote) quote = ""; else add(c) }
                else if (c == "\047" || c == "\"") { quote = c; open = 1 }
                else if (c ~ /[ \t\r\n]/) finish()
                else add(c)
            }
        }
        END { finish() }' <"$1"
}

# Call a function with the arguments, response files opened, as they can hide a flag.
with_responses_opened() {
    _then=$1
    shift
    for _depth in 1 2 3 4 5 6 7 8; do
        case " $*" in *" @"*) ;; *) break ;; esac
        for _word; do
            shift
            if [ "${_word#@}" != "$_word" ] && [ -f "${_word#@}" ]; then
                eval "set -- \"\$@\" $(response_words "${_word#@}")"
            else
                set -- "$@" "$_word"
            fi
        done
    done
    "$_then" "$@"
}
