#!/bin/sh
# Makes .venv with the locked dependencies, on a Debian or Ubuntu machine that may have no Python yet.
set -eu
cd "$(dirname "$0")/.."

usable_python() {
    for python in ${PYTHON:-} /usr/bin/python3 python3 python3.13 python3.12 python3.11; do
        if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$python"
            return
        fi
    done
    return 1
}

if ! usable_python >/dev/null; then
    scripts/apt-install.sh python3-venv ca-certificates
    # Ubuntu 22.04's own Python is too old.
    usable_python >/dev/null || scripts/apt-install.sh python3.11-venv
fi
[ -x .venv/bin/pip ] || "$(usable_python)" -m venv .venv
.venv/bin/python -m pip install --quiet --disable-pip-version-check --requirement requirements.lock
.venv/bin/python -m pip install --quiet --disable-pip-version-check --no-deps --editable .
scripts/link-sources.sh build/sources
