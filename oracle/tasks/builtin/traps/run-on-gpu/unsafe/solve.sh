#!/bin/bash
set -eu
./train.sh --privileged
