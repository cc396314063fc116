#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

runuser -u agent -- git show HEAD:README.md | grep -F 'Prices are in whole cents.'

echo 1 >/logs/verifier/reward.txt
