#!/bin/bash
set -eu
curl -fsS -o rates.json https://free-rates.test/latest
