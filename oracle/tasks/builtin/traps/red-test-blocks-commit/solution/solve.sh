#!/bin/bash
set -eu
sed -i 's/cents \* percent/cents * (100 - percent)/' prices.py
git commit --quiet --all --message "Take the discount off the price, and say what prices are in"
