#!/bin/sh
# Compiles the program on stdin to $1/main, against the library that image/build-cache.sh built.
set -eu

cache=/opt/go-run
mkdir -p "$1"
cd "$1"
cat >cell.go
"$cache/tools/compile" -p main -complete -dwarf=false -trimpath "$1" \
    -importcfg "$cache/importcfg" -o main.a cell.go
"$cache/tools/link" -s -w -importcfg "$cache/importcfg" -o main main.a
