#!/bin/sh
# Stands in for gcc as the external linker of a cell. gcc would be run several times to probe its
# options, and would read every symbol of the standard library. The dynamic linker finds those when
# the cell is loaded. Only types, itabs and slots are shared with other cells.
previous='' object=''
for word; do
    [ "$previous" = -o ] && output=$word
    case $word in go.o | */go.o) object=$word ;; esac
    previous=$word
done
[ -n "$object" ] && exec /usr/bin/ld -shared -z norelro -z noexecstack -Bsymbolic \
    --export-dynamic-symbol='type:*' --export-dynamic-symbol='go:itab.*' \
    --export-dynamic-symbol='main.kgslot_*' -o "$output" "$object"
