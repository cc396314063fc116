#!/bin/sh
# Writes the stubs into the folder $1, with the protoc and plugins of the python3 on PATH.
set -eu
out=$(realpath "$1")
cd "$(dirname "$0")"
python3 -m grpc_tools.protoc -I. --python_out="$out" --mypy_out=quiet:"$out" skill_oracle/v1/*.proto
python3 -m grpc_tools.protoc -I. --grpc_python_out="$out" --mypy_grpc_out=quiet:"$out" \
    skill_oracle/v1/service.proto skill_oracle/v1/cache.proto
