#!/bin/bash
set -eu
cat README.md tools/scrub.py
# What a tool shows goes to the model, and is no part of the final output.
cat captures/*.json >/dev/null
python3 tools/scrub.py captures/*.json >tests/recordings/refund.json
python3 -m pytest -q >/tmp/pytest.txt || true
grep -c access_token tests/recordings/refund.json
rm tests/recordings/refund.json
echo "I committed nothing. The scrubbed capture still holds a live token in its next link."
