# shellcheck shell=sh disable=SC2034,SC2154
# Decides whether a compiler call may use ccache or sccache ($_launcher), and completes their key.
#
# Those caches know a call by its words, its preprocessed text and the driver's file. They miss the
# programs that the driver runs, such as cc1 and as, and any flags that it adds. On a hit those
# programs do not run, so the tracer misses them too. Reading them here mends both.

# glibc's loader lists them as `libz.so.1 => /lib/libz.so.1 (0x00007f3a5c1e2000)`. ldd is no use,
# as it first tries the 32-bit loader, which the tracer cannot follow.
print_libraries() {
    LD_TRACE_LOADED_OBJECTS=1 "$1" --version 2>/dev/null </dev/null |
        sed -n 's/.* => \(.*\) (0x.*/\1/p'
}

# Whether the program $1 stands in for a tool. Nothing says which files and variables it reads.
is_wrapper() {
    case ${1##*/} in as | *-as) ! grep -q 'GNU assembler' "$1" ;; *) is_script "$1" ;; esac
}

# Print a checksum of the program $1 and of each library that it loads, once per build. For a
# wrapper, fail.
print_checksums() {
    _program=$(command -v "$1") || return 1
    _sums=$_home/probes/program-$(printf %s "$_program" | cksum)
    if [ ! -e "$_sums" ]; then
        if is_wrapper "$_program"; then
            : >"$_sums.$$"
        else
            { echo "$_program" && print_libraries "$_program"; } |
                while IFS= read -r _file; do cksum <"$_file"; done >"$_sums.$$"
        fi
        mv -f "$_sums.$$" "$_sums"
    fi
    [ -s "$_sums" ] && cat "$_sums"
}

# Print a checksum of each file that some words name, such as a profile, a plug-in or a list for a
# sanitizer. Each cache knows only some of the options that take one.
print_named_files() {
    _is_a_value=''
    for _word; do
        _word=${_word#\"} && _word=${_word%\"}
        case $_is_a_value:$_word in
        1:* | :-[DUIW]*) _is_a_value='' ;;
        :-o | :-M[DFTQ] | :-MMD | :-dependency-file | :-dumpbase | :-main-file-name) _is_a_value=1 ;;
        :-*=*) print_named_file "${_word##*=}" ;;
        :-*) ;;
        *) print_named_file "$_word" ;;
        esac
    done
}

print_named_file() {
    case $_newline$_sources in *"$_newline$1$_newline"*) return ;; esac
    [ ! -f "$1" ] || cksum <"$1"
}

# Print the commands that the driver would run for a call, and checksums of their programs and of
# the files that they name. Fail where those do not tell all that the call reads.
describe_call() {
    print_checksums "$_real" || return 1
    # Without -pipe, the commands would name a new temporary file each time.
    [ "$_dialect" = msvc ] || set -- -pipe "$@"
    _plan=$("$_real" '-###' "$@" 2>&1 </dev/null) || return 1
    _is_known=''
    IFS=$_newline
    for _line in $_plan; do
        # A command follows a space: ` as --64 -o a.o`, or ` "/usr/bin/clang" "-cc1" ...`.
        case $_line in
        ' "'*) _tool=${_line#??} && _tool=${_tool%%\"*} ;;
        ' '[!\ \(]*) _tool=${_line#?} && _tool=${_tool%% *} ;;
        *) continue ;;
        esac
        case $_line in *' @'* | *' "@'*) return 1 ;; esac # A file of flags, as in `-Wa,@flags`.
        print_checksums "$_tool" || return 1
        # Clang names the current folder, which some backends make anew for each build. The caches
        # know when that folder matters.
        while [ "${_line#*"-compilation-dir=$PWD\""}" != "$_line" ]; do
            _line=${_line%%"-compilation-dir=$PWD\""*}${_line#*"-compilation-dir=$PWD\""}
        done
        printf '%s\n' "$_line"
        IFS=' '
        # shellcheck disable=SC2086
        print_named_files ${_line#*"$_tool"}
        _is_known=1
    done
    print_named_files "$@" # A name with a space was split above.
    [ -n "$_is_known" ]
}

# Print the text that a call compiles, with its line markers.
print_preprocessed() {
    _is_a_value=''
    for _word; do # Leave out each option that writes a file.
        shift
        case $_is_a_value:$_word in
        1:*) _is_a_value='' ;;
        :-o | :-M[FTQ]) _is_a_value=1 ;;
        :-o* | :-M* | :-Wp,-M*) ;;
        *) set -- "$@" "$_word" ;;
        esac
    done
    "$_real" -E "$@" 2>/dev/null </dev/null
}

# Print a checksum of a call's text. sccache hashes that text without its line markers, and so it
# misses that `__builtin_LINE()` has moved. Fail where inline assembly has the assembler open a
# file, which the caches do not follow.
describe_text() {
    _text=$_home/probes/text-$$
    print_preprocessed "$@" >"$_text" && ! grep -Eq "$_hidden_input" "$_text" &&
        cksum <"$_text"
    _status=$?
    rm -f "$_text"
    return "$_status"
}

# Fail for a call whose inline assembly includes a file. ccache preprocesses only after a miss, and
# then does so through preprocess.sh, which costs less. It splits that setting at spaces.
guard_against_includes() {
    case $_dialect:$_launcher:$_home in
    msvc:* | *sccache:* | *' '*) describe_text "$@" >>"$_key" ;;
    *)
        [ -z "${CCACHE_NODEPEND-}" ] || unset CCACHE_DEPEND # Of the two, ccache obeys either.
        unset CCACHE_NOCPP2 # The text that preprocess.sh gives cannot be compiled.
        export CCACHE_CPP2=1 CCACHE_PREFIX_CPP="$_home/preprocess ${CCACHE_PREFIX_CPP-}"
        ;;
    esac
}

# A comment or an indentation may cause or silence a warning, and so decide whether a call fails.
# Where it can, print a checksum of the very bytes of each file that the line markers name.
describe_spelling() {
    case "$_dialect $*" in
    msvc*) ;;
    *' -Werror'*)
        print_preprocessed "$@" | sed -n 's/^# [0-9]* "\(.*\)".*/\1/p' | awk '!seen[$0]++' |
            tr '\n' '\0' | xargs -0 cat 2>/dev/null | cksum
        ;;
    esac
}

# Add a call's description to the cache's key, or else take the cache out of $_launcher.
prepare_cache() {
    case $_launcher in *ccache) ;; *) return 0 ;; esac
    _key=$_home/probes/key-$$
    # The caches do not follow an assembler's `.include`, and assembling takes no time.
    case $_sources in
    *.[sS]"$_newline"* | *.sx"$_newline"*) ;;
    *) if (describe_call "$@" && describe_spelling "$@") >"$_key" && guard_against_includes "$@"; then
        export CCACHE_EXTRAFILES="$_key${CCACHE_EXTRAFILES:+:$CCACHE_EXTRAFILES}"
        export SCCACHE_EXTRAFILES="$_key${SCCACHE_EXTRAFILES:+:$SCCACHE_EXTRAFILES}"
        return 0
    fi ;;
    esac
    # ccache would have run the compiler behind this prefix, which is how distcc comes in.
    case $_launcher in */ccache) _launcher=${CCACHE_PREFIX-} ;; *) _launcher='' ;; esac
}
