package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"slices"
	"strings"
)

type kind int

const (
	constants kind = iota
	typeDeclaration
	function
	method
	// A variableUnit declares a variable for the checker, under its name and a suffix.
	variableUnit
	// A linkedUnit is source with symbols, which a retired variable's type needs.
	linkedUnit
	statements
)

const (
	// latestSuffix names a variable as functions see it, and earlierSuffix as the cell finds it.
	latestSuffix  = "_kglatest"
	earlierSuffix = "_kgearlier"
	generatedFile = "generated"
)

type unit struct {
	declaration
	kind kind
	// names are what it declares. A method's is "Type.Method".
	names []string
	// isNew says that it comes from the cell that is being compiled.
	isNew bool
	// source is Text within a file.
	source string
	file   *ast.File
	node   ast.Decl
	// variable is set for a variableUnit.
	variable *variable
	// failure says why an earlier cell's declaration does not compile beside the later ones.
	failure string
}

// parseUnit parses a declaration, with the imports that its text needs.
func parseUnit(text declaration, imports *session) (*unit, error) {
	var header strings.Builder
	header.WriteString("package main\n" + importAliases(text.Text))
	if imports != nil {
		for _, word := range words(text.Text) {
			if path := imports.Imports[word]; path != "" {
				fmt.Fprintf(&header, "import %s %q\n", word, path)
			}
		}
		for _, path := range imports.DotImports {
			fmt.Fprintf(&header, "import . %q\n", path)
		}
	}
	header.WriteString(lineDirective(text.File, text.Line))
	u := &unit{declaration: text, isNew: imports != nil, source: header.String() + text.Text + "\n"}
	var err error
	if u.file, err = parser.ParseFile(files, "", u.source, parser.SkipObjectResolution); err != nil {
		return nil, err
	}
	u.node = u.file.Decls[len(u.file.Decls)-1]
	u.classify()
	return u, nil
}

// mustParse is for text that has been parsed before, or was generated.
func mustParse(text declaration) *unit {
	parsed, err := parseUnit(text, nil)
	if err != nil {
		panic(err)
	}
	return parsed
}

func newVariableUnit(name, suffix string, record variable) *unit {
	u := mustParse(declaration{"var " + name + suffix + " " + record.Type, generatedFile, 1})
	u.names, u.variable = []string{name}, &record
	return u
}

func importAliases(source string) string {
	var imports strings.Builder
	for _, path := range standard.aliasedIn(source) {
		fmt.Fprintf(&imports, "import %s %q\n", alias(path), path)
	}
	return imports.String()
}

func lineDirective(file string, line int) string {
	return fmt.Sprintf("\n//line %s:%d\n", file, line)
}

func (u *unit) classify() {
	switch node := u.node.(type) {
	case *ast.FuncDecl:
		u.kind, u.names = function, []string{node.Name.Name}
		if node.Recv != nil {
			u.kind, u.names[0] = method, firstName(node.Recv)+"."+node.Name.Name
		}
	case *ast.GenDecl:
		u.kind = map[token.Token]kind{token.TYPE: typeDeclaration, token.VAR: variableUnit}[node.Tok]
		for _, name := range u.declaredIdents() {
			u.names = append(u.names, name.Name)
		}
	}
	u.names = slices.DeleteFunc(u.names, func(name string) bool { return name == "_" })
}

// firstName gives the name of a receiver's type.
func firstName(receiver *ast.FieldList) string {
	for _, field := range receiver.List {
		for ident := range identsIn(field.Type) {
			return ident.Name
		}
	}
	return ""
}

func (u *unit) declaredIdents() []*ast.Ident {
	if node, isFunction := u.node.(*ast.FuncDecl); isFunction {
		return []*ast.Ident{node.Name}
	}
	return declaredBy(u.node.(*ast.GenDecl))
}

func declaredBy(node *ast.GenDecl) (idents []*ast.Ident) {
	for _, spec := range node.Specs {
		switch spec := spec.(type) {
		case *ast.TypeSpec:
			idents = append(idents, spec.Name)
		case *ast.ValueSpec:
			idents = append(idents, spec.Names...)
		}
	}
	return idents
}

// name is the first of its names, and for a method the name of its type.
func (u *unit) name() string {
	if len(u.names) == 0 {
		return "_"
	}
	name, _, _ := strings.Cut(u.names[0], ".")
	return name
}

func (u *unit) function() *ast.FuncDecl {
	return u.node.(*ast.FuncDecl)
}

func (u *unit) variableType() ast.Expr {
	return u.node.(*ast.GenDecl).Specs[0].(*ast.ValueSpec).Type
}

func (u *unit) offset(position token.Pos) int {
	return int(position - u.file.FileStart)
}

// An edit replaces source[start:end] of a unit. Edits add no line, so every line keeps its number.
type edit struct {
	start, end int
	text       string
}

func (u *unit) insert(position token.Pos, text string) edit {
	return edit{u.offset(position), u.offset(position), text}
}

func (u *unit) rename(ident *ast.Ident, name string) edit {
	return edit{u.offset(ident.Pos()), u.offset(ident.End()), name}
}

// edited gives the source between two positions, with those of the edits that lie there.
func (u *unit) edited(from, to token.Pos, edits []edit) string {
	edits = slices.Clone(edits)
	slices.SortStableFunc(edits, func(a, b edit) int { return a.start + a.end - b.start - b.end })
	var text strings.Builder
	done, end := u.offset(from), u.offset(to)
	for _, each := range edits {
		if each.start >= done && each.end <= end {
			text.WriteString(u.source[done:each.start] + each.text)
			done = each.end
		}
	}
	return text.String() + u.source[done:end]
}

// rewritten gives a unit whose text has these edits.
func (u *unit) rewritten(edits []edit, imports *session) *unit {
	text := u.declaration
	text.Text = u.edited(u.node.Pos(), u.node.End(), edits)
	changed, err := parseUnit(text, imports)
	if err != nil {
		panic(err)
	}
	return changed
}

func identsIn(root ast.Node) func(func(*ast.Ident) bool) {
	return func(yield func(*ast.Ident) bool) {
		for node := range ast.Preorder(root) {
			if ident, isIdent := node.(*ast.Ident); isIdent && !yield(ident) {
				return
			}
		}
	}
}

// selectedIdents has the identifiers that follow a dot.
func selectedIdents(root ast.Node) map[*ast.Ident]bool {
	selected := map[*ast.Ident]bool{}
	for node := range ast.Preorder(root) {
		if selector, isSelector := node.(*ast.SelectorExpr); isSelector {
			selected[selector.Sel] = true
		}
	}
	return selected
}

func lineOf(position token.Pos) int {
	return files.Position(position).Line
}
