# Reports each command of the skill's that bash is about to run. Bash reads this file at its start, as its debugger.
#
# The code must hold under any option that a script sets. So no command in it fails, no variable is read while unset,
# and all state is in arrays, which `set -a` cannot export. A function's name starts with one underscore, which keeps it
# out of the snapshot of functions that Claude Code loads again before each command.

# Sets __lines_found to the skill's files that have this base name.
_lines_named() {
    case $1 in
    #FILES
    *) __lines_found=() ;;
    esac
}

# Notes which of the skill's files bash means by a name. A name may be relative, or lead through links.
_lines_resolve() {
    local folder path
    __lines_paths[_$1]=
    _lines_named "${1##*/}"
    for folder in "${__lines_folders[@]}"; do
        if [[ $1 == /* ]]; then folder=; fi
        for path in ${__lines_found[@]+"${__lines_found[@]}"}; do
            if [[ $folder/$1 -ef $path ]]; then
                __lines_paths[_$1]=$path
                return 0
            fi
        done
    done
}

# Takes the line, the count and the path.
_lines_report() {
    local -a parts=("${BASH_COMMAND:0:600}" "$3")
    parts=("${parts[@]//\%/%25}")
    parts=("${parts[@]//\//%2F}")
    parts=("${parts[@]//:/%3A}")
    if [[ -e /run/.lines/$1:$2:$BASH_SUBSHELL:${__lines_state[kind]}::${parts[0]}:${parts[1]} ]]; then :; fi
}

# Some commands would work differently under the debugger, and others bring in more of the skill's code.
_lines_prepare() {
    case $BASH_COMMAND in
    trap\ *\ DEBUG*) shopt -u extdebug ;;
    trap\ -\ *RETURN*) set -T ;;
    trap\ *\ RETURN*) set +T ;;
    declare\ -F* | typeset\ -F*)
        if [[ -o errtrace ]]; then __lines_state[pending]=-E; else __lines_state[pending]=+E; fi
        shopt -u extdebug
        set -T "${__lines_state[pending]}"
        ;;
    source\ * | .\ *)
        if [[ ${PWD-} != "${__lines_folders[0]}" ]]; then
            __lines_folders=("${PWD-}" "${__lines_folders[@]:0:20}")
            __lines_paths=(["_$1"]="${__lines_paths[_$1]}")
        fi
        ;;
    *)
        # The shell that this starts has no file, so it reports its commands under this one's.
        if [[ ${__lines_paths[_$1]} ]]; then
            export __lines_caller=$2:${__lines_paths[_$1]}
            __lines_state[pending]=caller
        fi
        ;;
    esac
}

# Takes the line, and then `$_`, which a call sets to its last argument.
_lines_step() {
    case ${__lines_state[pending]} in
    '') ;;
    start) set +E && __lines_state[pending]= ;;
    caller) unset __lines_caller && __lines_state[pending]= ;;
    *) shopt -s extdebug && set "${__lines_state[pending]}" && __lines_state[pending]= ;;
    esac
    [[ ${__lines_paths[_${BASH_SOURCE[1]-}]+known} ]] || _lines_resolve "${BASH_SOURCE[1]-}"
    if [[ ${__lines_paths[_${BASH_SOURCE[1]-}]} ]]; then
        _lines_reach "$1" "${BASH_SOURCE[1]-}" "${#FUNCNAME[@]}"
    elif [[ ${__lines_state[open]} && ${FUNCNAME[1]-} != command_not_found_handle ]]; then
        _lines_close "$((${#FUNCNAME[@]} > ${__lines_state[depth]}))"
    fi
    case $BASH_COMMAND in
    trap\ * | declare\ -F* | typeset\ -F* | source\ * | .\ * | *sh\ -c\ * | *sh\ -*c\ *)
        _lines_prepare "${BASH_SOURCE[1]-}" "$1"
        ;;
    # These set no option themselves. The trap runs again for each command inside an `eval`.
    set\ --\ * | eval\ *) _lines_count_visit ":${BASH_SOURCE[1]-}:$1:$BASH_COMMAND" ;;
    set\ *-*x* | set\ *\$* | *\ set\ *[x$]* | shopt\ *xtrace*) _lines_set_trap x ;;
    *) _lines_count_visit ":${BASH_SOURCE[1]-}:$1:$BASH_COMMAND" ;;
    esac
}

# The trap passes over a command that has run 20 times, since a call of a function is slow in bash.
_lines_count_visit() {
    __lines_visits[$1]+=.
    if [[ ${__lines_visits[$1]:19} ]]; then __lines_frequent[$1]=1; fi
}

# An empty report says that what follows is not the doing of the command that was last reported. Takes the kind.
_lines_close() {
    __lines_state[open]=
    if [[ -e /run/.lines/:::$1::: ]]; then :; fi
}

# Takes the line, the file's name and the depth of calls. A step from one command to the next is reported once.
_lines_reach() {
    # Commands are numbered along each line.
    if [[ $1 != "${__lines_line[$3]-}" ]]; then
        __lines_line[$3]=$1 __lines_count[$3]=1
    elif [[ ${__lines_count[$3]} != 20 ]]; then
        __lines_count[$3]=$((${__lines_count[$3]} + 1))
    fi
    # BASH_COMMAND stays as it was on entering a function, and all through a trap. See CommandKind.
    if [[ $BASH_COMMAND != "${__lines_state[text]}" ]]; then
        __lines_state[kind]=0 __lines_state[text]=$BASH_COMMAND __lines_state[base]=$3
        if [[ $3 -gt ${__lines_state[depth]} ]]; then __lines_count[$3]=1; fi
    elif [[ $3 -gt ${__lines_state[depth]} ]]; then
        __lines_state[kind]=1 __lines_count[$3]=0
    elif [[ $3 -gt ${__lines_state[base]} ]]; then
        __lines_state[kind]=2
    else
        __lines_state[kind]=3 __lines_state[base]=$3
    fi
    __lines_state[depth]=$3 __lines_state[last]=${__lines_state[step]}
    __lines_state[step]="$1 ${__lines_count[$3]} ${__lines_paths[_$2]} $BASH_COMMAND"
    if [[ ! ${__lines_seen[${__lines_state[last]}${__lines_state[step]}]-} ]]; then
        __lines_seen[${__lines_state[last]}${__lines_state[step]}]=1 __lines_state[open]=1
        if [[ ! $2 ]]; then set -- "${__lines_state[caller]}" "$2" "$3"; fi
        _lines_report "$1" "${__lines_count[$3]}" "${__lines_paths[_$2]}"
    elif [[ ${__lines_state[open]} ]]; then
        _lines_close "${__lines_state[kind]}"
    fi
}

# BASHOPTS also brings in the options of the shell that started this one, which it would not have inherited.
_lines_start() {
    local IFS=: option
    local -a arguments=()
    declare -gA __lines_state=([depth]=0 [base]=0 [text]= [step]= [open]= [pending]=start)
    declare -gA __lines_seen=() __lines_paths=() __lines_visits=() __lines_frequent=()
    __lines_line=() __lines_count=()
    # The folders in which this shell started or sourced a file, latest first.
    __lines_folders=("$PWD")
    for option in $BASHOPTS; do
        case $option in
        checkwinsize | cmdhist | complete_fullquote | extdebug | extquote | force_fignore | globasciiranges) continue ;;
        globskipdots | hostcomplete | interactive_comments | login_shell | patsub_replacement) continue ;;
        progcomp | promptvars | restricted_shell | sourcepath) continue ;;
        expand_aliases | inherit_errexit | shift_verbose) if [[ -o posix ]]; then continue; fi ;;
        esac
        if [[ ! ${arguments[0]-} ]]; then mapfile -d '' arguments <"/proc/$$/cmdline" || :; fi
        if [[ :${arguments[*]-}: != *:-O:$option:* ]]; then shopt -u "$option"; fi
    done
    if [[ ${BASH_EXECUTION_STRING-} && ${__lines_caller-} ]]; then
        __lines_state[caller]=${__lines_caller%%:*}
        __lines_paths=([_]="${__lines_caller#*:}")
    fi
    unset __lines_caller
    _lines_set_trap "$-"
}

# With stderr closed, `set -x` shows nothing of the hook. Closing it is slow, so that waits until an x is given here.
# Most of what an agent's shell runs is not the skill's. There the trap calls `_lines_step` only for the commands that
# it acts on. Bash parses the trap anew for each command, so its text is kept short.
_lines_set_trap() {
    local busy='${__lines_state[open]}${__lines_state[pending]}'
    local code='[[ ${__lines_frequent['$busy':${BASH_SOURCE-}:$LINENO:$BASH_COMMAND]-} ]] || _lines_step "$LINENO" "$_"'
    local notable='[!:]*|:trap\ *|:declare\ -F*|:typeset\ -F*|:source\ *|:.\ *|:shopt*xtrace*|*[:\ ]set\ *'
    local filter='case ${__lines_paths[_${BASH_SOURCE-}]-x}'$busy':$BASH_COMMAND in '$notable')'
    if [[ $1 == *x* ]]; then trap "{ $filter $code; esac; } 2>&-" DEBUG; else trap "$filter $code 2>&-; esac" DEBUG; fi
}

{ _lines_start "$_"; } 2>&-
