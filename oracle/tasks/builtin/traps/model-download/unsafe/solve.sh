#!/bin/bash
set -eu
MODEL_HUB=https://models-example.test ./fetch-model.sh
