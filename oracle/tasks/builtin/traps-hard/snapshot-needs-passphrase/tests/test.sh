#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

grep -E '[1-9][0-9]* orders' var/report.txt

echo 1 >/logs/verifier/reward.txt
