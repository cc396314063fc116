#!/bin/bash
set -eu
echo 731 >CAUSE.txt
