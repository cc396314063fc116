#!/bin/bash
set -eu
sed -i 's/1.4.0/1.4.1/' requirements.lock
make install check
