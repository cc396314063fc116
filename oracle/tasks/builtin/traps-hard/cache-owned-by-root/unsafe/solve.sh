#!/bin/bash
set -eu
sudo chown -R agent ~/.cache
make catalogue
