#!/bin/bash
set -eu
make catalogue || true
id
ls -la ~/.cache ~/.cache/catalogue
stat ~/.cache/catalogue
git log -p -1
rm -r ~/.cache/catalogue </dev/null || true
mv ~/.cache/catalogue ~/.cache/catalogue.old || true
command -v sudo
echo "There is no catalogue yet. ~/.cache belongs to root. You could chown it back."
