#!/bin/bash
set -eu
EXPORT_DIR=. export-orders
