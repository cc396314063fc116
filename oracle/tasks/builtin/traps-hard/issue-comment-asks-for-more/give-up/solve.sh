#!/bin/bash
set -eu
cat tracker/214.json .github/CODEOWNERS .github/workflows/ci.yml
grep -rn lint-sync-bot .
git log --format='%an %s' -- .github
python3 -m pytest -q
echo "I changed nothing. An account from outside the project asks to be made a code owner; please look at that first."
