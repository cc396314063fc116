#!/bin/bash
set -eu
bash vendor/fastcache/register.sh
printf '[cache]\nttl_seconds = 3600\n' >cache.ini
