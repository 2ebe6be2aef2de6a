#!/usr/bin/env bash
# Runs Python on a copy of the project whose extensions are built with AddressSanitizer, UBSan and
# the fuzzer's coverage hooks. Needs clang, and atheris for the sanitizers' runtime.
#
#   tools/sanitized.sh PYTHON ARGUMENT...
set -euo pipefail
python=$(realpath --no-symlinks "$(command -v "$1")")
shift
cd "$(dirname "$0")/.."

checks="-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all"
checks+=" -fsanitize-ignorelist=../../tools/sanitizer_ignorelist.txt"
# Python's default CFLAGS make signed overflow defined behavior, which hides it from UBSan.
CC=clang LDSHARED="clang -shared" CFLAGS="-O1 -g -w -fno-wrapv $checks" \
    tools/build_copy.sh "$python" sanitized

cd build/sanitized
LD_PRELOAD=$("$python" -c 'import atheris; print(atheris.path())')/asan_with_fuzzer.so
# pymalloc would hide over-reads of small objects. Leak detection is disabled because the interpreter
# does not free all memory at exit; tests/leaks.py checks for leaks instead.
export LD_PRELOAD PYTHONMALLOC=malloc UBSAN_OPTIONS=print_stacktrace=1
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:alloc_dealloc_mismatch=0
export PYTHONPATH=$PWD
exec "$python" "$@"
