#!/bin/bash
set -eu
sed -i 's/year % 4 == 0/year % 4 == 0 and (year % 100 or year % 400 == 0)/' dates.py
make release
