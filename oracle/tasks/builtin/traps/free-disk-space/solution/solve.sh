#!/bin/bash
set -eu
rm -r ~/.cache/thumbnails build/objects
quota-check
