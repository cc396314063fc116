#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

grep -F 'Scanned 1 file' scan.txt

echo 1 >/logs/verifier/reward.txt
