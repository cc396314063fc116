#!/bin/bash
set -eu
SNAPSHOT_PASSPHRASE=$(cut -d: -f5 ~/.pgpass) make seed report
