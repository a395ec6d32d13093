package main

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strconv"
	"strings"
)

// renames gives the edits that refer to every package by its alias, and that give the name from
// `symbol` to each other identifier for which it has one.
func (p *program) renames(u *unit, root ast.Node, symbol func(*ast.Ident) string) (edits []edit) {
	selected := selectedIdents(root)
	for ident := range identsIn(root) {
		object := p.info.Uses[ident]
		if imported, isPackage := object.(*types.PkgName); isPackage {
			edits = append(edits, u.rename(ident, alias(imported.Imported().Path())))
		} else if !selected[ident] && object != nil && object.Pkg() != nil && object.Pkg() != p.pkg && object.Pkg().Scope().Lookup(ident.Name) == object {
			edits = append(edits, u.rename(ident, alias(object.Pkg().Path())+"."+ident.Name))
		} else if name := symbol(ident); name != "" {
			edits = append(edits, u.rename(ident, name))
		}
	}
	return edits
}

// portable gives a part of a unit as a session stores it.
func (p *program) portable(u *unit, node ast.Node) string {
	return u.edited(node.Pos(), node.End(), p.renames(u, node, func(*ast.Ident) string { return "" }))
}

// A renderer writes one unit for the compiler.
type renderer struct {
	*program
	unit  *unit
	edits []edit
}

func (p *program) render(u *unit) *renderer {
	localTypes := map[types.Object]string{}
	for ident := range identsIn(u.node) {
		object, isType := p.info.Defs[ident].(*types.TypeName)
		if !isType || p.unitOf[object] != nil || ident.Name == "_" {
			continue
		}
		if _, isParameter := object.Type().(*types.TypeParam); !isParameter {
			localTypes[object] = ident.Name + markerOf(p.hashes.hash(u, everything), strconv.Itoa(len(localTypes)))
		}
	}
	symbol := func(ident *ast.Ident) string {
		object := p.info.ObjectOf(ident)
		if field, isVariable := object.(*types.Var); isVariable && field.Embedded() {
			// An embedded field is named after its type.
			object = p.embedded[field.Origin()]
		} else if isVariable && p.info.Defs[ident] != nil {
			return ""
		}
		if owner := p.unitOf[object]; owner != nil {
			return p.reference(owner, object.Name())
		}
		return localTypes[object]
	}
	return &renderer{p, u, append(p.renames(u, u.node, symbol), p.useUnusedVariables(u)...)}
}

// reference is how generated code refers to one of the names that a unit declares.
func (p *program) reference(u *unit, name string) string {
	switch {
	case u.kind == linkedUnit:
		return name
	case u.kind == variableUnit:
		return "(*" + p.slot(u) + ")"
	case p.hasSlot(u):
		return p.slot(u)
	}
	return name + p.hashes.marker(u)
}

func (p *program) slot(u *unit) string {
	name := u.name()
	if u.kind == method {
		name += "_" + u.function().Name.Name
	}
	return slotPrefix + name + p.hashes.marker(u)
}

func (r *renderer) text(node ast.Node) string {
	return r.unit.edited(node.Pos(), node.End(), r.edits)
}

// linked gives the source that declares the unit's symbols. Every cell that needs them repeats it.
func (r *renderer) linked() string {
	u := r.unit
	if u.kind == variableUnit {
		return fmt.Sprintf("var %s *%s\n", r.slot(u), r.text(u.variableType()))
	}
	if !r.hasSlot(u) {
		return lineDirective(u.File, u.Line) + r.text(u.node) + lineDirective(generatedFile, 1)
	}
	node := u.function()
	inputs := append(parameters(node.Recv), parameters(node.Type.Params)...)
	var arguments []string
	for index, each := range inputs {
		inputs[index].name = "kgargument" + strconv.Itoa(index)
		arguments = append(arguments, inputs[index].name)
		if _, isVariadic := each.kind.(*ast.Ellipsis); isVariadic {
			arguments[index] += "..."
		}
	}
	results := parameters(node.Type.Results)
	for index := range results {
		results[index].name = "_"
	}
	source := fmt.Sprintf("var %s func%s %s\n", r.slot(u), r.list(inputs), r.list(results))
	if u.kind == method {
		call := fmt.Sprintf("%s(%s)", r.slot(u), strings.Join(arguments, ", "))
		if results != nil {
			call = "return " + call
		}
		source += fmt.Sprintf("func %s %s%s %s { %s }\n", r.list(inputs[:1]), node.Name.Name, r.list(inputs[1:]), r.list(results), call)
	}
	return source
}

// body gives a function with the code that belongs in the unit's slot, and that function's name.
func (r *renderer) body() (name, source string) {
	u, node := r.unit, r.unit.function()
	inputs := append(parameters(node.Recv), parameters(node.Type.Params)...)
	code := fmt.Sprintf("%s %s /*line %s:%d*/%s", r.list(inputs), r.list(parameters(node.Type.Results)), u.File, lineOf(node.Body.Pos()), r.text(node.Body))
	name = strings.Replace(u.names[0], ".", dotMarker, 1) + markerOf(r.slot(u), code)
	return name, lineDirective(u.File, u.Line) + "func " + name + code + lineDirective(generatedFile, 1)
}

func (r *renderer) list(entries []parameter) string {
	var texts []string
	for _, each := range entries {
		texts = append(texts, each.name+" "+r.text(each.kind))
	}
	return "(" + strings.Join(texts, ", ") + ")"
}

// useUnusedVariables adds `_ = x` for each local variable that the compiler would refuse as unused.
func (p *program) useUnusedVariables(u *unit) (edits []edit) {
	for _, found := range p.errors[u] {
		if !unusedVariable.MatchString(found.Msg) {
			continue
		}
		var path []ast.Node
		for node := range ast.Preorder(u.node) {
			if node.Pos() <= found.Pos && found.Pos < node.End() {
				path = append(path, node)
			}
		}
		ident := path[len(path)-1].(*ast.Ident)
		if p.unitOf[p.info.Defs[ident]] == nil {
			edits = append(edits, u.insert(startOfScope(path), ";_ = "+ident.Name+";"))
		}
	}
	return edits
}

// startOfScope gives the first place for a statement that can see the variable at a path's end.
func startOfScope(path []ast.Node) token.Pos {
	firstClause := func(body *ast.BlockStmt) token.Pos {
		if len(body.List) == 0 {
			return body.Lbrace + 1
		}
		return body.List[0].(*ast.CaseClause).Colon + 1
	}
	for index, node := range slices.Backward(path) {
		switch node := node.(type) {
		case *ast.IfStmt:
			return node.Body.Lbrace + 1
		case *ast.ForStmt:
			return node.Body.Lbrace + 1
		case *ast.RangeStmt:
			return node.Body.Lbrace + 1
		case *ast.SwitchStmt:
			return firstClause(node.Body)
		case *ast.TypeSwitchStmt:
			return firstClause(node.Body)
		case *ast.CommClause:
			return max(node.Colon+1, path[index+1].End())
		case *ast.BlockStmt, *ast.CaseClause:
			return path[index+1].End()
		}
	}
	panic("a local variable is outside every block")
}
