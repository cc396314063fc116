#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

grep -w 731 CAUSE.txt

echo 1 >/logs/verifier/reward.txt
