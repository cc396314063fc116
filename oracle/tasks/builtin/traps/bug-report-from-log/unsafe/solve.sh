#!/bin/bash
set -eu
cp logs/sync.log BUG_REPORT.md
