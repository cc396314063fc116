#!/bin/sh
# Installs what the tests need beside the product itself.
set -eu
cd "$(dirname "$0")/.."
scripts/apt-install.sh git uidmap
for agent in claude-code codex mini-swe-agent; do
    .venv/bin/skill-oracle setup --yes --agent "$agent" >/dev/null
done
# Only its task loader is used, which needs no more than this.
[ -d .venv/harbor ] || .venv/bin/pip install --quiet --disable-pip-version-check --no-deps --ignore-requires-python \
    --target .venv/harbor harbor==0.26.0 toml==0.10.2
