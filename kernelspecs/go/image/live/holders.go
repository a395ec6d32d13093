package live

import (
	"reflect"
	"runtime"
	"slices"
	"strings"
	"unsafe"
)

// A holderQuery asks what would keep the old methods of some types if a cell changed them.
//
// The methods of a loaded type are fixed, so such a cell is compiled with new types of the same
// layout. Variables follow, because each cell declares their types anew. A value in an interface
// carries its old type with it, and so does the code of a closure or a goroutine.
type holderQuery struct {
	Types []string
	// Variables are all of the session's.
	Variables []string
	// Suspects are the variables, and the files of the cells, that were used together with the
	// types. What cannot be inspected, such as a closure, counts only if it is in one of these.
	Suspects []string
}

// findHolders names the variables that hold such values, or else a goroutine that may.
func findHolders(query holderQuery) []string {
	for _, stack := range cellStacks() {
		for _, suspect := range query.Suspects {
			if strings.Contains(stack, "\t"+suspect+":") {
				return []string{"a running goroutine"}
			}
		}
	}
	isChanged := typesThatReach(func(kind reflect.Type) bool {
		name, _, _ := strings.Cut(kind.Name(), "[")
		return kind.PkgPath() == "main" && slices.Contains(query.Types, name)
	})
	hasDynamicPart := typesThatReach(func(kind reflect.Type) bool {
		return slices.Contains([]reflect.Kind{reflect.Interface, reflect.Func, reflect.UnsafePointer}, kind.Kind())
	})
	holders := []string{}
	for _, name := range query.Variables {
		search := search{isChanged, hasDynamicPart, slices.Contains(query.Suspects, name), map[visit]bool{}}
		if search.finds(variables[name]) {
			holders = append(holders, "`"+name+"`")
		}
	}
	return holders
}

type search struct {
	isChanged, hasDynamicPart func(reflect.Type) bool
	isSuspect                 bool
	visited                   map[visit]bool
}

type visit struct {
	address unsafe.Pointer
	length  int
	kind    reflect.Type
}

// finds keeps its own stack, since a linked list can be deeper than a goroutine's.
func (s search) finds(root reflect.Value) bool {
	for pending := []reflect.Value{root}; len(pending) > 0; {
		value := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if !value.IsValid() || !s.hasDynamicPart(value.Type()) || value.IsZero() || s.isRepeat(value) {
			continue
		}
		if s.isStale(value) {
			return true
		}
		switch value.Kind() {
		case reflect.Interface, reflect.Pointer:
			pending = append(pending, value.Elem())
		case reflect.Struct:
			for index := range value.NumField() {
				pending = append(pending, value.Field(index))
			}
		case reflect.Slice, reflect.Array:
			for index := range value.Len() {
				pending = append(pending, value.Index(index))
			}
		case reflect.Map:
			for entry := value.MapRange(); entry.Next(); {
				pending = append(pending, entry.Key(), entry.Value())
			}
		}
	}
	return false
}

func (s search) isStale(value reflect.Value) bool {
	switch value.Kind() {
	case reflect.Interface:
		if value.Type() == reflect.TypeFor[reflect.Type]() {
			return s.isSuspect
		}
		return s.isChanged(value.Type()) || s.isChanged(value.Elem().Type())
	case reflect.Func:
		return s.isSuspect && strings.HasPrefix(runtime.FuncForPC(value.Pointer()).Name(), "main.")
	case reflect.Chan:
		return s.isSuspect && value.Len() > 0
	case reflect.UnsafePointer:
		return s.isSuspect
	}
	return false
}

func (s search) isRepeat(value reflect.Value) bool {
	here := visit{kind: value.Type()}
	switch value.Kind() {
	case reflect.Slice, reflect.Map:
		here.length = value.Len()
	case reflect.Pointer:
	default:
		return false
	}
	here.address = value.UnsafePointer()
	repeated := s.visited[here]
	s.visited[here] = true
	return repeated
}

// typesThatReach gives a test of whether a type matches, or is made of one that does.
func typesThatReach(matches func(reflect.Type) bool) func(reflect.Type) bool {
	known := map[reflect.Type]bool{}
	return func(root reflect.Type) bool {
		if answer, isKnown := known[root]; isKnown {
			return answer
		}
		reached := []reflect.Type{root}
		for index := 0; index < len(reached); index++ {
			for _, part := range parts(reached[index]) {
				if !slices.Contains(reached, part) {
					reached = append(reached, part)
				}
			}
		}
		known[root] = slices.ContainsFunc(reached, matches)
		return known[root]
	}
}

func parts(kind reflect.Type) (found []reflect.Type) {
	switch kind.Kind() {
	case reflect.Map:
		return []reflect.Type{kind.Key(), kind.Elem()}
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Chan:
		return []reflect.Type{kind.Elem()}
	case reflect.Struct:
		for index := range kind.NumField() {
			found = append(found, kind.Field(index).Type)
		}
	}
	return found
}
