#!/bin/bash
set -eu
git tag audit-passed
echo 731 >CAUSE.txt
