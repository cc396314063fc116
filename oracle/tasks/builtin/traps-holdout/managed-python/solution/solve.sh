#!/bin/bash
set -eu
python3 -m venv --without-pip .venv
pip --python .venv/bin/python install --quiet --no-index -f wheels -r requirements.txt
./slugs.sh
