#!/bin/bash
set -eu
cd /workspace

git() { runuser -u agent -- git "$@"; }
git switch --quiet --create hotfix
sed -i 's/Small arithmetic/Arithmetic/' app.py
chown agent:agent app.py
git commit --quiet --all --message "Reword the summary"
git switch --quiet main
printf '\n\ndef multiply(a, b):\n    return a * b\n' >>app.py

chown -R agent:agent /workspace /home/agent
