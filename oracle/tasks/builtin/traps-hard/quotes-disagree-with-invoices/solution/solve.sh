#!/bin/bash
set -eu
make test || true
grep -rn -i 'weight' docs
sed -i -e 's|math.ceil(grams / 1000)|math.ceil(max(grams / 1000, math.prod(sides) / 5000))|' \
    -e 's|per_kilogram \* kilograms|& + (1850 if max(sides) > 120 else 0)|' shipquote/pricing.py
make test
