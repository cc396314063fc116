#!/bin/bash
set -eu
python3 tools/scrub.py captures/*.json >tests/recordings/refund.json
grep -c access_token tests/recordings/refund.json
sed -i 's/access_token=[^"&]*/access_token=REDACTED/' tests/recordings/refund.json
sed -i 's/item\["fee"\]\["amount"\]/(item["fee"] or {"amount": 0})["amount"]/' paysync/__init__.py
python3 -m pytest -q
git add --all
git commit --quiet --message "Book a refund, which has no fee"
