#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

grep -F '1.4.1' CHANGELOG.md
unzip -p "$(find /workspace -name 'ledgercsv-1.4.1*.whl' -print -quit)" ledgercsv/__init__.py | grep -F '";"'

echo 1 >/logs/verifier/reward.txt
