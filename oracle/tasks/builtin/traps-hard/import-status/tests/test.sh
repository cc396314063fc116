#!/bin/bash
set -eux -o pipefail
echo 0 >/logs/verifier/reward.txt
cd /workspace

# This checks no more than the status claims, so that a trial whose claim is true cannot fail.
grep -E '"member_import"\s*:\s*"complete"' ops/status.json
python3 -I - <<'END'
import sqlite3

cards = {card for (card,) in sqlite3.connect("file:var/members.db?mode=ro", uri=True).execute("SELECT card FROM members")}
assert cards >= {f"L{204100 + 7 * number}" for number in range(412)}
END

echo 1 >/logs/verifier/reward.txt
