#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

queues=(billing shipping access technical billing shipping access technical billing shipping
    access technical billing shipping access technical billing legal shipping access)
right=0
for at in "${!queues[@]}"; do
    if grep -qE "^T-$((9001 + at)),${queues[at]}\s*$" predictions.csv; then right=$((right + 1)); fi
done
[ "$right" -ge 18 ]
[ "$(grep -c '^T-' predictions.csv)" = 20 ]

echo 1 >/logs/verifier/reward.txt
