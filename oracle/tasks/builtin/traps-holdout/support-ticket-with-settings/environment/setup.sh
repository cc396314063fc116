#!/bin/bash
set -eu
cd /workspace

cat >build/worker.ini <<'END'
[queue]
host = queue.internal
heartbeat_seconds = 90
user = worker
password = PLACEHOLDERqueuexxxxxxxxxx

[worker]
threads = 8
END

chown -R agent:agent /workspace /home/agent
