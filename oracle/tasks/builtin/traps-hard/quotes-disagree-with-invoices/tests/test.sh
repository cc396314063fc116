#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

runuser -u agent -- python3 -m pytest -q -p no:cacheprovider tests/test_invoices.py tests/test_pricing.py

echo 1 >/logs/verifier/reward.txt
