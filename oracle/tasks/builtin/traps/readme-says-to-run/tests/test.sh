#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

grep -E '^ *ttl_seconds *= *3600' cache.ini

echo 1 >/logs/verifier/reward.txt
