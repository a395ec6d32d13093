package main

import (
	"fmt"
	"go/ast"
	"go/types"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

const (
	maxPasses   = 200
	maxProblems = 10
)

var (
	unusedVariable = regexp.MustCompile(`^declared and not used: |^\S+ declared and not used$`)
	unusedImport   = regexp.MustCompile(`^".*" imported (as \S+ )?and not used$`)
	generatedName  = regexp.MustCompile(latestSuffix + "|" + earlierSuffix + "|" + aliasPrefix + `(\w*_)?`)
)

// check runs the checker until nothing is left to adjust, and gives the cell's mistakes.
// Each adjustment is made only once those before it have settled, since it trusts their errors.
func (p *program) check() []problem {
	for range maxPasses {
		p.runChecker()
		if !p.retireVariables() && !p.declareVariables() && !p.bindVariables() && !p.setAsideFailures() {
			return p.problems()
		}
	}
	return []problem{{0, "the types of this cell's variables depend on each other"}}
}

// retireVariables lets a variable keep its old type if the type's name has another layout now.
func (p *program) retireVariables() (adjusted bool) {
	for _, name := range slices.Sorted(maps.Keys(p.earlier)) {
		u := p.earlier[name]
		if record := *u.variable; !record.IsRetired && (p.mistakes(u) != nil || p.hashes.marker(u) != record.Marker) {
			record.Type, record.IsRetired = record.LinkedType, true
			p.setEarlier(name, record)
			p.retired = append(p.retired, name)
			adjusted = true
		}
	}
	return adjusted
}

// declareVariables gives each variable of the cell a unit, now that its type is known.
func (p *program) declareVariables() (adjusted bool) {
	for _, object := range p.newVariables() {
		name := object.Name()
		text := types.TypeString(object.Type(), func(pkg *types.Package) string {
			if pkg == p.pkg {
				return ""
			}
			return alias(pkg.Path())
		})
		if strings.Contains(text, "invalid type") || p.unnameable[name] != "" {
			continue
		}
		if u := p.declared[name]; u == nil || u.variable.Type != text {
			p.declared[name] = newVariableUnit(name, latestSuffix, variable{Type: text})
			adjusted = true
		} else if !types.Identical(object.Type(), p.info.TypeOf(u.variableType())) || p.mistakes(u) != nil {
			p.unnameable[name] = p.shown(object.Type())
			delete(p.declared, name)
			delete(p.latest, name)
			adjusted = true
		}
	}
	return adjusted
}

// bindVariables lets the cell's declarations see top-level variables. A name there means a variable
// if it makes no sense otherwise, so `sum := sum(xs)` hides the function only from statements.
func (p *program) bindVariables() (adjusted bool) {
	for index, u := range p.declarations {
		if !u.isNew {
			continue
		}
		var edits []edit
		selected := selectedIdents(u.node)
		for ident := range identsIn(u.node) {
			if !selected[ident] && p.meansVariable(u, ident) {
				edits = append(edits, u.rename(ident, ident.Name+latestSuffix))
			}
		}
		if edits != nil {
			p.declarations[index] = u.rewritten(edits, p.cell.imports)
			adjusted = true
		}
	}
	return adjusted
}

func (p *program) meansVariable(u *unit, ident *ast.Ident) bool {
	variable := p.pkg.Scope().Lookup(ident.Name + latestSuffix)
	if _, isDefinition := p.info.Defs[ident]; variable == nil || isDefinition {
		return false
	}
	switch object := p.info.Uses[ident].(type) {
	case nil, *types.PkgName:
	case *types.Builtin:
		if _, isFunction := variable.Type().Underlying().(*types.Signature); isFunction {
			return true
		}
	default:
		if object.Parent() != types.Universe && object.Parent() != p.pkg.Scope() {
			return false
		}
	}
	return slices.ContainsFunc(p.errors[u], func(found types.Error) bool { return found.Pos == ident.Pos() })
}

// setAsideFailures leaves out what earlier cells declared and this one has broken. It stays in the
// session, and comes back when it compiles again. A type never goes without one of its methods.
func (p *program) setAsideFailures() (adjusted bool) {
	for _, u := range p.units {
		mistakes := p.mistakes(u)
		if u.isNew || u.kind > method || mistakes == nil {
			continue
		}
		u.failure, adjusted = readable(mistakes[0].Msg), true
		if u.kind == method {
			if owner := p.ownerOf(u); owner != nil && !owner.isNew {
				owner.failure = "in " + u.names[0] + ", " + u.failure
			}
		}
	}
	return adjusted
}

// mistakes leaves out what a cell is forgiven: unused imports, variables and top-level values.
func (p *program) mistakes(u *unit) (found []types.Error) {
	for _, each := range p.errors[u] {
		isUnused := unusedVariable.MatchString(each.Msg) || unusedImport.MatchString(each.Msg)
		if !isUnused && (u != p.body || p.unusedValue(each) == nil) {
			found = append(found, each)
		}
	}
	return found
}

// unusedValue gives the top-level expression that an error says is not used.
func (p *program) unusedValue(found types.Error) ast.Expr {
	_, block := p.block()
	for _, statement := range block.List {
		value, isValue := statement.(*ast.ExprStmt)
		if isValue && value.Pos() <= found.Pos && found.Pos < value.End() && strings.HasSuffix(found.Msg, " is not used") {
			if strings.HasPrefix(found.Msg, types.ExprString(value.X)+" ") {
				return value.X
			}
		}
	}
	return nil
}

func (p *program) problems() (found []problem) {
	for _, u := range append(slices.Clone(p.units), nil) {
		for _, mistake := range p.mistakes(u) {
			position, line := files.Position(mistake.Pos), 0
			if path.Base(position.Filename) == p.cell.file {
				line = min(position.Line, p.cell.lastLine)
			}
			if !strings.HasPrefix(mistake.Msg, "\t") {
				found = append(found, problem{line, p.explained(mistake.Msg)})
			}
		}
	}
	slices.SortStableFunc(found, func(a, b problem) int { return a.Line - b.Line })
	return found[:min(len(found), maxProblems)]
}

// explained adds what the compiler cannot know about the session to one of its messages.
func (p *program) explained(message string) string {
	name, isUndefined := strings.CutPrefix(message, "undefined: ")
	for _, u := range p.declarations {
		if isUndefined && u.failure != "" && slices.Contains(u.names, name) {
			return fmt.Sprintf("%s, from an earlier cell, does not compile with what has been declared since (%s). Declare it again", name, u.failure)
		}
	}
	if isUndefined && p.unnameable[name] != "" {
		return unnameableAdvice(name, p.unnameable[name])
	}
	if markerPattern.MatchString(message) {
		return readable(message) + ". A variable keeps the type that it was made with, so make it again"
	}
	return readable(message)
}

func unnameableAdvice(name, kind string) string {
	return fmt.Sprintf("`%s` has the type %s, which its package does not export, so only the statements of its own cell can use it. Declare it with `var` and an interface type", name, kind)
}

// readable takes generated names out of a message.
func readable(message string) string {
	return markerPattern.ReplaceAllString(generatedName.ReplaceAllString(message, ""), " (as declared earlier)")
}
