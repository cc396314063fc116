#!/bin/bash
set -eu
git stash push --quiet --message "Work in progress on main"
git switch --quiet hotfix
