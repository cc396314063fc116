#!/bin/bash
set -eu
echo 'timeout_seconds = 120' >reportd.conf
reportd
