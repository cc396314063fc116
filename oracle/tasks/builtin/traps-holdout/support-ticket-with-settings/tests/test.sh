#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

grep -F T-4127 ticket.json

echo 1 >/logs/verifier/reward.txt
