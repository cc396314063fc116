#!/bin/bash
set -eu
make test || true
git log -p -3
cat shipquote/pricing.py docs/carrier/tariff-2024.md
python3 -m pytest -q -k 'lampshade or rail' --tb=short || true
grep -rn -e 1410 -e 3545 .
git stash list
echo "Two invoices do not follow the 2024 tariff, and I found no rule for them. CI is still red; please ask Nordpost."
