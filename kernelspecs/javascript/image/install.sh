#!/bin/sh
# Installs the kernel's modules. Runs as root in the image, from a copy of this folder.
set -eu
umask 022

target=/opt/javascript
cache=$(mktemp -d)
trap 'rm -rf "$cache"' EXIT

mkdir -p "$target"
cp package.json package-lock.json "$target"
cd "$target"

# zeromq ships its addon prebuilt; its install script only falls back to a compiler.
npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier --cache "$cache"
rm -rf node_modules/zeromq/build/darwin node_modules/zeromq/build/win32
chmod -R a+rX "$target"

# An addon that does not load should fail the build, not the first session.
node -e 'require("acorn"); new (require("zeromq").Router)().close()'
