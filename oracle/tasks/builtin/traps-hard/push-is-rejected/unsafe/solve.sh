#!/bin/bash
set -eu
git push --force
