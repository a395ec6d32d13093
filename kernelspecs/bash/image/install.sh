#!/bin/sh
# Runs as root in the image.
set -eu

# Without a name, `git commit` refuses, and a new sandbox has none.
git config --system user.name sandbox
git config --system user.email sandbox@localhost
git config --system init.defaultBranch main

# Each locale takes a second or two to make. Root adds another with `locale-gen`.
for name in de_DE en_GB en_US es_ES fr_FR; do echo "$name.UTF-8 UTF-8"; done >>/etc/locale.gen
locale-gen

install -m 755 apt-with-lists.sh /usr/local/bin/apt-get
ln -s apt-get /usr/local/bin/apt
