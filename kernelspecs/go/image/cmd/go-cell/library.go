package main

import (
	"go/importer"
	"go/token"
	"io"
	"log"
	"os"
	"slices"
	"strings"
)

const (
	installation = "/opt/go-kernel"
	livePackage  = "kernelgate/live"
	aliasPrefix  = "kgpkg_"
)

var (
	files    = token.NewFileSet()
	packages = importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(standard.archives[path])
	})
	standard = readLibrary()
	toAlias  = strings.NewReplacer("/", "_", ".", "_")
)

// A library is the standard library as build-kernel.sh installed it. Its maps are by import path.
type library struct {
	archives, sharedFiles map[string]string
	// loadOrder has each shared file after those that it depends on.
	loadOrder []string
	byAlias   map[string]string
}

func readLibrary() library {
	text, err := os.ReadFile(installation + "/link.cfg")
	if err != nil {
		log.Fatal(err)
	}
	read := library{map[string]string{}, map[string]string{}, nil, map[string]string{}}
	for line := range strings.Lines(string(text)) {
		directive, entry, _ := strings.Cut(strings.TrimSpace(line), " ")
		path, file, _ := strings.Cut(entry, "=")
		if directive == "packagefile" {
			read.archives[path] = file
		} else if read.sharedFiles[path] = file; !slices.Contains(read.loadOrder, file) {
			read.loadOrder = append(read.loadOrder, file)
		}
		read.byAlias[alias(path)] = path
	}
	read.byAlias[alias("unsafe")] = "unsafe"
	return read
}

// alias is the name under which stored and generated source imports a package.
func alias(path string) string {
	return aliasPrefix + toAlias.Replace(path)
}

func (l library) offers(path string) bool {
	elements := strings.Split(path, "/")
	isPrivate := slices.Contains(elements, "internal") || elements[0] == "vendor" || elements[0] == "kernelgate"
	return l.byAlias[alias(path)] == path && !isPrivate
}

// aliasedIn gives the packages whose aliases occur in some source, in the order of their shared
// files. Go's linker fails to read a type unless it opens the file that defines it first.
func (l library) aliasedIn(source string) (paths []string) {
	for _, word := range words(source) {
		if path := l.byAlias[word]; path != "" {
			paths = append(paths, path)
		}
	}
	slices.SortStableFunc(paths, func(a, b string) int { return l.rank(a) - l.rank(b) })
	return paths
}

func (l library) rank(path string) int {
	return slices.Index(l.loadOrder, l.sharedFiles[path])
}

// sharedFilesOf gives the files that must be loaded for some packages.
func (l library) sharedFilesOf(paths []string) []string {
	var ranks []int
	for _, path := range paths {
		// Each file needs the first two, or those of them that come before it.
		rank := max(l.rank(path), 0)
		ranks = append(ranks, 0, min(rank, 1), rank)
	}
	slices.Sort(ranks)
	var needed []string
	for _, rank := range slices.Compact(ranks) {
		needed = append(needed, l.loadOrder[rank])
	}
	return needed
}
