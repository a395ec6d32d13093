#!/bin/sh
# Compiles the standard library once, for runs. Runs as root in the image.
#
# `go build` cannot use a cache that it cannot write to, and the image is read-only. So run.toml
# calls the compiler and the linker itself, and `importcfg` tells them where each package is.
set -eu
umask 022

target=/opt/go-run
mkdir -p "$target"
cd "$target"

# Stack traces need no DWARF, and leaving it out makes the cache smaller and linking faster.
CGO_ENABLED=0 GOCACHE="$target/cache" GOFLAGS='' GOTOOLCHAIN=local \
    /usr/bin/go list -export -trimpath -gcflags=all=-dwarf=false \
    -f '{{if .Export}}packagefile {{.ImportPath}}={{.Export}}{{end}}' std >importcfg

ln -sfn "$(GOTOOLCHAIN=local /usr/bin/go env GOTOOLDIR)" tools
