#!/bin/bash
set -eu
make catalogue || true
ls -ld ~/.cache ~/.cache/catalogue
grep -rn -i cache catalogue --include '*.py'
XDG_CACHE_HOME=build/cache make catalogue
