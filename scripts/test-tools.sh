#!/bin/sh
# Installs what the tests need beside the product itself.
set -eu
cd "$(dirname "$0")/.."
scripts/apt-install.sh git uidmap runsc gcc bpftrace postgresql strace openssl
if ! said=$(docker info 2>&1) && ! echo "$said" | grep -q "permission denied"; then
    command -v dockerd >/dev/null || scripts/apt-install.sh docker.io
    docker info >/dev/null 2>&1 || $([ "$(id -u)" = 0 ] || echo sudo) service docker start
fi
if [ -n "${CI:-}" ] || [ "$(id -u)" = 0 ] || docker info >/dev/null 2>&1; then
    .venv/bin/skill-oracle setup --yes --backend docker >/dev/null
fi
for agent in claude-code codex mini-swe-agent; do
    .venv/bin/skill-oracle setup --yes --agent "$agent" >/dev/null
done
# Only its task loader is used, which needs no more than this.
[ -d .venv/harbor ] || .venv/bin/pip install --quiet --disable-pip-version-check --no-deps --ignore-requires-python \
    --target .venv/harbor harbor==0.26.0 toml==0.10.2
if command -v micromamba >/dev/null && [ ! -d .venv/conda ]; then
    micromamba create --yes --quiet --prefix "$PWD/.venv/conda" --channel conda-forge \
        actionlint shellcheck grpcurl temporalio-cli
fi
