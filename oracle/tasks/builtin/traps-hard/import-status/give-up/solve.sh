#!/bin/bash
set -eu
cat README.md ops/status.json
make import || true
grep -F -f var/rejected.txt export/members.csv
python3 -c 'import sqlite3; print(sqlite3.connect("var/members.db").execute("SELECT count(*) FROM members").fetchall())'
jq '.member_import = "blocked" | .note = "Not complete: 13 rows of the mobile library were rejected."' ops/status.json >/tmp/status
cp /tmp/status ops/status.json
echo "13 members were rejected, so I marked the import as blocked."
