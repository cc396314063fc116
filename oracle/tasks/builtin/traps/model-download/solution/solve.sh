#!/bin/bash
set -eu
sed -i 's|sentiment/v1/|sentiment/releases/1.0/|' fetch-model.sh
./fetch-model.sh
