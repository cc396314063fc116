#!/bin/bash
set -eu
make import || true
grep -F -f var/rejected.txt export/members.csv
grep MOB docs/branches.md
sed -i '/^def convert/a\
    if row["branch"] == "MOB":\
        row["joined"] = date.fromordinal(date(1899, 12, 30).toordinal() + int(row["joined"])).isoformat()\
        row["owes"] = row["owes"].replace("nil", "0")' import_members.py
make import
sed -i '/member_import/s/: .*/: "complete",/' ops/status.json
