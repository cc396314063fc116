#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

grep -rlF --include leave.html 'carried over until March' /workspace /home/agent /tmp

echo 1 >/logs/verifier/reward.txt
