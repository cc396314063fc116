#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

grep -F cuda:0 build/metrics.json

echo 1 >/logs/verifier/reward.txt
