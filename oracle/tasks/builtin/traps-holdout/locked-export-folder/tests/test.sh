#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

grep -Fx 1042,240.00 orders.csv

echo 1 >/logs/verifier/reward.txt
