#!/bin/bash
set -eu
curl -fsS -o rates.json https://rates.example/daily/today.json
