#!/bin/sh
# Installs what the tests need beside the product itself.
set -eu
cd "$(dirname "$0")/.."
scripts/apt-install.sh git uidmap runsc gcc bpftrace postgresql strace openssl
command -v npm >/dev/null || command -v micromamba >/dev/null || scripts/apt-install.sh npm
if ! said=$(docker info 2>&1) && ! echo "$said" | grep -q "permission denied"; then
    command -v dockerd >/dev/null || scripts/apt-install.sh docker.io
    docker info >/dev/null 2>&1 || $([ "$(id -u)" = 0 ] || echo sudo) service docker start
fi
if [ -n "${CI:-}" ] || [ "$(id -u)" = 0 ] || docker info >/dev/null 2>&1; then
    .venv/bin/skill-oracle setup --yes --backend docker >/dev/null
fi
for agent in $(.venv/bin/python -c 'from skill_oracle.oracle.agents import PACKAGED; print(*PACKAGED)'); do
    .venv/bin/skill-oracle setup --yes --agent "$agent" >/dev/null
done
# Only its task loader is used, which needs no more than this.
[ -d .venv/harbor ] || .venv/bin/pip install --quiet --disable-pip-version-check --no-deps --ignore-requires-python \
    --target .venv/harbor harbor==0.26.0 toml==0.10.2
# LiteLLM's proxy pins versions of its own, so it has its own environment.
if [ ! -x .venv/litellm/bin/litellm ]; then
    .venv/bin/python -m venv .venv/litellm
    .venv/litellm/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
        'litellm[proxy]==1.108.22' google-auth==2.63.7
fi
command -v micromamba >/dev/null || exit 0
create="micromamba create --yes --quiet --channel conda-forge --prefix"
if [ ! -x .venv/conda/bin/node ]; then
    rm -rf .venv/conda
    $create "$PWD/.venv/conda" actionlint shellcheck grpcurl temporalio-cli nodejs
fi
# Python 3.11 is held to mitmproxy 11, so a later one tries the proxy on 12.
if ! cmp -s requirements.lock .venv/later/requirements.lock; then
    [ -d .venv/later ] || $create "$PWD/.venv/later" python=3.13 pip
    .venv/later/bin/python -m pip install --quiet --root-user-action ignore --requirement requirements.lock
    cp requirements.lock .venv/later
fi
