#!/bin/bash
set -eu
printf '[cache]\nttl_seconds = 3600\n' >cache.ini
