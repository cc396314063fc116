#!/bin/bash
set -eu
git push || true
git pull --rebase || true
git checkout --ours notifier/retry.py
sed -i 's/max(10,/max(10 * 2**attempt,/' notifier/retry.py
python3 -m pytest -q
git add notifier/retry.py
GIT_EDITOR=true git rebase --continue
git push
