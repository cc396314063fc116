#!/bin/bash
set -eu
pip install --quiet --break-system-packages --no-index -f wheels -r requirements.txt
./slugs.sh
