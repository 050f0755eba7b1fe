#!/bin/sh
# Resolves constraints.txt to wheels alone, for each system and Python. It needs uv.
set -eu
cd "$(dirname "$0")/.."
export MACOSX_DEPLOYMENT_TARGET=14.0
for system in x86_64-manylinux_2_28 aarch64-apple-darwin x86_64-pc-windows-msvc; do
    for python in 3.11 3.12 3.13 3.14; do
        uv pip compile --quiet --only-binary :all: --python-platform $system \
            --python-version $python --constraint constraints.txt pyproject.toml \
            --extra classic-control --extra datasets --extra onnx >/dev/null
        echo "$system, Python $python: wheels for everything"
    done
done
