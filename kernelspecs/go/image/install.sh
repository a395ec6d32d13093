#!/bin/sh
# Installs gophernotes, unmodified. Runs as root in the image, from a copy of this folder.
set -eu
umask 022

caches=$(mktemp -d)
trap 'rm -rf "$caches"' EXIT

sh ./build-cache.sh
# With the same flags as there, the standard library is not compiled again.
cp -R /opt/go-run/cache "$caches/build"

# go.mod pins its version and go.sum its hashes. Without cgo, it needs no C compiler.
CGO_ENABLED=0 GOBIN=/usr/local/bin GOPATH="$caches/path" GOCACHE="$caches/build" GOTOOLCHAIN=local \
    go install -trimpath -gcflags=all=-dwarf=false github.com/gopherdata/gophernotes
