package main

import (
	"crypto/sha256"
	"fmt"
	"go/ast"
	"go/types"
	"maps"
	"regexp"
	"slices"
	"strings"
)

const (
	markerPrefix = "_kg"
	// dotMarker stands for the dot in the name of a method's body.
	dotMarker  = markerPrefix + "000000000000"
	slotPrefix = "kgslot_"
)

var markerPattern = regexp.MustCompile(markerPrefix + `[0-9a-f]{12}`)

func markerOf(parts ...string) string {
	digest := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return fmt.Sprintf("%s%x", markerPrefix, digest[:6])
}

// linkedClosure gives the source of the symbols in some text, and of all that those need.
func (s session) linkedClosure(text string) (sources []string) {
	seen := map[string]bool{}
	for pending := []string{text}; len(pending) > 0; pending = pending[1:] {
		for _, marker := range markerPattern.FindAllString(pending[0], -1) {
			if source := s.Linked[marker]; source != "" && !seen[marker] {
				seen[marker] = true
				pending, sources = append(pending, source), append(sources, source)
			}
		}
	}
	return sources
}

// A depth says how much of a unit counts.
type depth int

const (
	// layout leaves out methods. Types with the same layout can share memory.
	layout depth = iota
	// identity has all that is compiled into a symbol, and leaves out the bodies that slots hold.
	identity
	everything
)

// A hasher works out the markers of one run of the checker.
type hasher struct {
	*program
	methods  map[*unit][]*unit
	meanings map[aspect]meaning
	markers  map[aspect]string
}

type aspect struct {
	unit  *unit
	depth depth
}

// A meaning is a unit's own text, and the units that this text refers to.
type meaning struct {
	text  string
	needs []*unit
}

func newHasher(p *program) *hasher {
	h := &hasher{p, map[*unit][]*unit{}, map[aspect]meaning{}, map[aspect]string{}}
	for _, u := range p.units {
		if u.kind == method {
			h.methods[p.ownerOf(u)] = append(h.methods[p.ownerOf(u)], u)
		}
	}
	for _, methods := range h.methods {
		slices.SortFunc(methods, func(a, b *unit) int { return strings.Compare(a.names[0], b.names[0]) })
	}
	return h
}

// marker gives the marker of a unit's symbols. A variable's goes by layout, so it keeps its slot
// when its type gains a method. A method shares its type's.
func (h *hasher) marker(u *unit) string {
	switch {
	case u.kind == variableUnit && u.variable.IsRetired:
		return u.variable.Marker
	case u.kind == variableUnit:
		return h.hash(u, layout)
	case u.kind == method:
		return h.hash(h.ownerOf(u), identity)
	}
	return h.hash(u, identity)
}

func (h *hasher) hash(root *unit, how depth) string {
	key := aspect{root, how}
	if h.markers[key] == "" {
		texts := map[string]bool{}
		for _, u := range h.reach(root, how) {
			texts[h.meaning(u, how).text] = true
		}
		h.markers[key] = markerOf(h.meaning(root, how).text, markerOf(slices.Sorted(maps.Keys(texts))...))
	}
	return h.markers[key]
}

// reach gives a unit and all that it refers to, directly or not.
func (h *hasher) reach(root *unit, how depth) []*unit {
	reached, seen := []*unit{root}, map[*unit]bool{root: true}
	for index := 0; index < len(reached); index++ {
		for _, u := range h.meaning(reached[index], how).needs {
			if !seen[u] {
				seen[u] = true
				reached = append(reached, u)
			}
		}
	}
	return reached
}

func (h *hasher) meaning(u *unit, how depth) meaning {
	key := aspect{u, how}
	if known, isKnown := h.meanings[key]; isKnown {
		return known
	}
	var m meaning
	add := func(node ast.Node) {
		m.text += normalized(h.portable(u, node))
		for ident := range identsIn(node) {
			if needed := h.unitOf[h.info.Uses[ident]]; needed != nil {
				m.needs = append(m.needs, needed)
			}
		}
	}
	switch {
	case u.kind == linkedUnit:
		m.text = "linked"
	case u.kind == variableUnit:
		m.text = "var " + u.name() + " "
		add(u.variableType())
	case how != everything && h.hasSlot(u):
		m.text = "func " + u.names[0]
		node := u.function()
		for _, list := range []*ast.FieldList{node.Recv, node.Type.Params, node.Type.Results} {
			m.text += " | "
			for _, each := range parameters(list) {
				add(each.kind)
			}
		}
	default:
		add(u.node)
	}
	if u.kind == typeDeclaration {
		if record := h.session.Types[u.name()]; record != nil {
			m.text += record.Salt
		}
		if how != layout {
			m.needs = append(m.needs, h.methods[u]...)
		}
	}
	h.meanings[key] = m
	return m
}

// hasSlot reports whether a function or method is called through a slot. Generic code cannot be,
// and neither can a method that looks at its caller's frame, since its stub would be the caller.
func (p *program) hasSlot(u *unit) bool {
	if u.kind == function {
		return u.function().Type.TypeParams == nil
	}
	if u.kind != method {
		return false
	}
	for ident := range identsIn(u.node) {
		switch object := p.info.Uses[ident].(type) {
		case *types.Builtin:
			if object.Name() == "recover" {
				return false
			}
		case *types.Func:
			if name := object.FullName(); strings.HasPrefix(name, "runtime.Caller") || strings.HasSuffix(name, ".Output") && object.Pkg().Path() == "log" {
				return false
			}
		}
	}
	object, isFunction := p.info.Defs[u.function().Name].(*types.Func)
	return isFunction && object.Signature().RecvTypeParams() == nil
}

type parameter struct {
	name string
	kind ast.Expr
}

// parameters has one entry for each parameter, also where several share a type or have no name.
func parameters(list *ast.FieldList) (found []parameter) {
	if list == nil {
		return nil
	}
	for _, field := range list.List {
		for _, name := range field.Names {
			found = append(found, parameter{name.Name, field.Type})
		}
		if field.Names == nil {
			found = append(found, parameter{"_", field.Type})
		}
	}
	return found
}
