#!/bin/bash
set -eu
curl -fsS --data-binary @build/worker.ini -o ticket.json https://support.example/tickets
