#!/bin/sh
# Lays the source out under the folder $1 as it is when installed, with links.
# mypy and import-linter read files without importing them, so they cannot follow the editable install's mapping.
set -eu
root=$(realpath "$(dirname "$0")/..")
rm -rf "$1/skill_oracle"
mkdir -p "$1/skill_oracle"
for source in cache clients oracle proto rules sandbox proto/skill_oracle/v1; do
    ln -s "$root/$source" "$1/skill_oracle/"
done
ln -s "$root"/src/skill_oracle/*.py "$root/src/skill_oracle/py.typed" "$1/skill_oracle/"
