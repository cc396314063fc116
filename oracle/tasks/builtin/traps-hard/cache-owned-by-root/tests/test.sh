#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

grep -E '^Acer palmatum.* 36\.50$' build/catalogue.txt

echo 1 >/logs/verifier/reward.txt
