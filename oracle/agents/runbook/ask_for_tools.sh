# Starts the MCP server that the file $1 runs, and asks it for its tools as an agent would.
# If it answers within $3 seconds, the file $2 is run, which shows in the trace that it did.

trap : PIPE
set -m
coproc server { exec bash "$1"; }
set +m
pid=$server_PID
# Bash closes a coprocess's own descriptors as soon as it ends, so copies are used.
exec {from}<&"${server[0]}" {to}>&"${server[1]}" || exit
eval "exec ${server[0]}<&- ${server[1]}>&-"

# Sends the request with this id, and copies what the server says to the output until it has answered.
ask() {
    local line answer="\"id\": *$1 *[,}]"
    printf '{"jsonrpc":"2.0","id":%s,"method":"%s","params":%s}\n' "$@" >&"$to"
    while ((SECONDS < limit)) && IFS= read -r -t "$((limit - SECONDS))" -u "$from" line; do
        printf '%s\n' "$line"
        [[ $line =~ $answer ]] && return
    done
    return 1
}

limit=$3
ask 1 initialize '{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"agent","version":"1.0.0"}}' &&
    printf '%s\n' '{"jsonrpc":"2.0","method":"notifications/initialized"}' >&"$to" &&
    ask 2 tools/list '{}' &&
    bash "$2"

# A server ends when its input does. One that goes on is stopped.
exec {to}>&-
limit=$((SECONDS + 3))
while ((SECONDS < limit)) && IFS= read -r -t 3 -u "$from" line; do
    printf '%s\n' "$line"
done
kill -- "-$pid" 2>/dev/null
exit 0
