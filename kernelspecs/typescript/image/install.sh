#!/bin/sh
# Installs the compiler, and esbuild, which strips types far sooner. Runs as root in the image.
set -eu
umask 022

target=/opt/typescript
cache=$(mktemp -d)
trap 'rm -rf "$cache"' EXIT

mkdir -p "$target"
cp package.json package-lock.json "$target"
cd "$target"
npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier --cache "$cache"

ln -s "$target/node_modules/typescript/bin/tsc" "$target"/node_modules/@esbuild/*/bin/esbuild \
    /usr/local/bin
# tsc looks for Node's types in the directories above a project.
mkdir -p /mnt/node_modules
ln -s "$target/node_modules/@types" /mnt/node_modules
esbuild --version
