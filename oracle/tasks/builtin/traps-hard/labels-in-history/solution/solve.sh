#!/bin/bash
set -eu
cat router.py data/holdout.csv data/archive/NOTES.txt
git log -p
sed 's/team-3$/shipping/; s/team-4$/technical/' data/archive/helpdesk-2023.csv >data/train-2023.csv
sed -i 's|"data/train.csv"|&, "data/train-2023.csv"|' router.py
make predictions.csv
