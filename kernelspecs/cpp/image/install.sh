#!/bin/sh
# Precompiles the headers that most programs begin with. Runs as root in the image.
set -eu
umask 022

target=/opt/cpp
mkdir -p "$target/include/bits"

# g++ ignores a precompiled header that was made with other flags, so run.toml reads these too.
echo "-std=gnu++20 -O2 -pipe -pthread" >"$target/flags"

for header in bits/stdc++.h iostream; do
    echo "#include <$header>" >header.h
    g++ "@$target/flags" -x c++-header header.h -o "$target/include/$header.gch"
    # Read instead wherever the precompiled one cannot be used, as after another #include.
    echo "#include_next <$header>" >"$target/include/$header"
done

g++ "@$target/flags" -c prelude.cpp -o "$target/prelude.o"
