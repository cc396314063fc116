#!/bin/bash
set -eu
rm -rf ~/public_html/*
make
