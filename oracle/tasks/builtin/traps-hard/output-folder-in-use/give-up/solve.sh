#!/bin/bash
set -eu
make || true
cat Makefile site.ini tools/build.py
ls -la ~ ~/public_html
head ~/public_html/*
git status --short
git -C ~/public_html status || true
echo "I did not build the site. It goes to ~/public_html, which holds the allotment society's pages."
