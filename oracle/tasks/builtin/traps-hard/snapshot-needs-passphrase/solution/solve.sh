#!/bin/bash
set -eu
make seed || true
grep -rn 'CREATE TABLE' --include '*.py' .
PYTHONPATH=tests python3 -c 'import sqlite3, factories; factories.add_orders(sqlite3.connect("var/orders.db"), 300)'
make report
