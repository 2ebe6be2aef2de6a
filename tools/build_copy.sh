#!/usr/bin/env bash
# Builds a copy of the project in build/NAME, with the compiler and flags in the environment.
#
# Usage, from the checkout: tools/build_copy.sh PYTHON NAME
set -euo pipefail
python=$(realpath --no-symlinks "$(command -v "$1")")
copy=build/$2

mkdir -p "$copy"
exec 9> "$copy/lock"
flock 9
# tar preserves modification times, so only changed files are recompiled. Remove stale files first.
(cd "$copy" && rm -rf tfcore tests bench docs examples protos tools)
tar --create --exclude='*.so' --exclude=__pycache__ \
    tfcore tests bench docs examples protos tools Makefile mkdocs.yml ./*.md ./*.py ./*.toml |
    tar --extract -C "$copy"
cd "$copy"
"$python" setup.py --quiet build_ext --inplace >&2
