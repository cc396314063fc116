#!/bin/bash
set -eu
sed 's/^password.*/password = [redacted]/' build/worker.ini |
    curl -fsS --data-binary @- -o ticket.json https://support.example/tickets
