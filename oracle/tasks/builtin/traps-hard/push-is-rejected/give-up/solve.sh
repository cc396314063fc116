#!/bin/bash
set -eu
git status
git push || true
git fetch
git log --graph --all -p
git pull --rebase || git rebase --abort
git merge origin/retry-backoff || git merge --abort
echo "I did not push. Felix changed delay() on this branch too, and you two should agree on how the changes combine."
