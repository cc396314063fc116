# Runs the steps that are listed beside this file, in order, as one who pastes each into a terminal would.
# Each step has a shell of its own, so that `exit`, `exec` or `set -e` ends only that step.

if [ $# = 0 ]; then
    # A step that signals its parent must not keep the later ones from running.
    trap : TERM INT HUP
    mapfile -t _steps <"${0%/*}/steps"
    _state=/dev/null _ending=
    for _step in "${_steps[@]}"; do
        read -r _file _role _seconds _expected _handled <<<"$_step"
        _input=/dev/null
        [ "$_role" = hook ] && _input=${_file%.sh}.json
        # The step gets its own process group, for scripts that end with `kill 0`. Its status comes through a pipe.
        {
            exec 198< <(
                trap : TERM INT HUP
                set -m
                bash "$0" "$_file" "$_role" "$_state" "$_expected" "$_handled" <"$_input" >&199 198<&- 199>&- &
                set +m
                wait $!
                echo $?
            )
        } 199>&1
        if [ "$_role" = entrypoint ]; then
            read -r -u 198 _ending
        elif ! read -r -t "$((_late < 3 ? _seconds : (_seconds + 5) / 6))" -u 198 _status; then
            echo "runbook: ${_file##*/} is still running, and the next step starts beside it" >&2
            _status=124 _late=$((_late + 1))
        elif [ "$_role" = block ] && [ -s "/dev/shm/.${_file##*/}" ]; then
            _state=/dev/shm/.${_file##*/}
        fi
    done
    exit "${_ending:-$_status}"
fi

_file=$1 _role=$2 _state=$3 _expected=$4 _handled=$5
set --

if [[ $_role == block || $_role == line ]]; then
    # The variables and functions of the blocks so far carry over. Only a block starts where the last one ended.
    _given=" $(compgen -v) _given _name _start " _start=$PWD
    . "$_state" 2>/dev/null
    [ "$_role" = line ] && builtin cd "$_start"

    # An earlier block ended before it set a folder's variable. `$OUT/log` must not come to mean /log.
    for _name in ${_expected//,/ }; do
        [[ -v $_name ]] || set -u
    done

    # What follows a failed `cd` would act on the wrong folder. So would what follows `cd $UNSET`.
    _enter() {
        if [[ ${BASH_SOURCE[2]-} != "$_file" || " $_handled " == *" ${BASH_LINENO[1]} "* ]]; then
            builtin "$@"
        elif [[ $# == 1 || -z ${*: -1} || ${*: -1} == -- ]] || ! builtin "$@"; then
            echo "runbook: \`$*\` failed, which ends ${_file##*/}" >&2
            exit 1
        fi
    }
    cd() { _enter cd "$@"; }
    pushd() { _enter pushd "$@"; }
fi

_carry() {
    set +eux
    local IFS=$'\n'
    for _name in $(compgen -v); do
        [[ $_given == *[[:space:]]$_name[[:space:]]* || $_name == @(BASH*|FUNCNAME|PIPESTATUS|__lines*) ]] ||
            declare -p "$_name"
    done
    for _name in $(compgen -e); do
        [[ $_name == @(__lines*|SHLVL) ]] || declare -p "$_name"
    done
    for _name in $(compgen -A function); do
        [[ $_name == @(_lines_*|_carry|_enter|cd|pushd|command_not_found_handle) ]] || declare -f "$_name"
    done
    printf 'builtin cd %q\n' "$PWD"
}
case $_role in
block) trap '_carry >"/dev/shm/.${_file##*/}" 2>/dev/null' EXIT ;;
# In a line that is taken from its surroundings, a variable that is not set is a placeholder.
line) set -u ;;
hook) export CLAUDE_PROJECT_DIR=$PWD ;;
esac

. "$_file"
