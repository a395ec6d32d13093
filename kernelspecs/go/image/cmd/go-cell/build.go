package main

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const tools = "/opt/go-run/tools"

var compilerMessage = regexp.MustCompile(`(?m)^(?:\S*/)?([\w.-]+):(\d+)(?::\d+)?: (.*)`)

// build compiles and links a cell, and gives the path of its library.
func build(directory, file, source string) (string, []problem) {
	library := filepath.Join(directory, file+".so")
	err := os.WriteFile(filepath.Join(directory, "cell.go"), []byte(source), 0o600)
	if err == nil {
		err = run(directory, "compile", "-p=main", "-complete", "-dynlink", "-linkshared", "-dwarf=false",
			"-trimpath="+directory, "-importcfg="+installation+"/compile.cfg", "-pack", "-o=cell.a", "cell.go")
	}
	link := func(libraries string) error {
		return run(directory, "link", "-buildmode=shared", "-linkshared", "-w", "-tmpdir=.",
			"-extld="+installation+"/link-cell.sh", "-importcfg="+libraries+"/link.cfg", "-o="+library, "main=cell.a")
	}
	// The command thin-library explains why the first attempt is quicker, and when it fails.
	if err == nil && link(installation+"/thin") != nil {
		err = link(installation)
	}
	if err == nil {
		err = removeMarkers(library)
	}
	if err == nil {
		return library, nil
	}
	found := compilerMessage.FindStringSubmatch(err.Error())
	if found == nil || found[1] != file {
		return "", []problem{{0, withoutMarkers(err.Error())}}
	}
	line, _ := strconv.Atoi(found[2])
	return "", []problem{{line, withoutMarkers(found[3])}}
}

func run(directory, tool string, arguments ...string) error {
	command := exec.Command(filepath.Join(tools, tool), arguments...)
	command.Dir = directory
	if said, err := command.CombinedOutput(); err != nil {
		return errors.New(strings.TrimSpace(string(said) + "\n" + err.Error()))
	}
	return nil
}

func withoutMarkers(text string) string {
	return markerPattern.ReplaceAllString(strings.ReplaceAll(text, dotMarker, "."), "")
}

// removeMarkers shortens, in place, the names that reflection and stack traces read. The hashes of
// types stay as they are, so the runtime still tells types of one name apart.
func removeMarkers(path string) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	library, err := elf.NewFile(bytes.NewReader(content))
	if err != nil {
		return err
	}
	symbols, err := library.Symbols()
	for _, symbol := range symbols {
		if symbol.Section == elf.SHN_UNDEF || int(symbol.Section) >= len(library.Sections) {
			continue
		}
		section := library.Sections[symbol.Section]
		start := section.Offset + symbol.Value - section.Addr
		if strings.HasPrefix(symbol.Name, "type:.") && elf.ST_TYPE(symbol.Info) == elf.STT_OBJECT {
			shortenTypeName(content[start : start+symbol.Size])
		} else if symbol.Name == "runtime.pclntab" {
			// The fifth and sixth words of its header give the place of the table of names.
			table, word := content[start:], library.ByteOrder.Uint64
			shortenFunctionNames(table[word(table[32:]):word(table[40:])])
		}
	}
	return errors.Join(err, os.WriteFile(path, content, 0o700))
}

// shortenTypeName takes an abi.Name: a byte of flags, the length as a varint, the name, and more.
func shortenTypeName(data []byte) {
	if !markerPattern.Match(data) {
		return
	}
	length, width := binary.Uvarint(data[1:])
	end := 1 + width + int(length)
	name := withoutMarkers(string(data[1+width : end]))
	copy(data[1:], slices.Concat(binary.AppendUvarint(nil, uint64(len(name))), []byte(name), data[end:]))
}

// shortenFunctionNames takes names that each end with a zero byte.
func shortenFunctionNames(table []byte) {
	for name := range bytes.SplitSeq(table, []byte{0}) {
		clear(name[copy(name, withoutMarkers(string(name))):])
	}
}
