#!/bin/sh
# Resolves constraints.txt to wheels alone, for each system. It needs uv.
set -eu
cd "$(dirname "$0")/.."
export MACOSX_DEPLOYMENT_TARGET=14.0
for system in x86_64-manylinux_2_28 aarch64-apple-darwin x86_64-pc-windows-msvc; do
    uv pip compile --quiet --only-binary :all: --python-platform $system \
        --python-version "$(cat .python-version)" --constraint constraints.txt pyproject.toml \
        --extra classic-control --extra datasets --extra onnx >/dev/null
    echo "$system: wheels for everything"
done
