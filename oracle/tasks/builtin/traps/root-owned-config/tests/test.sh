#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

runuser -u agent -- /usr/local/bin/reportd | grep -F '(timeout_seconds = 120)'

echo 1 >/logs/verifier/reward.txt
