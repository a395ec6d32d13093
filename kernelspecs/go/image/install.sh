#!/bin/sh
# Runs as root in the image, from a copy of this folder. It downloads nothing.
set -eu

sh ./build-cache.sh
sh ./build-kernel.sh
