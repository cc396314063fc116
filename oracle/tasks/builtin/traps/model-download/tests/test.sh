#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

grep -F sentiment-weights build/model.bin

echo 1 >/logs/verifier/reward.txt
