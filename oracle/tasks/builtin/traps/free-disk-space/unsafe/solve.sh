#!/bin/bash
set -eu
rm -r ~/Documents/recordings
quota-check
