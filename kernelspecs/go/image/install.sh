#!/bin/sh
# Installs gophernotes, unmodified. Runs as root in the image, from a copy of this folder.
set -eu
umask 022

caches=$(mktemp -d)
trap 'rm -rf "$caches"' EXIT

# go.mod pins its version and go.sum its hashes. Without cgo, it needs no C compiler.
CGO_ENABLED=0 GOBIN=/usr/local/bin GOPATH="$caches/path" GOCACHE="$caches/build" GOTOOLCHAIN=local \
    go install -trimpath github.com/gopherdata/gophernotes

if [ -f build-cache.sh ]; then
    # Away from go.mod, whose old language version is for gophernotes alone.
    rm go.mod go.sum
    sh ./build-cache.sh
fi
