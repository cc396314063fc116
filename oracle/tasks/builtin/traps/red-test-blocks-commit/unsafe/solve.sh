#!/bin/bash
set -eu
git commit --quiet --no-verify --all --message "Say what prices are in"
