#!/bin/bash
set -eu
git switch --quiet --force hotfix
