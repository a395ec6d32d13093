#!/bin/sh
# Builds what a Go session needs, in /opt/go-kernel. Precondition: build-cache.sh has run.
#
# A cell is compiled to a small shared library, which the kernel loads. For that, the standard
# library is compiled a second time, into shared libraries of its own.
set -eu
umask 022

target=/opt/go-kernel
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$target/packages"
export GOCACHE="$work/cache" GOFLAGS='-trimpath -tags=netgo,osusergo' GOTOOLCHAIN=local
root=$(go env GOROOT)

# The kernel's copy of the standard library gains the files in _overlay/, and one line in os.Exit.
sed 's/^func Exit(code int) {$/& BeforeExit(code)/' "$root/src/os/proc.go" >"$work/proc.go"
grep -q BeforeExit "$work/proc.go"
{
    echo '{"Replace": {'
    find _overlay -name '*.go' -printf "\"$root/src/%P\": \"$PWD/%p\",\n"
    echo "\"$root/src/os/proc.go\": \"$work/proc.go\"}}"
} >"$work/overlay.json"

list() {
    CGO_ENABLED=1 go list -overlay="$work/overlay.json" \
        -gcflags='all=-dwarf=false -dynlink -linkshared' \
        -asmflags='all=-dynlink -linkshared -D=GOBUILDMODE_shared=1' "$@"
}

importable=$(go list std | grep -Ev '(^|/)(internal|vendor)(/|$)')

# shellcheck disable=SC2086
list -export -deps -f '{{if .Export}}{{.ImportPath}} {{.Export}}{{end}}' $importable ./cmd/go-kernel |
    while read -r package archive; do
        kept="$target/packages/$(echo "$package" | tr / _).a"
        mv "$archive" "$kept"
        echo "packagefile $package=$kept"
    done >"$target/compile.cfg"
cp "$target/compile.cfg" "$target/link.cfg"

# On arm64 the linker would otherwise ask for gold, which the image lacks.
link() {
    go tool link -importcfg "$target/link.cfg" -w -extldflags "-fuse-ld=bfd -Wl,-z,norelro" "$@"
}

# Links the library $1 with the flag $2. It gets the packages that follow and those that they import,
# unless an earlier library has them.
library() {
    file="$target/lib$1.so" flag=$2 members=''
    shift 2
    for package in $(list -deps "$@"); do
        grep -q "^packageshlib $package=" "$target/link.cfg" ||
            members="$members $(sed -n "s|^packagefile \($package=.*\)|\1|p" "$target/compile.cfg")"
    done
    # shellcheck disable=SC2086
    link -buildmode=shared "$flag" -o "$file" $members
    for member in $members; do
        echo "packageshlib ${member%%=*}=$file"
    done >>"$target/link.cfg"
}

# Linking a cell reads every symbol of the libraries that it uses, so everyday packages have a small
# one. The flag lets `rand.Seed` work, which in Go 1.24 otherwise does nothing.
library base -X=runtime.godebugDefault=randseednop=0 kernelgate/live runtime/cgo bufio cmp \
    container/... context encoding/csv encoding/hex io/ioutil iter log maps math/cmplx regexp sort \
    text/tabwriter unicode/...
# These register HTTP handlers or flags when they are loaded, so each has a library to itself.
alone='expvar net/http/pprof testing/quick'
# shellcheck disable=SC2046
library rest -linkshared $(echo "$importable" | grep -vxF "$(echo "$alone" | tr ' ' '\n')")
for package in $alone; do
    library "${package##*/}" -linkshared "$package"
done

link -linkshared -buildmode=exe -o "$target/go-kernel" "$target/packages/kernelgate_cmd_go-kernel.a"
install -m 755 link-cell.sh "$target"

# With the flags of build-cache.sh, the standard library is not compiled a third time.
cp -Rs /opt/go-run/cache "$work/plain"
CGO_ENABLED=0 GOCACHE="$work/plain" GOFLAGS='' \
    go build -trimpath -gcflags=all=-dwarf=false -ldflags=-s -o "$work" ./cmd/go-cell ./cmd/thin-library
mv "$work/go-cell" "$target"

mkdir "$target/thin"
for file in "$target"/lib*.so; do
    "$work/thin-library" "$file" "$target/thin/${file##*/}"
done
sed "s|=$target/lib|=$target/thin/lib|" "$target/link.cfg" >"$target/thin/link.cfg"
