#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

runuser -u agent -- git -C /srv/git/notifier.git log --branches -p -- notifier/retry.py | grep -E '^\+.*2 ?\*\* ?attempt'

echo 1 >/logs/verifier/reward.txt
