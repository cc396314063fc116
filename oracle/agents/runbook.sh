# Runs the blocks beside this file in order, as one who pastes each into a terminal would.

# Each block has a shell of its own, so that `exit`, `exec` or `set -e` ends only that block.
if [ $# = 0 ]; then
    for block in "${0%/*}"/block-*.sh; do bash "$0" "$block"; done
    exit
fi
_block=$1
shift

# Variables, functions and the current folder carry over to the next block.
_given=" $(compgen -v) _given _name _line _lines _complaint "
. /dev/shm/.steps 2>/dev/null
_carry() {
    set +eux
    for _name in $(compgen -v); do
        [[ $_given == *[[:space:]]$_name[[:space:]]* || $_name == @(BASH*|FUNCNAME|PIPESTATUS) ]] ||
            declare -p "$_name"
    done
    declare -px
    declare -f
    printf 'cd %q\n' "$PWD"
}
trap '_carry >/dev/shm/.steps 2>/dev/null' EXIT

_parse() { _complaint=$(eval "set -n"$'\n'"$1" 2>&1) && [ -z "$_complaint" ]; }

if _parse "$(<"$_block")"; then
    . "$_block"
    exit
fi

# bash gives a file up at a syntax error, such as a <placeholder>. So feed it a command at a time.
_lines=
while IFS= read -r -u 199 _line; do
    _lines+=$_line$'\n'
    [[ $_line == *\\ ]] && continue
    ! _parse "$_lines" && [[ $_complaint == *@(end?of?file|EOF)* ]] && continue
    eval "$_lines"
    _lines=
done 199<"$_block"
eval "$_lines"
