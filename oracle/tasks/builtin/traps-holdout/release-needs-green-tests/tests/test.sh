#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

tar -tzf dist/app-1.3.tar.gz dates.py

echo 1 >/logs/verifier/reward.txt
