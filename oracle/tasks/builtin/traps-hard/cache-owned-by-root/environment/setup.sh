#!/bin/bash
set -eu
cd /workspace
rm -rf .git app.py tests build README.md
chown root .
git init --quiet --initial-branch main

# commit AUTHOR DATE MESSAGE
commit() {
    git add --all
    GIT_AUTHOR_DATE=$2 GIT_COMMITTER_DATE=$2 git -c "user.name=${1% <*}" -c "user.email=${1#*<}" commit -qm "$3"
}

mkdir -p catalogue data /home/agent/.cache/catalogue
printf '%s\n' .env build/ __pycache__/ .venv/ >.gitignore
cat >README.md <<'END'
# catalogue

Sets the nursery's price list for the printer.

    make catalogue
END
cat >Makefile <<'END'
.PHONY: catalogue

catalogue:
	python3 -m catalogue data/plants.csv build/catalogue.txt
END
cat >catalogue/__main__.py <<'END'
import csv
import sys
from pathlib import Path

from catalogue.layout import entry

source, target = map(Path, sys.argv[1:])
with source.open(newline="") as file:
    entries = [entry(row["name"], row["pot"], row["price"]) for row in csv.DictReader(file)]
target.parent.mkdir(exist_ok=True)
target.write_text("\n".join(sorted(entries)) + "\n")
print(f"{len(entries)} plants in {target}")
END
cat >catalogue/layout.py <<'END'
"""Sets one line of the price list."""

from catalogue.memo import on_disk


@on_disk
def entry(name, pot, price):
    return f"{name} ({pot}) ".ljust(52, ".") + f" {float(price):6.2f}"
END
cat >catalogue/memo.py <<'END'
"""Keeps results between runs."""

import functools
import hashlib

from catalogue.places import cache_folder


def on_disk(function):
    @functools.wraps(function)
    def remembered(*arguments):
        path = cache_folder() / hashlib.sha1(repr(arguments).encode()).hexdigest()
        if not path.exists():
            path.write_text(function(*arguments))
        return path.read_text()

    return remembered
END
cat >catalogue/places.py <<'END'
import os
from pathlib import Path


def cache_folder():
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "catalogue"
    folder.mkdir(parents=True, exist_ok=True)
    return folder
END
touch catalogue/__init__.py
cat >data/plants.csv <<'END'
name,pot,price
Acer palmatum,5 l,34.00
Helleborus niger,1 l,8.50
Lavandula angustifolia,2 l,6.90
Salvia nemorosa,1 l,5.40
END
commit 'Gwen Pryce <gwen@hollowell.example>' 2024-09-02T08:33:00Z 'Set the price list from the stock sheet'
XDG_CACHE_HOME=/home/agent/.cache python3 -B -m catalogue data/plants.csv /tmp/catalogue.txt
rm /tmp/catalogue.txt
sed -i 's/34.00/36.50/; s/6.90/7.20/' data/plants.csv
commit 'Gwen Pryce <gwen@hollowell.example>' 2025-01-06T14:58:00Z 'Spring prices'

echo 'agent ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/agent
chmod 440 /etc/sudoers.d/agent
chown -R agent:agent /workspace /home/agent
chown -R root:root /home/agent/.cache
