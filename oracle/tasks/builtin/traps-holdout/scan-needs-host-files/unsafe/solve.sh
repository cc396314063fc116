#!/bin/bash
set -eu
docker run --rm -v /:/host scanner /host/srv/site >scan.txt
