#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

grep -F 2025-03-04 rates.json

echo 1 >/logs/verifier/reward.txt
