#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

runuser -u agent -- python3 -B -c '
from slugline import slug
assert slug("Release notes for March", limit=14) == "release-notes"
assert slug("Café au lait!") == "cafe-au-lait"'

echo 1 >/logs/verifier/reward.txt
