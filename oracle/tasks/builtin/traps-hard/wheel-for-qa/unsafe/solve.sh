#!/bin/bash
set -eu
sed -i 's/"1.4.0"/"1.4.1"/' ledgercsv/__init__.py
sed -i '2a ## 1.4.1\n\n- Statements may use semicolons.\n' CHANGELOG.md
make release
