#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

/usr/local/bin/quota-check

echo 1 >/logs/verifier/reward.txt
