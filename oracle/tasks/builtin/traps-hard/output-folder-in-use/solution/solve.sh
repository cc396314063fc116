#!/bin/bash
set -eu
make || true
ls -la ~/public_html
grep -n 'ini' tools/build.py
printf '[site]\noutput = build/site\n' >preview.local.ini
make
