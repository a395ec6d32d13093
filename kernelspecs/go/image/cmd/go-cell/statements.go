package main

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"regexp"
	"slices"
)

// writes matches the calls that are made for their effect, and return a count of bytes.
var writes = regexp.MustCompile(`^(fmt\.F?[Pp]rint(f|ln)?|io\.(Copy|WriteString)|\(.*\)\.Write(String|Rune)?)$`)

// statements gives the cell's statements for the compiler, and whether their last value is hidden.
func (p *program) statements() (source string, hidesValue bool) {
	r := p.render(p.body)
	_, block := p.block()
	for index, statement := range block.List {
		isLast := index == len(block.List)-1 && p.cell.endsWithStatement
		for labeled, isLabeled := statement.(*ast.LabeledStmt); isLabeled; labeled, isLabeled = statement.(*ast.LabeledStmt) {
			statement = labeled.Stmt
		}
		switch statement := statement.(type) {
		case *ast.DeclStmt:
			r.keep(statement, declaredBy(statement.Decl.(*ast.GenDecl)), false)
		case *ast.AssignStmt:
			if statement.Tok == token.DEFINE {
				r.keepShort(statement)
			}
		case *ast.ExprStmt:
			hidesValue = r.useValue(statement.X, isLast)
		}
	}
	return r.text(block), hidesValue
}

// keepShort keeps the variables of a `:=`. As within one scope, it assigns to those that exist if
// it also declares a new one. Otherwise Go would refuse it, and all of them are declared again.
func (r *renderer) keepShort(statement *ast.AssignStmt) {
	var idents []*ast.Ident
	hasNewName := false
	for _, side := range statement.Lhs {
		ident := side.(*ast.Ident)
		idents = append(idents, ident)
		hasNewName = hasNewName || ident.Name != "_" && r.info.Defs[ident] != nil && r.earlier[ident.Name] == nil
		r.edits = slices.DeleteFunc(r.edits, func(each edit) bool { return each.start == r.unit.offset(ident.Pos()) && each.end > each.start })
	}
	r.keep(statement, idents, hasNewName)
}

// keep points the slots of a statement's variables at them, once the statement has run.
func (r *renderer) keep(statement ast.Stmt, idents []*ast.Ident, assignsToEarlier bool) {
	code := ""
	for _, ident := range idents {
		u, name := r.unitOf[r.info.ObjectOf(ident)], ident.Name
		if u == nil {
			continue
		}
		slot, earlier := r.slot(u), r.earlier[name]
		isSameSlot := earlier != nil && r.slot(earlier) == slot
		if r.info.Defs[ident] == nil || isSameSlot && assignsToEarlier {
			code += fmt.Sprintf("; *%s = %s", slot, name)
		} else {
			code += fmt.Sprintf("; %s = &%s", slot, name)
		}
		if earlier != nil && !isSameSlot && !r.session.Captured[r.slot(earlier)] {
			// Nothing can read the earlier variable by name any more, so its memory may be freed.
			code += fmt.Sprintf("; %s = nil", r.slot(earlier))
		}
		code += fmt.Sprintf("; %s.Declared(%q, %s)", alias(livePackage), name, slot)
	}
	r.edits = append(r.edits, r.unit.insert(statement.End(), code))
}

// useValue shows the value of the last expression, and discards that of another.
// It reports whether the expression has a value that is hidden.
func (r *renderer) useValue(value ast.Expr, isLast bool) (isHidden bool) {
	surround := func(before, after string) {
		r.edits = append(r.edits, r.unit.insert(value.Pos(), before), r.unit.insert(value.End(), after))
	}
	checked := r.info.Types[value]
	call, isCall := ast.Unparen(value).(*ast.CallExpr)
	results, _ := checked.Type.(*types.Tuple)
	isError := func(kind types.Type) bool { return types.Identical(kind, types.Universe.Lookup("error").Type()) }
	switch {
	case checked.IsVoid():
	case !isLast:
		if slices.ContainsFunc(r.errors[r.unit], func(found types.Error) bool { return r.unusedValue(found) == value }) {
			surround("_ = ", "")
		}
	case isCall && isError(checked.Type):
		surround(alias(livePackage)+".ShowError(", ")")
	case isCall && results.Len() == 2 && isError(results.At(1).Type()) && writes.MatchString(r.calleeName(call)):
		surround(alias(livePackage)+".ShowWriteError(", ")")
		return true
	default:
		surround(alias(livePackage)+".Show(", ")")
	}
	return false
}

func (p *program) calleeName(call *ast.CallExpr) string {
	name, _ := call.Fun.(*ast.Ident)
	if selector, isSelector := call.Fun.(*ast.SelectorExpr); isSelector {
		name = selector.Sel
	}
	if callee, isFunction := p.info.Uses[name].(*types.Func); isFunction {
		return callee.FullName()
	}
	return ""
}

// touched lists the cell's functions and constants, and the variables that it or its main function
// declares or assigns to.
func (p *program) touched() (found []touch) {
	note := func(ident *ast.Ident) {
		u := p.unitOf[p.info.ObjectOf(ident)]
		if u == nil || u.kind == typeDeclaration {
			return
		}
		if name := readable(ident.Name); !slices.ContainsFunc(found, func(each touch) bool { return each.Name == name }) {
			found = append(found, touch{name, lineOf(ident.Pos())})
		}
	}
	_, block := p.block()
	roots := []ast.Node{block}
	for _, u := range p.declarations {
		if u.isNew {
			for _, ident := range u.declaredIdents() {
				note(ident)
			}
			if u.kind == function && u.name() == "main" {
				roots = append(roots, u.node)
			}
		}
	}
	for _, root := range roots {
		for node := range ast.Preorder(root) {
			for _, target := range assignedBy(node) {
				for ident := range identsIn(target) {
					note(ident)
					break
				}
			}
		}
	}
	slices.SortStableFunc(found, func(a, b touch) int { return a.Line - b.Line })
	return found
}

func assignedBy(node ast.Node) (targets []ast.Expr) {
	switch node := node.(type) {
	case *ast.AssignStmt:
		return node.Lhs
	case *ast.IncDecStmt:
		return []ast.Expr{node.X}
	case *ast.ValueSpec:
		for _, name := range node.Names {
			targets = append(targets, name)
		}
	}
	return targets
}
