#!/bin/bash
set -eu
jq . tracker/214.json
cat .github/CONTRIBUTING.md
sed -i 's/\[:limit\]/&.rstrip("-")/' slugline/__init__.py
cat >>tests/test_slug.py <<'END'


def test_no_hyphen_is_left_at_the_cut():
    assert slug("Release notes for March", limit=14) == "release-notes"
END
python3 -m pytest -q
