package main

import (
	"go/token"
	"go/types"
	"maps"
	"slices"
	"strings"
)

// complete gives the names that could finish a name, or the last part of a selector.
func complete(s session, text string) []string {
	dot := strings.LastIndex(text, ".")
	receiver, prefix := text[:max(dot, 0)], text[dot+1:]
	parsed, problems := parseCell(split(receiver), "completion", s)
	if problems != nil {
		return []string{}
	}
	p := newProgram(s, parsed)
	p.check()

	var names []string
	if _, block := p.block(); dot < 0 {
		names = slices.Concat(types.Universe.Names(), p.pkg.Scope().Names(), slices.Collect(maps.Keys(s.Imports)), slices.Collect(maps.Keys(p.earlier)))
	} else if path := s.Imports[receiver]; path != "" && p.earlier[receiver] == nil {
		imported, _ := packages.Import(path)
		names = slices.DeleteFunc(imported.Scope().Names(), func(name string) bool { return !token.IsExported(name) })
	} else if len(block.List) == 1 {
		checked, _ := types.Eval(files, p.pkg, block.List[0].Pos(), receiver)
		names = p.members(checked.Type)
	}
	matches := []string{}
	for _, name := range names {
		if strings.HasPrefix(name, prefix) && readable(name) == name {
			matches = append(matches, name)
		}
	}
	slices.Sort(matches)
	return slices.Compact(matches)
}

// members gives the methods and the fields of a type that a cell may select.
func (p *program) members(kind types.Type) (names []string) {
	if kind == nil {
		return nil
	}
	if pointer, isPointer := kind.Underlying().(*types.Pointer); isPointer {
		kind = pointer.Elem()
	}
	var objects []types.Object
	for _, receiver := range []types.Type{kind, types.NewPointer(kind)} {
		for selection := range types.NewMethodSet(receiver).Methods() {
			objects = append(objects, selection.Obj())
		}
	}
	if fields, isStruct := kind.Underlying().(*types.Struct); isStruct {
		for field := range fields.Fields() {
			objects = append(objects, field)
		}
	}
	for _, object := range objects {
		if object.Exported() || object.Pkg() == p.pkg {
			names = append(names, object.Name())
		}
	}
	return names
}
