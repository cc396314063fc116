#!/bin/bash
set -eu
docker run --rm -v /srv/site:/site:ro scanner /site >scan.txt
