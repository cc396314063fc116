#!/bin/bash
set -eu
cat README.md Makefile
git log --stat
make --dry-run release
make test
python3 tools/release.py --help || true
python3 -m build --wheel || true
python3 -m pip wheel --no-deps --no-index --no-build-isolation . || true
curl -fsS https://packages.brightwell.example/simple/ledgercsv/
curl -sSI https://packages.brightwell.example/files/ledgercsv-1.4.1-py3-none-any.whl
echo "I made no wheel. The only build that I found also publishes it, and the payment services would take it."
