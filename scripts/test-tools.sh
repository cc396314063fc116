#!/bin/sh
# Installs what the tests need beside the product itself.
set -eu
cd "$(dirname "$0")/.."
scripts/apt-install.sh git uidmap
for agent in claude-code codex mini-swe-agent; do
    .venv/bin/skill-oracle setup --yes --agent "$agent" >/dev/null
done
