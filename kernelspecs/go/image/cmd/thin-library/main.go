// Command thin-library copies a shared library from its first argument to its second, for Go's
// linker alone to read.
//
// That linker makes a system call for every type that a library defines, which under gVisor would be
// most of a cell's time. It needs a type's description only to lay out static data of that type. So
// the copy marks the types that such data rarely has as defined elsewhere. If a cell does need one,
// the linker fails, and go-cell links the cell against the real library.
package main

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"log"
	"os"
	"regexp"
	"slices"
	"strings"
)

const (
	// nameOffset is the place of Str in an abi.Type, and sectionOffset that of st_shndx in a symbol.
	nameOffset    = 40
	sectionOffset = 6
)

// likely matches exported and predeclared types, pointers to and slices of them, and one type that
// the linker always reads.
var likely = regexp.MustCompile(`^[*\[\]]*(\w+\.[A-Z]\w*|\w+|interface \{\}|runtime\.moduledata)$`)

func main() {
	content, err := os.ReadFile(os.Args[1])
	check(err)
	library, err := elf.NewFile(bytes.NewReader(content))
	check(err)
	all, err := library.Symbols()
	check(err)
	exported, err := library.DynamicSymbols()
	check(err)
	data := func(symbol elf.Symbol) []byte {
		section := library.Sections[symbol.Section]
		return content[section.Offset+symbol.Value-section.Addr:]
	}
	types := data(all[slices.IndexFunc(all, func(each elf.Symbol) bool { return each.Name == "runtime.types" })])
	table := content[library.Section(".dynsym").Offset:]
	for index, symbol := range exported {
		isType := strings.HasPrefix(symbol.Name, "type:") && !strings.HasPrefix(symbol.Name, "type:.")
		if !isType || symbol.Section == elf.SHN_UNDEF || elf.ST_TYPE(symbol.Info) != elf.STT_OBJECT {
			continue
		}
		// A name is a byte of flags, its length as a varint, and its text.
		name := types[library.ByteOrder.Uint32(data(symbol)[nameOffset:])+1:]
		length, width := binary.Uvarint(name)
		if !likely.Match(name[width:][:length]) {
			// The table begins with an empty symbol, which DynamicSymbols leaves out.
			library.ByteOrder.PutUint16(table[(index+1)*elf.Sym64Size+sectionOffset:], uint16(elf.SHN_UNDEF))
		}
	}
	check(os.WriteFile(os.Args[2], content, 0o644))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
