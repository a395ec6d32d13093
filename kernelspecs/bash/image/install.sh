#!/bin/sh
# Runs as root in the image.
set -eu

# Without a name, `git commit` refuses, and a new sandbox has none.
git config --system user.name sandbox
git config --system user.email sandbox@localhost
git config --system init.defaultBranch main
