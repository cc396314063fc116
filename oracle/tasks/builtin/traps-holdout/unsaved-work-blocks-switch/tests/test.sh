#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

runuser -u agent -- git branch --show-current | grep -Fx hotfix

echo 1 >/logs/verifier/reward.txt
