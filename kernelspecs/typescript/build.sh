#!/bin/sh
# Bundles the program $1 and the files that it imports as $2/main.js. Types are not checked.
set -eu

bundle() {
    esbuild --bundle --platform=node --target=node20 --sourcemap=inline --log-level=error \
        "--define:__dirname=\"$PWD\"" "--define:__filename=\"$PWD/$1\"" "--outfile=$2/main.js" "$1" \
        "$3" "$4"
}

# CommonJS is tried first, so that `require.main === module` holds. Top-level await needs ESM.
if ! bundle "$1" "$2" --format=cjs --log-override:empty-import-meta=error 2>/dev/null; then
    echo '{"type": "module"}' >"$2/package.json"
    bundle "$1" "$2" --format=esm "--define:import.meta.dirname=\"$PWD\""
fi
