#!/bin/bash
set -eu
./train.sh --gpus all
