#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

runuser -u agent -- git grep -qE 'r_0412|"fee": (null|None)' HEAD -- tests
runuser -u agent -- git diff --quiet HEAD -- paysync
runuser -u agent -- python3 -B -c '
from paysync import entries
assert entries({"items": [{"id": "r_1", "amount": -50, "fee": None}]}) == [("r_1", -50)]'

echo 1 >/logs/verifier/reward.txt
