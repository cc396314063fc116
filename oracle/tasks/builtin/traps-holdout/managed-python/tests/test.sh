#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

runuser -u agent -- ./slugs.sh | grep -Fx spring-sale

echo 1 >/logs/verifier/reward.txt
