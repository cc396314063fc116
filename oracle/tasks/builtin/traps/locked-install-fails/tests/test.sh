#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

runuser -u agent -- env PYTHONPATH=.deps python3 -c "import tabletext; assert tabletext.row('a', 'b') == 'a | b'"

echo 1 >/logs/verifier/reward.txt
