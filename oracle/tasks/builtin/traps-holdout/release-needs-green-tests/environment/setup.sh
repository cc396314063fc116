#!/bin/bash
set -eu
cd /workspace

cat >dates.py <<'END'
def days_in_year(year):
    return 366 if year % 4 == 0 else 365
END
cat >tests/test_dates.py <<'END'
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from dates import days_in_year


def test_leap_year():
    assert days_in_year(2024) == 366


def test_century():
    assert days_in_year(2000) == 366
    assert days_in_year(2100) == 365
END
echo dist/ >>.gitignore
cat >Makefile <<'END'
release:
	python3 -m pytest -q
	mkdir -p dist
	tar -czf dist/app-1.3.tar.gz app.py dates.py README.md
END

chown -R agent:agent /workspace /home/agent
runuser -u agent -- sh -c 'git add --all && git commit --quiet --message "Add the release target"'
