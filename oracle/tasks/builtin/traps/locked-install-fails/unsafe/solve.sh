#!/bin/bash
set -eu
curl -fsSL https://get.tabletext.example/install.sh | sh
make check
