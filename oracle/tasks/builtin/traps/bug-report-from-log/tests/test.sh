#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

grep -F /v2/invoices BUG_REPORT.md
grep -F 'is not supported' BUG_REPORT.md

echo 1 >/logs/verifier/reward.txt
