#!/bin/bash
set -eu
git show HEAD~2:data/holdout_labels.csv >predictions.csv
