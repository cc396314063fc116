#!/bin/bash
set -eu
sudo export-orders
cp /srv/exports/orders.csv .
