package main

import (
	"errors"
	"fmt"
	"go/ast"
	"go/scanner"
	"go/token"
	"go/types"
	"slices"
	"strconv"
	"strings"
)

// A cell is parsed, but not yet checked.
type cell struct {
	file     string
	lastLine int
	// imports is the session with the cell's imports added. Only its imports are used.
	imports *session
	// imported has the paths that the cell imports, and importedNames the names that it gives them.
	imported, importedNames []string
	declarations            []*unit
	// varNames are declared with `var`, so they replace a function, type or import of that name.
	varNames []string
	// body has the statements, with the `var` declarations among them in the order they run in.
	body string
	// endsWithStatement says that its last statement may give a result.
	endsWithStatement bool
}

func parseCell(split pieces, file string, earlier session) (*cell, []problem) {
	c := &cell{file: file, lastLine: split.lastLine, imports: &earlier}
	if split.problems != nil {
		return nil, split.problems[:1]
	}
	parsed := make([]*unit, len(split.all))
	for index, each := range split.all {
		text := declaration{each.text, file, each.line}
		if each.keyword == token.ILLEGAL {
			text.Text = "func _() {" + each.text + "\n}"
		} else if each.keyword == token.PACKAGE && len(words(each.text)) == 1 {
			continue
		}
		var err error
		if parsed[index], err = parseUnit(text, nil); err != nil {
			return nil, []problem{c.syntaxProblem(err)}
		}
		if each.keyword == token.FUNC && parsed[index].function().Body == nil {
			return nil, []problem{{each.line, "missing function body"}}
		}
		if each.keyword == token.IMPORT {
			if found := c.addImports(parsed[index]); found != nil {
				return nil, found
			}
		}
	}
	c.forgetShadowedImports(split.all, parsed)
	c.arrange(split.all, parsed)
	return c, nil
}

func (c *cell) syntaxProblem(err error) problem {
	var list scanner.ErrorList
	if !errors.As(err, &list) {
		panic(err)
	}
	return problem{min(list[0].Pos.Line, c.lastLine), "syntax error: " + list[0].Msg}
}

func (c *cell) addImports(u *unit) []problem {
	for _, spec := range u.file.Imports {
		path, _ := strconv.Unquote(spec.Path.Value)
		if !standard.offers(path) {
			return []problem{{lineOf(spec.Pos()), fmt.Sprintf("package %q is not in the standard library, which is all that a cell can import", path)}}
		}
		imported, err := packages.Import(path)
		if err != nil {
			panic(err)
		}
		name := imported.Name()
		if spec.Name != nil {
			name = spec.Name.Name
		}
		c.imported = append(c.imported, path)
		if name == "." && !slices.Contains(c.imports.DotImports, path) {
			c.imports.DotImports = append(c.imports.DotImports, path)
		} else if name != "." && name != "_" {
			c.imports.Imports[name] = path
			c.importedNames = append(c.importedNames, name)
		}
	}
	return nil
}

func (c *cell) forgetShadowedImports(all []piece, parsed []*unit) {
	for index, u := range parsed {
		if u == nil {
			continue
		}
		for _, name := range u.names {
			if !slices.Contains(c.importedNames, name) {
				delete(c.imports.Imports, name)
			}
			if all[index].keyword == token.VAR {
				c.varNames = append(c.varNames, name)
			}
		}
	}
}

// arrange sorts the pieces into declarations and statements. Neighbouring declarations behave like
// a file: its variables are initialised in Go's order, and then its init functions run.
func (c *cell) arrange(all []piece, parsed []*unit) {
	for index, each := range all {
		if each.keyword == token.CONST || each.keyword == token.TYPE || each.keyword == token.FUNC && each.name != "init" {
			c.declarations = append(c.declarations, c.specsOf(parsed[index])...)
		}
	}
	var body, inits strings.Builder
	var variables []*unit
	flush := func() {
		for _, u := range c.inInitOrder(variables) {
			body.WriteString(lineDirective(c.file, u.Line) + u.Text)
		}
		body.WriteString(inits.String())
		variables = nil
		inits.Reset()
	}
	mainLine, callsMain := 0, false
	for index, each := range all {
		c.endsWithStatement = each.keyword == token.ILLEGAL
		switch {
		case each.keyword == token.ILLEGAL:
			flush()
			body.WriteString(lineDirective(c.file, each.line) + each.text)
			callsMain = callsMain || slices.Contains(words(each.text), "main")
		case each.keyword == token.VAR:
			variables = append(variables, c.specsOf(parsed[index])...)
		case each.keyword == token.FUNC && each.name == "init":
			u, node := parsed[index], parsed[index].function()
			inits.WriteString(lineDirective(c.file, each.line) + u.edited(node.Pos(), node.End(), []edit{u.rename(node.Name, "")}) + "()")
		case each.keyword == token.FUNC && each.name == "main":
			mainLine = each.line
		}
	}
	flush()
	if mainLine != 0 && !callsMain {
		body.WriteString(lineDirective(generatedFile, 1) + "main()")
		c.endsWithStatement = false
	}
	c.body = body.String()
}

// specsOf gives a unit for each member of a group of types or variables, with the cell's imports.
// Constants stay together because of iota.
func (c *cell) specsOf(u *unit) (units []*unit) {
	group, isGroup := u.node.(*ast.GenDecl)
	if !isGroup || group.Tok == token.CONST {
		return []*unit{u.rewritten(nil, c.imports)}
	}
	for _, spec := range group.Specs {
		text := group.Tok.String() + " " + u.edited(spec.Pos(), spec.End(), nil)
		member, err := parseUnit(declaration{text, c.file, lineOf(spec.Pos())}, c.imports)
		if err != nil {
			panic(err)
		}
		units = append(units, member)
	}
	return units
}

// inInitOrder asks go/types how the variables would be initialised as those of a package.
// What only earlier cells declare is undefined here, and cannot affect that order.
func (c *cell) inInitOrder(variables []*unit) []*unit {
	if len(variables) < 2 {
		return variables
	}
	var parsed []*ast.File
	for _, u := range slices.Concat(c.declarations, variables) {
		parsed = append(parsed, u.file)
	}
	info := &types.Info{}
	(&types.Config{Importer: packages, Error: func(error) {}}).Check("main", files, parsed, info)
	rank := func(u *unit) int {
		return slices.IndexFunc(info.InitOrder, func(step *types.Initializer) bool {
			return u.file.FileStart <= step.Rhs.Pos() && step.Rhs.Pos() < u.file.FileEnd
		})
	}
	return slices.SortedStableFunc(slices.Values(variables), func(a, b *unit) int { return rank(a) - rank(b) })
}
