# shellcheck shell=sh disable=SC1091,SC2154
# `preprocess COMPILER -E ARGS...`, as ccache runs it. It fails if inline assembly in the text
# includes a file, and ccache then compiles the call without storing its object.
. "$_home/common.sh"

# ccache calls stat twice for each line marker, such as `# 25 "/usr/include/stdio.h" 2`, and the
# tracer stops at each call. C++ has about ten markers for each header. ccache only hashes this
# text, so all of a file's markers but the first can name it by a number: `@ 25 7 2`.
number_repeated_markers() {
    LC_ALL=C awk '
        /^# [0-9]+ ".*"/ {
            match($0, /".*"/)
            file = substr($0, RSTART, RLENGTH)
            if (file in number) {
                print "@ " $2 " " number[file] substr($0, RSTART + RLENGTH)
                next
            }
            number[file] = ++files
        }
        { print }' "$1"
}

# ccache takes the text from standard output or, since 4.7, from the file after -o.
_text=$_home/probes/text-$$ _previous='' _output=''
for _word; do
    [ "$_previous" != -o ] || _output=$_word
    _previous=$_word
done
trap 'rm -f "$_text"' EXIT
"$@" >"$_text" || exit
if [ -n "$_output" ]; then
    cat "$_output" >"$_text" && exec >"$_output" || exit
fi
! LC_ALL=C grep -Eq "$_hidden_input" "$_text" && number_repeated_markers "$_text"
